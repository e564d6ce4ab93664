"""An index, however stale, gives what the snapshot alone gives."""

import random
import shutil

import numpy as np
import pytest

import groundlink as gl
from benchmarks.suite import stores
from benchmarks.suite.measure import Bench
from groundlink.core.records import ROUTES
from groundlink.retrieval import edition, link, surveys
from groundlink.retrieval.candidates import Sheet, digests, read_candidates
from groundlink.retrieval.engine import Engine
from groundlink.retrieval.examples import choose_examples
from groundlink.retrieval.pool import Embedding
from tests.api.test_search import add_unassigned, hits
from tests.collection import EVENTS
from tests.toy import ENCODERS


def rows_of(table):
    return repr(table.sort_by("id").to_pylist())


def check_rows(store, at=None, routes=("a2", "a3")):
    engine = Engine(store._snapshot(at))
    spaces = engine.spaces_with("photo", None)
    assert engine.edition(spaces).is_indexed
    for route in routes:
        pool = engine.pool(route, "siavt", Embedding(spaces))
        plain = Sheet.of(read_candidates(engine.snapshot, route, spaces))
        layered = pool.table(np.flatnonzero(pool.is_standing))
        assert rows_of(layered) == rows_of(plain.table(np.arange(len(plain)))), route
    chosen = engine.edition(spaces).examples, choose_examples(engine.snapshot)
    assert rows_of(chosen[0].drop_columns("reading")) == rows_of(chosen[1].drop_columns("reading"))


def test_digests_are_duckdbs(built):
    (own,) = built._snapshot().query("select md5_number_lower('é-1')::ubigint")[0].to_pylist()
    assert digests(["é-1"]).tolist() == [own]


def test_rows_follow_every_kind_of_change(built, tmp_path, monkeypatch):
    monkeypatch.setattr(edition, "_LEAST_LAYER", 0)
    first = built._snapshot().number
    add_unassigned(built, tmp_path)
    built.index(), built.encode(encoders=ENCODERS)
    built.assign("hill-fire", "new-hill-fire-0", "town-quake-p0"), built.bundle()
    built.assign(None, "river-flood-v0")
    built.withdraw("hill-fire-p0", "hill-fire-p1", "town-quake-v1")
    check_rows(built, routes=ROUTES)
    built.index(), built.reinstate("hill-fire-p0", "town-quake-v1")
    built.assign("river-flood", "river-flood-v0")
    check_rows(built)
    check_rows(built, first)


def test_an_asset_that_comes_back_returns_to_its_bundles(built):
    store = built._store()
    (video,) = built.sql("select min(asset) from segments")[0].to_pylist()
    row = store.snapshot().read("assets", matching=("id", [video]))
    with store.commit("test") as commit:
        commit.end("assets", [{"id": video}])
    built.index()
    with store.commit("test") as commit:
        commit.put("assets", row)
    check_rows(built)


def test_a_stale_index_gives_the_hits_of_none(built, tmp_path):
    add_unassigned(built, tmp_path)
    built.encode(encoders=ENCODERS)
    built.withdraw("hill-fire-p2")
    queries = [
        {"id": "hill-fire-s0", "route": r, "setting": "siavt", "k": 50} for r in ("a1", "a3")
    ]
    queries.append({"id": "new-town-quake-0"})
    layered = [hits(built, **query) for query in queries]
    shutil.rmtree(tmp_path / "store/cache")
    for query, found in zip(queries, layered, strict=True):
        plain = hits(gl.open(tmp_path / "store"), **query)
        assert [(hit.id, hit.basis) for hit in found] == [(hit.id, hit.basis) for hit in plain]
        assert [hit.score for hit in found] == pytest.approx([h.score for h in plain], abs=1e-5)


def test_a_damaged_index_is_passed_over_and_mended(built, tmp_path):
    before = hits(built, id="hill-fire-s0")
    for kind in ("survey-a1", "vectors-photo", "a1", "edition"):
        for file in (tmp_path / "store/cache/indexes").rglob(f"{kind}*"):
            file.write_bytes(file.read_bytes()[:100])
        assert hits(gl.open(tmp_path / "store"), id="hill-fire-s0") == before
    assert built.index().indexed > 0
    assert built.index().indexed == 0


def test_a_store_that_was_put_back_does_not_use_the_later_index(built, tmp_path):
    shutil.copytree(tmp_path / "store", tmp_path / "other")
    built.assign(None, "hill-fire-p0"), built.index()
    other = gl.open(tmp_path / "other")
    other.assign(None, "hill-fire-p1")
    shutil.rmtree(tmp_path / "other/cache")
    shutil.copytree(tmp_path / "store/cache", tmp_path / "other/cache")
    found = hits(other, id="hill-fire-s0", k=100)
    assert {hit.id for hit in found if hit.event is None} == {"hill-fire-p1"}


def test_repeated_indexing_leaves_few_files(built, tmp_path):
    counts = []
    for event in list(EVENTS)[:2]:
        built.assign(None, f"{event}-p0"), built.index()
        counts.append(len(list((tmp_path / "store/cache/indexes").rglob("*.arrow"))))
    assert counts[-1] <= counts[0]


def test_later_conditions_choose_as_the_first_does(built, tmp_path):
    add_unassigned(built, tmp_path, lot=[1, 2])
    conditions = [
        "true",
        "lot = 2 or event = 'hill-fire'",
        "LOT is null and id like '%p1'",
        "id in (select asset from labels) and split = 'val'",
        "assets.width > 0 and ingested_at < now()",
    ]
    for where in conditions:
        query = {"id": "hill-fire-s0", "where": where, "k": 100}
        assert built.search(**query) == gl.open(tmp_path / "store").search(**query)
    for where in ("no_such = 1", "false) union select (999", "true); select (1"):
        with pytest.raises(gl.UsageError, match="The condition"):
            built.search(id="hill-fire-s0", where=where)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    path = stores.generated_store(Bench(tmp_path_factory.mktemp("generated"), None, True), 3000)
    gl.open(path).index()
    return path


def test_blocks_and_drifted_judgements_shortlist_as_scoring_all_does(generated, monkeypatch):
    store = gl.open(generated)
    scenes = store.sql("select id from assets where kind = 'satellite' order by id")["id"]
    photos = store.sql("select id from assets where kind = 'photo' order by id")["id"]
    ids = [*scenes.to_pylist()[:12], *photos.to_pylist()[:12]]
    store.assign(None, *random.Random(0).sample(photos.to_pylist(), 10))
    monkeypatch.setattr(link, "_SHORTLIST", 40)

    def ranked():
        own = gl.open(generated)
        return [[h.id for h in hits(own, id=id_, route="a1", where="lot < 900")] for id_ in ids]

    plain = ranked()
    monkeypatch.setattr(surveys, "SMALL_LAYER", 100)
    monkeypatch.setattr(surveys, "_MOST_DRIFT", 0)
    assert ranked() == plain
    monkeypatch.setattr(surveys, "_MOST_DRIFT", 0.25)
    agreement = [np.isin(own, true).mean() for own, true in zip(ranked(), plain, strict=True)]
    assert np.mean(agreement) > 0.95
