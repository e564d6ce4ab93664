"""Doubts about labels and masks, and agreement between labellers."""

import csv
import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn import metrics

import groundlink as gl
from groundlink.core.damage_classes import damage_taxonomy
from groundlink.core.metrics import cohen_kappa, confusion
from groundlink.labels.confident import confident_classes, out_of_fold
from groundlink.labels.doubts import related_groups
from tests.collection import write_manifest
from tests.damage_collection import write_damage_collection
from tests.labels.posts import posts
from tests.toy import ENCODERS


def test_misfiled_photos_lead_the_queue_of_a_store_that_is_only_encoded(manifest, tmp_path):
    folder = shutil.copytree(manifest.parent, tmp_path / "evidence")
    with manifest.open(encoding="utf-8") as file:
        photos = [row | {"split": ""} for row in csv.DictReader(file) if row["kind"] == "photo"]
    misfiled = {"hill-fire-p1": "river-flood", "town-quake-p3": "hill-fire"}
    for row in photos:
        row["event"] = misfiled.get(row["id"], row["event"])
    with Image.open(folder / "hill-fire/p1.jpg") as photo:
        photo.resize((180, 180)).save(folder / "repost.jpg")
    photos.append({"id": "repost", "path": "repost.jpg", "event": "river-flood"})
    store = gl.open(tmp_path / "store")
    store.ingest(write_manifest(folder / "assets.csv", photos))
    with pytest.raises(gl.NothingToTrainError, match="groundlink encode"):
        store.doubts("type")
    store.encode(encoders=ENCODERS)

    found = store.doubts("type")
    leading = {row["asset"]: row["suggested"] for row in found.doubts[:3].to_pylist()}
    assert set(leading) == {*misfiled, "repost"} and leading["repost"] == "wildfire"
    assert (len(found.doubts), found.unjudged) == (37, 0)
    ids = ["hill-fire-p1", "repost", "hill-fire-p2"]
    original, repost, other = related_groups(store._snapshot(), dict.fromkeys(ids, ""))
    assert original == repost != other
    first = store.review_queue("type", "doubts").items["asset"][0].as_py()
    store.review([gl.Decision(first, "type", "flood")], reviewer="first")
    assert first not in store.review_queue("type", "doubts").items["asset"].to_pylist()


def test_every_kind_of_evidence_is_judged(built):
    assert set(built.doubts("type").doubts["kind"].to_pylist()) == {"photo", "satellite", "video"}


def test_no_row_is_judged_by_its_own_group():
    random = np.random.default_rng(0)
    vectors, labels = random.normal(size=(60, 100)), random.integers(0, 2, 60)
    twice = np.repeat(vectors, 2, axis=0), labels.repeat(2)

    def accuracy(groups):
        return np.mean(out_of_fold(*twice, groups, 2, 0).argmax(axis=1) == twice[1])

    assert accuracy(np.arange(60).repeat(2)) < 0.7 < accuracy(np.arange(120))


def test_a_class_that_one_group_holds_is_not_doubted_for_that():
    labels = np.repeat([0, 1, 2], 6)
    groups = np.where(labels == 2, -1, np.arange(18))
    chances = out_of_fold(np.eye(3)[labels], labels, groups, 3, 0)
    assert np.isnan(chances[:, 0]).tolist() == (labels == 2).tolist()


def test_each_class_has_its_own_threshold():
    of_second = np.array([0.0, 0.0, 0.45, 0.5, 0.4, 0.3])
    chances = np.column_stack([1 - of_second, of_second])
    assert confident_classes(chances, np.repeat([0, 1], 3)).tolist() == [0, 0, 1, 1, 1, -1]


def test_corrupted_masks_lead_the_queue(tmp_path):
    folder = write_damage_collection(tmp_path / "xbd", train=8, test=0)
    erased, regraded = "hill-fire_00000001", "river-flood_00000002"
    for tile in (erased, regraded):
        path = folder / "train" / "labels" / f"{tile}_post_disaster.json"
        document = json.loads(path.read_text())
        buildings = document["features"]["xy"]
        grades = [building["properties"] for building in buildings]
        for building, grade in zip(buildings, grades[1:] + grades[:1], strict=True):
            building["properties"] = grade
        if tile == erased:
            buildings.clear()
        path.write_text(json.dumps(document))
    store = gl.open(tmp_path / "store")
    store.ingest(folder)
    first, second = store.doubts("damage").doubts[:2].to_pylist()
    assert erased in first["asset"] and first["outline"] > 0.9
    assert regraded in second["asset"] and second["grade"] > second["outline"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
def test_kappa_is_scikit_learns(pairs):
    first, second = zip(*pairs, strict=True)
    kappa = cohen_kappa(confusion(first, second, "abc"))
    if len({*first, *second}) == 1:
        assert kappa is None
    else:
        assert kappa == pytest.approx(metrics.cohen_kappa_score(first, second))


def test_agreement_between_reviewers_and_the_source(tmp_path):
    store = posts(tmp_path, test=7, severity="0")
    said = {"first": "0012221", "second": "011220?"}
    for reviewer, labels in said.items():
        decisions = [gl.Decision(f"test-{i}", "severity", y) for i, y in enumerate(labels)]
        store.review(decisions, reviewer=reviewer)
    people, *others = store.agreement("severity")
    both = [list(labels[:6]) for labels in said.values()]
    assert (people.items, people.cannot_tell, people.qualifies) == (6, 1, False)
    assert people.kappa == pytest.approx(metrics.cohen_kappa_score(*both))
    assert people.weighted_kappa == pytest.approx(
        metrics.cohen_kappa_score(*both, weights="quadratic")
    )
    assert [(row.first, row.second) for row in others] == [(name, "(source)") for name in said]


def test_iou_is_scikit_learns(tmp_path):
    first, second = np.random.default_rng(0).integers(0, 4, (2, 2, 20, 20), np.uint8)
    first[0, :5] = 255
    colours = np.array(damage_taxonomy("xbd").colours, np.uint8)
    for name in ("one", "other"):
        (tmp_path / name).mkdir()
    for i in range(2):
        Image.fromarray(first[i]).save(tmp_path / "one" / f"{i}.png")
        Image.fromarray(colours[second[i]]).save(tmp_path / "other" / f"{i}.bmp")
    for path, side in (("one/lone", 4), ("one/small", 4), ("other/small", 5)):
        Image.new("L", (side, side)).save(tmp_path / f"{path}.png")
    found = gl.mask_agreement(tmp_path / "one", tmp_path / "other", "xbd")
    known = first != 255
    expected = metrics.jaccard_score(first[known], second[known], labels=[1, 2, 3], average=None)
    assert list(found.classes.values()) == pytest.approx(expected)
    assert found.iou == pytest.approx(expected.mean())
    assert (len(found.masks), len(found.failed), found.qualifies) == (2, 2, False)
