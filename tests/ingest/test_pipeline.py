import errno
import os
from datetime import UTC, datetime

import pytest

from groundlink.core.errors import EvidenceError, StoreError
from groundlink.core.records import text_sha256
from groundlink.ingest import pipeline, preparation
from groundlink.ingest.events import assign
from groundlink.ingest.pipeline import ingest
from groundlink.ingest.transcripts import transcript_rows
from groundlink.media.captions import Cue
from groundlink.store.objects import Objects
from tests.ingest.helpers import SRT, counts, write
from tests.samples import write_geotiff, write_pdf, write_photo, write_video


@pytest.fixture
def photos(drive):
    return [write_photo(drive / f"{name}.jpg", seed) for seed, name in enumerate("abc")]


def objects(store):
    return store.folder.files_under("objects")


def test_a_manifest_and_its_events(store, drive, photos, sql):
    write(drive / "events.csv", "event,hazard,aliases", "storm-1,Hurricane,Big One")
    manifest = write(
        drive / "m.csv",
        "id,event,path,pre_path,text,severity,split",
        "p,big one,a.jpg,,=1+1 <script>,2,Validation",
        "s,STORM 1,b.jpg,c.jpg,,,",
        "t,,,,alone,,train",
    )
    assert counts(ingest(store, [manifest])) == (3, 0, 0, 0)
    assert sql("select id, event, kind, split, part, pre_part, text from assets order by id") == [
        ("p", "storm-1", "photo", "val", "", None, "=1+1 <script>"),
        ("s", "storm-1", "satellite", None, "", "", None),
        ("t", None, "text", None, "", None, "alone"),
    ]
    assert sql("select sha256, text_sha256 from assets where id = 't'") == [
        (text_sha256("alone"),) * 2
    ]
    assert sql("select task, label from usable_labels where asset = 'p' order by task") == [
        ("severity", "2"),
        ("type", "tropical_cyclone"),
    ]
    assert len(objects(store)) == 3


def test_a_rerun_reads_no_evidence_and_makes_no_snapshot(store, drive, photos):
    write_geotiff(drive / "wide.tif", size=(2100, 16))
    write_video(drive / "clip.mp4")
    write(drive / "clip.srt", SRT)
    write_pdf(drive / "report.pdf", ["Bridge is down."])
    write(drive / "notes.json", "{}")
    first = ingest(store, [drive])
    # Whatever read a file again would now fail on it, or find it changed.
    for path in drive.iterdir():
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = ingest(store, [drive])
    assert counts(first) == (8, 0, 0, 0)
    assert (counts(second), second.snapshot) == ((0, 0, 8, 0), first.snapshot)


def test_edits_make_versions(store, drive, photos, sql):
    manifest = write(drive / "m.csv", "id,path,severity", "a,a.jpg,2", "b,b.jpg,1", "c,c.jpg,1")
    first = ingest(store, [manifest]).snapshot
    times = dict(sql("select id, ingested_at from assets"))
    write(manifest, "id,path,severity", "a,a.jpg,", "b,b.jpg,1", "c,c.jpg,1")
    write_photo(photos[1], 9, (80, 50))
    os.utime(photos[2], (5, 5))
    assert counts(ingest(store, [manifest])) == (0, 2, 1, 0)
    now = dict(sql("select id, ingested_at from assets"))
    assert [now[id] == times[id] for id in "abc"] == [True, False, True]
    assert sql("select asset from labels order by 1") == [("b",), ("c",)]
    assert len(store.snapshot(first).read("labels")) == 3


def test_bad_files_are_reported_once_and_retried(store, drive, photos, sql):
    whole = photos[0].read_bytes()
    photos[0].write_bytes(whole[: len(whole) // 2])
    rows = ["a.jpg,,", "b.jpg,gone.jpg,", "c.jpg,,"]
    manifest = write(drive / "m.csv", "path,pre_path,split", *rows, "d.jpg,,nonsense")
    first = ingest(store, [manifest])
    assert (counts(first), len(objects(store))) == ((1, 0, 0, 3), 1)
    again = ingest(store, [manifest])
    assert (again.failed, again.snapshot) == (first.failed, first.snapshot)
    assert sql("select count(*) from errors where stage = 'ingest'") == [(3,)]

    photos[0].write_bytes(whole)
    write(manifest, "path,pre_path,split", *rows)
    assert counts(ingest(store, [manifest])) == (1, 0, 1, 1)
    assert sql("select source from errors") == [(str(drive / "gone.jpg"),)]


def test_ids(store, drive, monkeypatch, sql):
    for folder in ("one", "two"):
        write_photo(drive / folder / "фото (1).jpg")
    assert counts(ingest(store, [drive])) == (2, 0, 0, 0)
    monkeypatch.chdir(drive / "one")
    assert counts(ingest(store, ["фото (1).jpg", "../two", ".."])) == (0, 0, 2, 0)
    assert len(objects(store)) == 1

    report = ingest(store, [write(drive / "m.csv", "id,text", "x,first", "x,second", ",rt", ",rt")])
    assert counts(report) == (3, 0, 0, 1) and "line 2" in report.failed[0].reason
    assert sql("select text from assets where id = 'x'") == [("first",)]


def test_the_manifest_wins_over_exif(store, drive, sql):
    for name in "ab":
        write_photo(drive / f"{name}.jpg", lon=11.5, lat=-43.25, taken=datetime(2020, 1, 2))
    rows = ("id,path,lon,lat,captured_at", "a,a.jpg,,,", "b,b.jpg,1,2,2021-05-06")
    ingest(store, [write(drive / "m.csv", *rows)])
    assert sql("select lon, lat, captured_at from assets order by id") == [
        (11.5, -43.25, datetime(2020, 1, 2, tzinfo=UTC)),
        (1, 2, datetime(2021, 5, 6, tzinfo=UTC)),
    ]


def test_other_columns_can_be_queried(store, drive, sql):
    header = 'id,text,Count,zip,Width,"it\'s ""{odd}"""'
    ingest(store, [write(drive / "m.csv", header, "a,x,3,01234,wide,1.5")])
    query = 'select count, zip, extra_width, "it\'s ""{odd}""" from assets where id = \'a\''
    assert sql(query) == [(3, "01234", "wide", 1.5)]
    ingest(store, [write(drive / "n.csv", "id,text,count", "b,y,many")])
    assert sql("select count from assets order by id") == [("3",), ("many",)]


def test_severity_mappings(store, drive, sql):
    manifest = write(drive / "m.csv", "id,text,severity", "a,x,Severe", "b,y,-1", "c,z,2")
    query = "select label, source_label, route from labels order by asset"
    ingest(store, [manifest])
    assert sql(query) == [("2", "Severe", "mapped"), (None, "-1", "mapped"), ("2", "2", "source")]
    ingest(store, [manifest], mapping=write(drive / "own.csv", "source_label;label", "-1;0", "2;1"))
    assert sql(query) == [(None, "Severe", "mapped"), ("0", "-1", "mapped"), ("1", "2", "mapped")]
    with pytest.raises(EvidenceError, match="no severity level"):
        ingest(store, [manifest], mapping=write(drive / "own.csv", "source_label,label", "x,3"))


def test_a_mapping_that_fits_no_label_is_reported(store, drive, caplog):
    manifest = write(drive / "m.csv", "id,text,severity", "a,x,red tag")
    ingest(store, [manifest], mapping=write(drive / "own.csv", "source_label,label", "Red-Tag,2"))
    assert "lists none" not in caplog.text
    ingest(store, [manifest], mapping=write(drive / "own.csv", "source_label,label", "red,2"))
    assert "lists none" in caplog.text


def test_a_column_of_hazards_outranks_the_event(store, drive, sql):
    write(drive / "events.csv", "event,hazard", "storm,hurricane", "slope,avalanche")
    cells = ("Floods", "avalanche", "landslide", "selfie", "")
    rows = [f"a{i},x,storm,post,{cell}" for i, cell in enumerate(cells)]
    write(drive / "a.csv", "id,text,event,type,Hazard", *rows)
    write(drive / "b.csv", "id,text,event,hazard", "b0,x,storm,high", "b1,x,storm,fire")
    assert counts(ingest(store, [drive])) == (7, 0, 0, 0)
    assert sql(
        "select label, route, hazard from standing_labels join assets on id = asset order by id"
    ) == [
        ("flood", "mapped", "Floods"),
        ("avalanche", "source", "avalanche"),
        ("landslide", "source", "landslide"),
        (None, "mapped", "selfie"),
        ("tropical_cyclone", "event", None),
        ("tropical_cyclone", "event", "high"),
        ("tropical_cyclone", "event", "fire"),
    ]
    assert counts(ingest(store, [drive])) == (0, 0, 7, 0)


def test_a_dry_run_writes_nothing(store, drive, photos):
    (drive / "empty.jpg").touch()
    before = store.folder.files_under("")
    for target in (None, store):
        report = ingest(target, [drive], event="new", dry_run=True)
        assert (counts(report), report.events) == ((3, 0, 0, 1), ["new"])
        assert {(p.action, p.kind, p.event) for p in report.planned} == {("add", "photo", "new")}
    assert store.folder.files_under("") == before
    ingest(store, [drive])
    write_photo(photos[0], 7, (50, 50))
    assert counts(ingest(store, [drive], dry_run=True)) == (0, 1, 2, 1)


def test_link_copies_nothing_until_it_is_dropped(store, drive, photos, sql):
    ingest(store, [drive], link=True)
    assert not objects(store)
    assert sql("select distinct linked, length(sha256) from assets") == [(True, 64)]
    assert counts(ingest(store, [drive])) == (0, 3, 0, 0) and len(objects(store)) == 3


def test_a_missing_source_raises_only_if_there_is_nothing_else(store, drive, photos):
    with pytest.raises(EvidenceError, match="no such file"):
        ingest(store, [drive / "gone"])
    assert counts(ingest(store, [drive / "gone", photos[0]])) == (1, 0, 0, 1)


def test_a_full_disk_stops_the_run_and_a_rerun_resumes(store, drive, photos, monkeypatch):
    put_file = Objects.put_file

    def filling_up(self, path):
        if path == photos[2]:
            raise OSError(errno.ENOSPC, "No space left on device")
        return put_file(self, path)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "BATCH_ROWS", 1)
        patch.setattr(Objects, "put_file", filling_up)
        with pytest.raises(StoreError, match="No space"):
            ingest(store, [drive])
    assert counts(ingest(store, [drive])) == (1, 0, 2, 0)


@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), StoreError("gone"), OSError(errno.ENOSPC, "No space left")]
)
def test_a_decoders_surprise_fails_its_file_alone(store, drive, photos, monkeypatch, error):
    cut, raised = preparation._cut, [error, IndexError("tile 7")]

    def surprising(entry, *files):
        if entry.path == photos[1]:
            raise raised.pop(0)
        return cut(entry, *files)

    monkeypatch.setattr(preparation, "_cut", surprising)
    with pytest.raises(type(error)):
        ingest(store, [drive])
    report = ingest(store, [drive])
    assert counts(report) == (2, 0, 0, 1)
    assert report.failed[0].source == str(photos[1])
    assert "IndexError: tile 7" in report.failed[0].reason


def test_an_assignment_made_during_a_run_is_kept(store, drive, photos, monkeypatch, sql):
    manifest = write(drive / "m.csv", "id,path,event", "a,a.jpg,", "b,b.jpg,flood")
    ingest(store, [manifest])
    write_photo(photos[0], 5, (40, 40))
    put_file = Objects.put_file

    def interleaved(self, path):
        assign(store, ["a"], "flood")
        return put_file(self, path)

    monkeypatch.setattr(Objects, "put_file", interleaved)
    ingest(store, [manifest])
    assert sql("select event, width from assets where id = 'a'") == [("flood", 40)]


def test_two_runs_at_once_add_an_asset_once(store, drive, photos, monkeypatch):
    put_file = Objects.put_file

    def overtaken(self, path):
        monkeypatch.setattr(Objects, "put_file", put_file)
        ingest(store, [path])
        return put_file(self, path)

    monkeypatch.setattr(Objects, "put_file", overtaken)
    assert counts(ingest(store, photos[:1])) == (0, 0, 1, 0)


def test_recognised_speech_follows_its_recording(store, drive, sql):
    write_video(drive / "clip.mp4")
    manifest = write(drive / "m.csv", "id,path,event", "v,clip.mp4,one")
    ingest(store, [manifest])
    cues = [Cue(0, 4, "a"), Cue(4, 9, "b"), Cue(9, 14, "c"), Cue(20, 21, " ")]
    with store.commit("transcribe") as commit:
        (recording,) = commit.base.read("assets").to_pylist()
        commit.put("assets", transcript_rows(recording, cues, "whisper"))
    assert counts(ingest(store, [manifest])) == (0, 0, 1, 0)
    ingest(store, [write(manifest, "id,path,event", "v,clip.mp4,two")])
    assert sql("select part, text, event from assets where parent = 'v' order by part") == [
        ("0.000-9.000", "a b", "two"),
        ("9.000-14.000", "c", "two"),
    ]
    write_video(drive / "clip.mp4", seconds=1)
    ingest(store, [manifest])
    assert sql("select id from assets") == [("v",)]
