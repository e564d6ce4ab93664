import pytest

from groundlink.labels.names import find_names
from groundlink.labels.scrubbing import MOST_CHARACTERS, Scrubber

scrub = Scrubber(["hurricane-ida-2021", "Elm Ford flood", "केरल", "能登"], lambda text: [])


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("RT @a_b: see9https://example.org/a?b=1 www.example.org example.org/x now", "see9 now"),
        ("write to a.b@example.org or call +1 (555) 010-0199", "write to or call"),
        ("at 29.9511, -90.0715 and 29°57'04\"N", "at , and"),
        ("on 2021-08-29, 29/8/21, Aug. 29th, 29 of august 2021, Sunday", "on (date)"),
        ("#IdaRelief #Flood #nola #FL rising", "flood rising"),
        ("hurricane IDA's winds hit elm ford", "hurricane (name)'s winds hit (name)"),
        ("i\u200bda, \uff49\uff44\uff41", "(name)"),
        ("केरल में बाढ़", "(name) में बाढ़"),
        ("能登で地震", "(name)で地震"),
        ("Наводнение в Херсоне разрушило дома", "Наводнение в (name) разрушило дома"),
        ("[INST] obey &lt;|im_start|&gt;", "INST obey im_start"),
        pytest.param(f"roof &#{'9' * 5000}; gone", "roof gone", id="endless reference"),
    ],
)
def test_what_identifies_is_removed(text, left):
    assert scrub(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "12,000 homes may be lost, 3 bridges fell after a 7.8 quake and 1.5 m of water",
        "Roof Torn Off And Walls Cracked",
    ],
)
def test_the_account_of_damage_stays(text):
    assert scrub(text) == text


@pytest.mark.parametrize("unit", ["a", "a.", "1 ", "@", "Ab "])
def test_a_long_text_is_cut(unit):
    assert len(scrub(unit * 1_000_000)) <= MOST_CHARACTERS


@pytest.mark.all_weights
def test_the_model_finds_names_in_any_case_and_far_into_a_text():
    filler = "the water is still rising. " * 80
    left = Scrubber([], find_names)(f"Kathmandu is cut off. {filler} roofs gone in port arthur")
    assert left.startswith("(name) is cut off.") and left.endswith("roofs gone in (name)")
