import numpy as np
import pyarrow as pa
import pytest

from groundlink.core.features import Space
from groundlink.store import vectors
from groundlink.store.store import Store
from groundlink.store.withdrawal import purge, withdraw

SPACE = Space("space", "toy", 2)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Photo n has the vector (n, 1), and where n is even a more exact one, (n, 2)."""
    monkeypatch.setattr(vectors, "_BLOCK_BYTES", 8 * 16)
    store = Store(tmp_path / "store", create=True)
    with store.commit("test") as commit:
        photo = {"kind": "photo", "part": ""}
        commit.put("assets", [photo | {"id": f"p{n}", "sha256": f"h{n}"} for n in range(300)])
        for precision, step in (("fp32", 2), ("int8", 1)):
            keys = [(f"h{n}", "") for n in range(0, 299, step)]
            rows = [np.float32([n, step]) for n in range(0, 299, step)]
            commit.put("features", vectors.feature_rows(SPACE.id, precision, keys, rows))
    return store


@pytest.mark.parametrize("narrowing_rows", [-(10**6), 10**6])
@pytest.mark.parametrize("wanted", [[], [7], [298, 3, 3, 299, None, 150], range(299, -1, -1)])
def test_each_row_gets_its_most_exact_vector(store, monkeypatch, narrowing_rows, wanted):
    monkeypatch.setattr(vectors, "_NARROWING_ROWS", narrowing_rows)
    ids = pa.array([None if n is None else f"p{n}" for n in wanted], pa.string())
    members = pa.table({"photo": ids})
    found = vectors.read_features(store.snapshot(), members, {"photo": SPACE}, ["photo"])
    expected = [[0, 0] if n in (None, 299) else [n, 2 - n % 2] for n in wanted]
    assert found.vectors["photo"].tolist() == expected


def test_a_scan_outlasts_a_purge(store):
    keys, seen = pa.table({"content": [f"h{n}" for n in range(299)], "part": [""] * 299}), {}
    for positions, block in vectors.scan_vectors(store.snapshot(), SPACE, keys):
        if not seen:
            withdraw(store, ["p0"], None)
            purge(store, ["p0"], [])
        seen |= zip(positions.tolist(), block[:, 0].tolist(), strict=True)
    assert seen == {n: n for n in range(299)}


def test_a_purge_that_spares_a_full_fragment_misplaces_no_vector(store, monkeypatch):
    def merge(dataset):
        dataset.optimize.compact_files(
            target_rows_per_fragment=400, materialize_deletions_threshold=0.0
        )

    monkeypatch.setattr("groundlink.store.commit.merge", merge)
    with store.commit("test") as commit:
        keys = [(f"other{n}", "") for n in range(1000)]
        rows = [np.float32([-1, -1])] * len(keys)
        commit.put("features", vectors.feature_rows(SPACE.id, "fp32", keys, rows))
    before = store.snapshot()
    before.dataset("features")
    withdraw(store, ["p0"], None)
    purge(store, ["p0"], [])
    assert vectors.read_vectors(before, SPACE.id, 2, [("h298", "")]).tolist() == [[298, 2]]
