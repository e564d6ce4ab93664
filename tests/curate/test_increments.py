"""Looking only at what has changed comes to the same as looking at everything."""

import shutil

import pytest

import groundlink as gl
from groundlink.curate import kin, splits
from groundlink.curate.bundles import bundle
from groundlink.curate.segments import cut_recordings
from groundlink.store import marks, tables
from groundlink.store.head import head_name
from groundlink.store.store import Store
from groundlink.store.withdrawal import purge, withdraw
from tests.collection import draw_scene
from tests.curate.test_bundles import add, many
from tests.curate.test_near_duplicates import POST, reposted
from tests.curate.test_splits import split_of, square
from tests.toy import ENCODERS


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store", create=True)


def without_cache(store):
    copy = store.folder.root.with_name("plain")
    shutil.rmtree(copy, ignore_errors=True)
    return Store(shutil.copytree(store.folder.root, copy, ignore=shutil.ignore_patterns("cache")))


def rows(store, table):
    return sorted(map(str, store.snapshot().read(table).to_pylist()))


def test_bundles(store):
    clip = {"split": "train", "duration": 40.0, "has_audio": True, "has_video": True}
    steps = [
        [*many("photo", 3, split="train"), *many("satellite", 2, split="train")],
        [*many("photo", 1, 3, split="train"), *many("video", 1, **clip)],
        [*many("photo", 2, split="val"), *many("satellite", 1, 2, event=None)],
        [*many("photo", 2, 2, event=None), *many("video", 1, **clip | {"sha256": "other"})],
    ]
    for step in steps:
        add(store, *step)
        plain = without_cache(store)
        for side in (store, plain):
            cut_recordings(side)
        assert bundle(store) == bundle(plain)
        assert rows(store, "bundles") == rows(plain, "bundles")
        assert marks.read_mark(store.snapshot(), "bundle").snapshot == store.snapshot().number


def test_encoding(store):
    def text(id_, words):
        return {"id": id_, "kind": "text", "text": words, "text_sha256": words}

    lost = {"id": "lost", "kind": "photo", "path": "/lost.jpg", "linked": True}
    steps = [
        ([text("a", "one"), text("b", "one"), text("c", "two"), lost], (2, 0)),
        ([text("a", "three"), text("d", "two")], (1, 2)),
        ([text("b", "two")], (0, 2)),
        ([text("e", "one")], (0, 3)),
    ]
    for step, counts in steps:
        add(store, *step)
        report = gl.open(store.folder.root).encode(encoders=ENCODERS)
        assert (report.encoded, report.cached) == counts
        assert [failure.source for failure in report.failed] == ["/lost.jpg"]


def test_a_mark_lapses_with_a_withdrawal_or_a_history_written_anew(store):
    add(store, *many("text", 2))
    add(store, *many("text", 1, 2))
    stamp = store.snapshot().stamp
    assert store.snapshot(1).follows(stamp) is None
    taken_back = without_cache(store)
    taken_back.folder.remove([head_name(2)])
    add(taken_back, *many("text", 1, 3))
    assert taken_back.snapshot().follows(stamp) is None
    add(store, *many("text", 1, 4))
    assert store.snapshot().follows(stamp) == 2
    withdraw(store, ["text0"], None)
    assert store.snapshot().follows(stamp) is None


@pytest.mark.parametrize("by", ["group", "place"])
def test_splits(store, tmp_path, monkeypatch, by):
    def photo(id_, seed, box=(0, 0, 1, 1), **fields):
        reposted(draw_scene("town-quake", seed), box).save(path := tmp_path / f"{id_}.jpg")
        sha256 = store.objects.put_file(path)
        return {"id": id_, "kind": "photo", "sha256": sha256, "path": id_, **fields}

    held, crop = {"kind": "text", "split": "test"}, (0.1, 0, 1, 1)
    twin = photo("twin", 3, split="test")
    add(store, *many("text", 20, split="train"), *many("text", 20, 20, split="test"))
    add(store, photo("whole", 1, split="test"), twin, {"id": "said", "text": POST, **held})
    kin.Kin(store.snapshot()).update(store.snapshot())  # What follows must be added to it.
    add(
        store,
        photo("cropped", 2, crop, event=None, source_split="test"),
        {"id": "grouped", "source_group": "g", **held},
        {"id": "report", **held},
        {"id": "placed", "lon": 5.0, "lat": 5.0, **held},
        {"id": "ground", **held, "kind": "satellite", "footprint": square(0)},
    )
    relatives = [
        photo("new crop", 1, crop),
        photo("new original", 2),
        twin | {"id": "same bytes", "split": None},
        {"id": "echo", "kind": "text", "text": f"RT @a: {POST[:-3]}…"},
        {"id": "of the group", "kind": "text", "source_group": "g"},
        {"id": "passage", "kind": "text", "parent": "report"},
        {"id": "overlap", "kind": "satellite", "footprint": square(0.5)},
    ]
    neighbour = {"id": "neighbour", "kind": "text", "lon": 5.0, "lat": 5.0}
    add(store, *relatives, neighbour, photo("stranger", 4))
    plain = without_cache(store)
    gl.open(plain.folder.root).bundle(by=by)
    monkeypatch.setattr(splits, "_LEAST_INDEXED", 0)
    gl.open(store.folder.root).bundle(by=by)
    given = split_of(store)
    assert given == split_of(plain)
    assert {given[asset["id"]] for asset in relatives} == {"test"}
    assert (given["stranger"], given["neighbour"] == "test") == ("train", by == "place")


def test_an_indexed_table_shows_new_rows_and_forgets_purged_ones(store, monkeypatch):
    monkeypatch.setattr(tables, "_LEAST_INDEXED", 10)
    monkeypatch.setattr(tables, "_INDEX_PAGE", 1)
    add(store, *many("text", 30))
    add(store, *many("text", 1, 29, text="edited"), *many("text", 1, 30))

    def indexes():
        return set(store.folder.root.glob("tables/assets.lance/_indices/*/*"))

    def texts(*ids):
        found = store.snapshot().read("assets", ["id", "text"], matching=("id", ids))
        return {row["id"]: row["text"] for row in found.to_pylist()}

    assert texts("text3", "text29", "text30") == {"text3": None, "text29": "edited", "text30": None}
    before = indexes()
    withdraw(store, ["text3"], None)
    purge(store, ["text3"], [])
    assert texts("text3", "text29") == {"text29": "edited"}
    assert before and indexes() and not before & indexes()
