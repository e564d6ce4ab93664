import pytest

from groundlink.core.taxonomy import (
    HAZARDS,
    SEVERITY_LEVELS,
    builtin_mapping,
    hazard_named_in,
    hazard_of,
    mapping_key,
)


@pytest.mark.parametrize(
    ("text", "hazard"),
    [
        ("Hurricane", "tropical_cyclone"),
        (" tropical-cyclone ", "tropical_cyclone"),
        ("TC", "tropical_cyclone"),
        ("Forest Fire", "wildfire"),
        ("Heat Wave", "heat_wave"),
        ("बाढ़", "बाढ़"),
    ],
)
def test_hazard_of(text, hazard):
    assert hazard_of(text) == hazard


def test_each_hazard_is_its_own_class():
    assert [hazard_of(hazard) for hazard in HAZARDS] == list(HAZARDS)


def test_a_name_tells_a_hazard_only_if_it_has_just_one():
    assert hazard_named_in("srilanka_floods") == "flood"
    assert hazard_named_in("Palu earthquake and tsunami") is None
    assert hazard_named_in("miami-fl") is None


@pytest.mark.parametrize("name", ["manifest", "xbd", "bright", "crisismmd", "medic"])
def test_mappings_lead_into_the_taxonomy(name):
    mapping = builtin_mapping(name)
    for task, classes in (("severity", SEVERITY_LEVELS), ("type", HAZARDS)):
        assert {c for (t, _), c in mapping.classes.items() if t == task} <= {*classes, None}
    assert set(SEVERITY_LEVELS) <= set(mapping.classes.values())


def test_an_unmappable_label_is_no_class():
    assert builtin_mapping("xbd").label("severity", "Major Damage") == "1"
    assert builtin_mapping("xbd").label("severity", "un-classified") is None


def test_labels_that_differ_by_a_sign_or_a_late_digit_stay_apart():
    labels = ["2", "2+", ">2", "\u22122", "A", "A-", "A+", "🔴", "🟢", "1234567", "1234568"]
    assert len({mapping_key("severity", label) for label in labels}) == len(labels)
