import shutil

import numpy as np
import pytest

import groundlink as gl
from groundlink.encoders import cache
from groundlink.retrieval.indexing import extend_indexes
from groundlink.store import runs, withdrawal
from groundlink.store.schema import TABLES, VIEWS
from tests.collection import draw_photo, write_manifest, write_scene
from tests.samples import write_photo, write_video
from tests.store.forensics import damaged_objects, every_stored_row, traces
from tests.toy import ENCODERS

PHOTO, TEXT = "river-flood-p4", "Generated post 4: water in the streets."


def ids(store, view="assets", **options):
    return set(store.sql(f"select id from {view}", **options)["id"].to_pylist())


def hits(store, route="a1", **options):
    [result] = store.search(id="river-flood-s0", route=route, k=1000, **options).results
    return {hit.asset for hit in result.hits}


def photo(folder, seed):
    return write_photo(folder / f"{seed}.jpg", pixels=draw_photo("river-flood", 500 + seed))


def add(store, folder, *rows, **options):
    return store.ingest(write_manifest(folder / "more.csv", rows), **options)


def vector(store, id_, role):
    return store.sql(f"select vector from features where id = '{id_}' and role = '{role}'")[0][0]


def saved_run(store, asset, snapshot):
    described = {"task": "severity", "method": "concat", "setting": "siav", "seed": 0}
    described |= {"examples": 1, "settings": {}, "spaces": {}, "validation": {}, "classes": []}
    return runs.save_run(store._store(), {"w": np.ones(3)}, [asset], snapshot=snapshot, **described)


@pytest.fixture
def empty(tmp_path):
    return gl.open(tmp_path / "store")


def test_every_table_says_how_its_rows_are_tied_to_evidence():
    assert [name for name, table in TABLES.items() if table.ties is None] == []
    for table in TABLES.values():
        tied = {column for columns in vars(table.ties).values() for column in columns}
        assert tied <= set(table.columns), table.name
        assert {"asset", "content", "sha256"} & set(table.columns) <= tied, table.name


def test_what_is_withdrawn_leaves_every_view_and_search_of_every_snapshot(built):
    before, gone = built.search(id="river-flood-s0").snapshot, [PHOTO, "hill-fire-v0"]
    shown = {view: built.sql(f"from {view}") for view in ("assets", "labels", "provenance")}
    report = built.withdraw(PHOTO, "hill-fire-v0@0", reason="No consent")
    assert report.withdrawn == sorted(gone)
    assert set(report.runs) == ids(built, "runs") != set()
    assert not report.purged
    for snapshot in (None, before):
        for view in set(VIEWS) - {"withdrawals", "run_assets"}:
            rows = str(built.sql(f"from {view}", snapshot=snapshot).to_pylist())
            assert not any(trace in rows for trace in (*gone, TEXT)), view
        for route in ("a1", "a2", "a3"):
            found = hits(built, route, snapshot=snapshot)
            assert found and found.isdisjoint(gone)
    assert built.sql("select distinct reason from withdrawals")[0].to_pylist() == ["No consent"]

    assert built.reinstate(*gone).reinstated == sorted(gone)
    for view, rows in shown.items():
        again = built.sql(f"from {view}", snapshot=before).to_pylist()
        assert sorted(map(str, again)) == sorted(map(str, rows.to_pylist()))


def test_a_purge_leaves_nothing_and_a_rerun_of_the_build_brings_nothing_back(
    built, manifest, tmp_path
):
    root, file = tmp_path / "store", manifest.parent / "river-flood/p4.jpg"
    secrets = [TEXT, "river-flood/p4.jpg"], [file], [vector(built, PHOTO, "photo").as_py()]
    assert all(traces(root, *[s if s is kind else [] for s in secrets]) for kind in secrets)
    built.assign("hill-fire", PHOTO)  # Leaves an earlier version, and a masked row in a file.
    (root / "scratch/download").mkdir()
    shutil.copy(file, root / "scratch/download")
    reader, others = gl.open(root), ids(built) - {PHOTO}
    held = reader._snapshot()
    assert PHOTO in hits(reader)

    report = built.withdraw(PHOTO, purge=True)
    assert report.purged and report.erased_runs == report.runs != []
    assert traces(root, *secrets) == []
    assert ids(built) == others and damaged_objects(built._snapshot()) == []
    assert set(held.query("select id from assets")["id"].to_pylist()) == others
    assert len(hits(reader)) == 35
    assert built.audit().ok
    with pytest.raises(gl.UsageError, match="was withdrawn on"):
        built.trace(PHOTO)

    rebuilt = built.build(manifest, encoders=ENCODERS)
    assert (rebuilt.ingest.added, rebuilt.failed) == (0, []) and rebuilt.train.run
    assert ["it was withdrawn" in skipped.reason for skipped in rebuilt.ingest.skipped] == [True]
    assert traces(root, *secrets) == []

    assert built.reinstate(PHOTO).to_ingest == [PHOTO]
    assert built.build(manifest, encoders=ENCODERS).ingest.added == 1
    assert PHOTO in hits(built)


def test_the_same_bytes_go_under_any_name_and_in_any_version(empty, tmp_path):
    first, second, other, post = (photo(tmp_path, seed) for seed in range(4))
    add(empty, tmp_path, {"id": "a", "path": first}, {"id": "mended", "path": first})
    early = add(empty, tmp_path, {"id": "old copy", "path": first}).snapshot
    add(
        empty,
        tmp_path,
        {"id": "a", "path": second},
        {"id": "mended", "path": other},
        {"id": "copy", "path": shutil.copy(second, tmp_path / "copy.jpg")},
        {"id": "pair", "path": post, "pre_path": second},
    )
    before, after = (saved_run(empty, "mended", at) for at in (early, early + 1))
    report = empty.withdraw("a", purge=True)
    assert report.withdrawn == ["a", "copy", "old copy", "pair"]
    assert before.id in report.runs and after.id not in report.runs
    assert (ids(empty), ids(empty, snapshot=early)) == ({"mended"}, set())
    assert traces(tmp_path / "store", files=[first, second, post]) == []
    assert add(empty, tmp_path, {"id": "new name", "path": first}).added == 0
    assert traces(tmp_path / "store", files=[first]) == []
    assert damaged_objects(empty._snapshot()) == []


def test_shared_text_and_pre_images_stay_until_their_last_holder_goes(empty, tmp_path):
    (post, pre), words = write_scene(tmp_path, "hill-fire", 0), "the same caption"
    scene = {"pre_path": pre, "text": words}
    rows = {"id": "a", "path": post} | scene, {"id": "b", "path": photo(tmp_path, 0)} | scene
    add(empty, tmp_path, *rows)
    empty.encode(encoders=ENCODERS)
    shared = [vector(empty, "b", role) for role in ("pre", "text")]
    assert empty.withdraw("a", purge=True).shared == ["b"]
    assert [vector(empty, "b", role) for role in ("pre", "text")] == shared
    assert damaged_objects(empty._snapshot()) == []

    assert empty.withdraw("b", purge=True).shared == []
    assert traces(tmp_path / "store", [words], [pre], [v.as_py() for v in shared]) == []
    # They cannot come back by themselves, but other evidence may bring them.
    alone = add(empty, tmp_path, {"id": "x", "path": pre}, {"id": "y", "text": words})
    assert (alone.added, len(alone.skipped)) == (0, 2)
    assert traces(tmp_path / "store", [words], [pre]) == []
    add(empty, tmp_path, {"id": "c", "path": photo(tmp_path, 1)} | scene)
    empty.encode(encoders=ENCODERS)
    assert [vector(empty, "c", role) for role in ("pre", "text")] == shared
    assert add(empty, tmp_path, {"id": "y", "text": words}).added == 1


def test_a_recording_takes_all_record_of_its_captions(empty, tmp_path):
    write_video(tmp_path / "in/witness.mp4")
    (tmp_path / "in/witness.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\nI saw it\n")
    add(empty, tmp_path, {"id": "v", "path": tmp_path / "in/witness.mp4"})
    assert len(empty.withdraw("v", purge=True).withdrawn) == 2
    assert traces(tmp_path / "store", ["I saw it", "witness"]) == []


def test_a_report_goes_with_its_passages_and_a_linked_file_stays(empty, tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("\n\n".join(f"Shelter {n} is full. " * 60 for n in range(4)))
    add(empty, tmp_path, {"id": "notes", "path": notes}, link=True)
    passages = sorted(ids(empty))
    report = empty.withdraw(passages[0], purge=True)
    assert len(passages) > 1 and report.withdrawn == passages
    assert report.linked == [str(notes)] and notes.exists()
    assert traces(tmp_path / "store", ["is full"]) == []


def test_an_unknown_id_withdraws_nothing(built):
    with pytest.raises(gl.UsageError, match="'typo'"):
        built.withdraw(PHOTO, "typo")
    with pytest.raises(gl.UsageError, match="Not withdrawn"):
        built.reinstate(PHOTO)
    assert PHOTO in ids(built)


def test_a_purge_that_was_cut_short_finishes(built, manifest, tmp_path, monkeypatch):
    def die(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(withdrawal, "scrub", die)
        built.withdraw(PHOTO, purge=True)
    assert built.sql("select purged_at from withdrawals")[0].to_pylist() == [None]
    assert built.withdraw(PHOTO, purge=True).purged
    assert traces(tmp_path / "store", [TEXT], [manifest.parent / "river-flood/p4.jpg"]) == []


def test_an_encoding_job_drops_what_was_withdrawn_meanwhile(empty, tmp_path, monkeypatch):
    add(empty, tmp_path, *({"id": str(n), "path": photo(tmp_path, n)} for n in range(2)))
    commit = cache._Job._commit

    def withdraw_first(job):
        gl.open(tmp_path / "store").withdraw("0", purge=True)
        commit(job)

    monkeypatch.setattr(cache._Job, "_commit", withdraw_first)
    assert empty.encode(["photo"], encoders=ENCODERS).encoded == 1
    rows = every_stored_row(tmp_path / "store")
    assert len({row["content"] for row in rows if "vector" in row}) == 1


def test_no_job_can_save_a_run_a_label_or_an_index_of_what_was_withdrawn(built, tmp_path):
    store, before = built._store(), built._snapshot()
    shutil.rmtree(tmp_path / "store/cache")
    built.withdraw(PHOTO, purge=True)

    with pytest.raises(gl.UsageError, match="withdrawn meanwhile"):
        saved_run(built, PHOTO, before.number)
    with store.commit("test") as commit:
        commit.put("labels", [{"asset": PHOTO, "task": "type", "route": "late"}])
    assert len(store.snapshot().read("labels", where="route = 'late'")) == 0
    extend_indexes(before)
    assert store.folder.files_under("cache") == set()


def test_a_job_that_starts_during_a_purge_leaves_nothing_in_the_cache(built, monkeypatch):
    started, scrub = [], withdrawal.scrub
    monkeypatch.setattr(withdrawal, "scrub", lambda newest: (started.append(newest), scrub(newest)))
    built.withdraw(PHOTO, purge=True)

    folder = started[0].folder
    folder.create("cache/late", b"read before the purge")
    assert not folder.path("cache/late").exists()


def test_a_purge_that_stops_halfway_leaves_no_index(built, monkeypatch):
    def interrupt(newest):
        raise KeyboardInterrupt

    monkeypatch.setattr(withdrawal, "scrub", interrupt)
    assert built._store().folder.files_under("cache/indexes")
    with pytest.raises(KeyboardInterrupt):
        built.withdraw(PHOTO, purge=True)
    assert built._store().folder.files_under("cache") == set()


def test_other_runs_keep_their_weights_unless_asked(built):
    store = built._store()
    [link] = runs.list_runs(store.snapshot())
    run = saved_run(built, PHOTO, link.snapshot)
    report = built.withdraw(PHOTO, purge=True)
    assert (report.runs, report.erased_runs) == ([link.id, run.id], [link.id])
    assert store.objects.path(run.weights).exists()
    assert not store.objects.path(link.weights).exists()
    assert built.withdraw(PHOTO, purge=True, erase_runs=True).erased_runs == report.runs
    assert not store.objects.path(run.weights).exists()
