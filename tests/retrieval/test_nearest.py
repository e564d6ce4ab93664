import faiss
import numpy as np
import pyarrow as pa
import pytest

import groundlink as gl
from groundlink.core.features import unit
from groundlink.retrieval import exact, lists
from groundlink.retrieval.lists import Allowed, InvertedLists, build_lists


def clustered(count, seed=0, width=33):
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(0).normal(size=(30, width))
    topics = random.integers(0, 30, count)
    return unit(centres[topics] + random.normal(0, 0.6, (count, width))).astype(np.float32), topics


@pytest.fixture(scope="module")
def indexed():
    vectors, topics = clustered(8000)
    matrix = vectors.astype(np.float16)
    return matrix, topics, InvertedLists(matrix, build_lists(matrix))


@pytest.mark.parametrize("count", [10, 100])
@pytest.mark.parametrize("kept", ["all", "a third", "a few", "three topics"])
def test_lists_keep_the_best_near_or_far_and_under_any_filter(indexed, kept, count):
    matrix, topics, index = indexed
    chance = np.random.default_rng(1).random(len(matrix))
    masks = {"all": chance < 1, "a third": chance < 0.3, "a few": chance < 0.02}
    among = np.flatnonzero(masks.get(kept, topics < 3))
    far = unit(np.random.default_rng(3).standard_normal((40, 33), np.float32))
    spiked = unit(far + np.eye(33, dtype=np.float32)[0])  # As CLIP's texts are.
    for probes in (clustered(40, seed=2)[0], far, spiked):
        found = index.best(probes, count, Allowed(among, len(matrix)))
        true = among[np.argsort(probes @ -matrix[among].astype(np.float32).T)[:, :count]]
        assert all(np.isin(rows, among).all() and len(rows) == count for rows, _ in found)
        recall = np.mean([np.isin(best, rows) for best, (rows, _) in zip(true, found, strict=True)])
        assert recall >= (0.95 if kept == "all" else 0.99)


def test_cards_are_given_only_the_rows_that_qualify(indexed, monkeypatch):
    """FAISS's search on the CPU stands in for that on a card, so this checks only our part."""
    matrix, used = indexed[0], set()

    def knn_gpu(resources, probes, rows, count, metric, device):
        used.add(device)
        return faiss.knn(probes, rows, count, metric)

    probes, among = clustered(300, seed=2)[0], np.arange(0, len(matrix), 7)
    plain = exact.scan(matrix, among, probes, 5)
    monkeypatch.setattr(exact, "cards", lambda: 2)
    monkeypatch.setattr(exact, "_CARD_ROWS", 285)
    monkeypatch.setattr(faiss, "StandardGpuResources", lambda: None, raising=False)
    monkeypatch.setattr(faiss, "knn_gpu", knn_gpu, raising=False)
    found = exact.scan(matrix, among, probes, 5)
    assert used == {0, 1}
    np.testing.assert_array_equal([rows for rows, _ in found], [rows for rows, _ in plain])
    assert not exact.suits_cards(probes, 2049)


def test_a_card_that_fails_leaves_the_training_to_the_cpu(monkeypatch, caplog):
    means = faiss.Kmeans

    def on_no_card(*given, gpu, **settings):
        if gpu:
            raise RuntimeError("out of memory")
        return means(*given, **settings)

    monkeypatch.setattr(lists, "cards", lambda: 1)
    monkeypatch.setattr(faiss, "Kmeans", on_no_card)
    assert len(build_lists(clustered(1500)[0].astype(np.float16))["owners"]) == 1500


def test_nearest_searches_imported_vectors_with_or_without_an_index(built):
    ids = built.sql("select id from assets where kind = 'photo' order by id")["id"].to_pylist()
    vectors = clustered(len(ids))[0]
    vectors[1] = vectors[0]
    built.import_vectors(
        pa.table({"id": ids, "vector": vectors.tolist()}), name="own", modality="photo"
    )
    own = [i for i, id_ in enumerate(ids) if id_.startswith("town")]
    true = np.array(ids)[own][np.argsort(-vectors[2:4] @ vectors[own].T)[:, :3]]
    for _ in range(2):
        found = built.nearest(3 * vectors[2:4], encoder="own", k=3, where="event = 'town-quake'")
        assert found["id"].to_pylist() == true.ravel().tolist()
        assert found["query"].to_pylist() == [0, 0, 0, 1, 1, 1]
        assert found["rank"].to_pylist() == [1, 2, 3] * 2
        first = built.nearest(vectors[0], encoder="own", k=2)
        assert set(first["id"].to_pylist()) == set(ids[:2])
        assert first["score"].to_pylist() == pytest.approx([1, 1], abs=1e-3)
        built.index()
    assert len(built.nearest(vectors[0], encoder="own", where="false")) == 0
    assert len(built.nearest(vectors[0], encoder="own", k=10**12)) == len(ids)
    for bad in (vectors[0, :5], np.zeros(33), np.full(33, np.nan), "words", [], [vectors[:2]]):
        with pytest.raises(gl.UsageError, match="33 numbers"):
            built.nearest(bad, encoder="own")
