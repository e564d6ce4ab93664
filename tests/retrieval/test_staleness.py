"""What a search keeps, on disk or in memory, gives nothing that the snapshot would not."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import groundlink as gl
from groundlink.retrieval import edition, indexing
from groundlink.store.store import Store
from groundlink.store.vectors import feature_rows
from tests.curate.test_bundles import add, many

ACROSS, UP = [1.0, 0.0], [0.0, 1.0]


def imported(store, vector, ids=("photo0",), name="own", modality="photo"):
    table = pa.table({"id": list(ids), "vector": [vector] * len(ids)})
    assert store.import_vectors(table, name=name, modality=modality).added == len(ids)


def score(store, snapshot=None):
    found = store.nearest(UP, encoder="own", where="id = 'photo0'", snapshot=snapshot)
    return pytest.approx(found["score"][0].as_py())


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(indexing, "_save_surveys", lambda *_: ())  # They would load CLIP.
    add(Store(tmp_path / "store", create=True), *many("photo", 30, event=None))
    return gl.open(tmp_path / "store")


@pytest.mark.parametrize("too_many", [False, True])
def test_a_more_exact_vector_replaces_the_indexed_one(store, monkeypatch, too_many):
    monkeypatch.setattr(edition, "_LEAST_LAYER", 0)
    monkeypatch.setattr(edition, "are_too_many", lambda *_: too_many)
    imported(store, ACROSS, [f"photo{n}" for n in range(1, 30)])
    (space,) = store.sql("select space from spaces")[0].to_pylist()
    (key,) = store.sql("select content, part from inputs where id = 'photo0'").to_pylist()

    def encode(precision, vector):
        with store._store().commit("encode") as commit:
            rows = feature_rows(space, precision, [tuple(key.values())], [np.float32(vector)])
            commit.put("features", rows)
        return commit.number

    coarse = encode("int8", ACROSS)
    store.index()
    encode("fp32", UP)
    assert score(store) == 1
    assert store.index().indexed == 1
    assert (score(store), score(store, coarse)) == (1, 0)
    # The first layer still holds the coarse one.
    add(store._store(), *many("photo", 1, event=None, licence="edited"))
    assert score(store) == 1


def test_a_store_that_went_another_way_borrows_nothing(store, tmp_path):
    other = gl.open(shutil.copytree(tmp_path / "store", tmp_path / "other"))
    imported(store, ACROSS), imported(other, UP)
    store.index()
    shutil.copytree(tmp_path / "store/cache", tmp_path / "other/cache", dirs_exist_ok=True)
    assert score(other) == 1


def test_a_condition_that_duckdb_runs_as_a_join_keeps_its_rows(store):
    photos = many("photo", 300, event=None)
    add(store._store(), *(photo | {"width": n % 7} for n, photo in enumerate(photos)))
    imported(store, UP, [f"photo{n}" for n in range(0, 300, 2)])
    expected = {f"photo{n}" for n in range(0, 300, 2) if n % 7 in (1, 3, 5)}
    for where in ("width in (1, 3, 5)", "width in (from range(1, 100000, 2))"):
        found = store.nearest(UP, encoder="own", k=300, where=where)
        assert set(found["id"].to_pylist()) == expected


def test_spaces_that_differ_in_any_modality_have_their_own_index(built):
    engine = built._engine()
    usual = engine.spaces_with("photo", None)
    photos = usual | {"photo": usual["text"]}
    choices = usual, photos, photos | {"video": usual["text"]}, usual | {"video": usual["text"]}
    assert len({engine.edition(spaces).shelf.directory for spaces in choices}) == len(choices)
