"""The HTTP API gives what the Python API gives."""

import base64
import io
import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import av
import pytest
from PIL import Image

import groundlink as gl
from groundlink.api.files import plain
from groundlink.api.workbench import Workbench
from groundlink.retrieval import engine
from groundlink.store.snapshot import Snapshot
from tests.app.helpers import finished, hits, ingest_rows
from tests.collection import draw_photo, write_scene
from tests.samples import write_audio, write_geotiff, write_photo, write_video

SCENE = "river-flood-s1"


def test_search_by_id_and_by_upload_match_the_python_api(client, built, tmp_path):
    assert client.get("/api/search", params={"id": SCENE}).json() == plain(built.search(id=SCENE))

    post, pre = write_scene(tmp_path, "hill-fire", 99)
    files = {"post": ("après.jpg", post.read_bytes()), "pre": ("b.jpg", pre.read_bytes())}
    (result,) = client.post("/api/search", params={"route": "a2"}, files=files).json()["results"]
    assert result["query"] == "après.jpg"
    assert result["hits"] == plain(built.search(post=post, pre=pre, route="a2").results[0].hits)

    broken = client.post("/api/search", files={"post": ("cut.jpg", post.read_bytes()[:300])})
    assert broken.status_code == 400
    assert broken.json()["error"].startswith("cut.jpg: ")


def test_filters_apply_before_the_top_k_and_keep_quotes_as_text(client, built, tmp_path):
    dated = {"event": "hill-fire", "source": "o'brien", "captured_at": "2024-03-02T23:30"}
    ingest_rows(built, tmp_path, {"id": "d", "path": write_photo(tmp_path / "d.jpg")} | dated)

    def listed(**filters):
        return [row["id"] for row in client.get("/api/assets", params=filters).json()["assets"]]

    assert listed(source="o'brien") == listed(since="2024-03-02", until="2024-03-02") == ["d"]
    assert listed(source="' or true or '") == listed(since="2024-03-03") == []
    assert {h["event"] for h in hits(client, id=SCENE, event="hill-fire")} == {"hill-fire"}
    few = hits(client, id=SCENE, event="town-quake", where="id like '%-p3' -- a comment")
    assert [hit["id"] for hit in few] == ["town-quake-p3"]
    assert hits(client, id=SCENE, where="false") == []
    assert client.get("/api/assets", params={"evnet": "x"}).status_code == 422


def test_pages_hold_each_asset_once_even_as_the_store_changes(client, built):
    everything = sorted(built.sql("select id from assets")["id"].to_pylist())
    page = client.get("/api/assets", params={"limit": 30}).json()
    seen = [row["id"] for row in page["assets"]]
    assert page["total"] == len(everything)
    built.withdraw(seen[0], page["next"])
    while page["next"]:
        page = client.get("/api/assets", params={"limit": 30, "after": page["next"]}).json()
        seen += [row["id"] for row in page["assets"]]
    assert seen == everything


def test_what_browsers_cannot_show_comes_as_a_rendition(client, built, tmp_path):
    files = {
        "a/scene #1": write_geotiff(tmp_path / "s.tif"),
        "..": write_photo(tmp_path / "p.heic", lon=20.1, lat=45.2),
        "old": write_video(tmp_path / "v.avi", codec="mpeg4", sound=False),
        "sound": write_audio(tmp_path / "a.wav"),
    }
    ingest_rows(built, tmp_path, *({"id": id, "path": path} for id, path in files.items()))
    for id in (*files, "old@0"):
        picture = client.get("/api/thumbnail", params={"id": id, "size": 48})
        with Image.open(io.BytesIO(picture.content)) as image:
            assert (image.format, max(image.size), dict(image.getexif())) == ("JPEG", 48, {})
    assert client.get("/api/playable", params={"id": "old"}).json() == {"playable": False}
    with av.open(io.BytesIO(client.get("/api/clip", params={"id": "old"}).content)) as clip:
        assert clip.streams.video[0].cctx.name == "h264"
    preview = client.post("/api/preview", files={"post": files["a/scene #1"].read_bytes()}).json()
    assert base64.b64decode(preview["post"]).startswith(b"\xff\xd8")
    shapes = client.get("/api/places").json()["features"]
    assert {f["properties"]["id"]: f["geometry"]["type"] for f in shapes} == {
        "a/scene #1": "Polygon",
        "..": "Point",
    }


@pytest.mark.parametrize("route", ["/api/media", "/api/clip"])
def test_recordings_come_by_ranges(client, route):
    def get(span=None):
        return client.get(route, params={"id": "hill-fire-v0"}, headers=span and {"range": span})

    whole = get()
    assert whole.headers["content-type"] == "video/mp4"
    for span, part in {
        "10-19": slice(10, 20),
        "-7": slice(-7, None),
        "90-": slice(90, None),
    }.items():
        got = get(f"bytes={span}")
        assert (got.status_code, got.content) == (206, whole.content[part])
    assert get("bytes=99999999-").status_code == 416


def test_a_withdrawn_asset_vanishes_at_once_and_a_purge_leaves_no_copy(client, built, tmp_path):
    ids = ("river-flood-p1", "river-flood-v0")
    asked = [("thumbnail", ids[0]), ("media", ids[0]), ("asset", ids[0]), ("clip", f"{ids[1]}@0")]
    answers = [client.get(f"/api/{route}", params={"id": id}) for route, id in asked]
    assert [(a.status_code, a.headers["cache-control"]) for a in answers] == [(200, "no-store")] * 4
    assert ids[0] in {hit["id"] for hit in hits(client, id=SCENE, k=50)}
    built.decide(reject=[(ids[0], "hill-fire")])

    workbench = Workbench(built)
    workbench.thumbnail(ids[0])

    gl.open(tmp_path / "store").withdraw(*ids, purge=True)
    workbench.facets()
    for route, id in asked:
        assert client.get(f"/api/{route}", params={"id": id}).status_code == 404
    assert ids[0] not in {hit["id"] for hit in hits(client, id=SCENE, k=50)}
    assert client.get("/api/search", params={"id": ids[0]}).status_code == 404
    assert len(workbench._renditions) == len(built.sql("from rejections")) == 0
    on_disk = {path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert on_disk.isdisjoint(answer.content for answer in answers)


def test_triage_decisions_last_and_the_next_search_reflects_them(client, built, tmp_path):
    kept, refused = "river-flood-p1", "river-flood-p2"
    built.assign(None, kept, refused)

    def queue():
        found = client.get("/api/triage").json()["assets"]
        return {row["id"]: (row["suggestion"], row["rejected"]) for row in found}

    def ranked():
        return {hit["id"]: hit["event"] for hit in hits(client, id=SCENE, k=12)}

    waiting = dict.fromkeys((kept, refused), ("river-flood", []))
    assert queue() == waiting
    pages = [client.get("/api/triage", params={"offset": n}).json() for n in (1, 9)]
    assert [(len(page["assets"]), page["total"]) for page in pages] == [(1, 2), (0, 2)]
    assert ranked()[kept] is ranked()[refused] is None

    decisions = {"accept": [[kept, "river-flood"]], "reject": [[refused, "river-flood"]]}
    mistaken = client.post("/api/triage", json=decisions | {"undo": [["nobody", "river-flood"]]})
    assert (mistaken.status_code, queue()) == (404, waiting)
    assert client.post("/api/triage", json=decisions).status_code == 200
    assert queue() == {refused: (None, ["river-flood"])}
    after = ranked()
    assert (after[kept], refused in after, len(after)) == ("river-flood", False, 12)
    assert gl.open(tmp_path / "store").sql("from rejections")["asset"].to_pylist() == [refused]

    client.post("/api/triage", json={"undo": decisions["accept"] + decisions["reject"]})
    assert queue() == waiting


def test_threads_that_meet_a_new_snapshot_build_one_engine(built, monkeypatch):
    built.newest_snapshot()
    gl.open(built._location).add_event("later")
    made = []

    def slowly(make):
        def slow(self, *arguments):
            made.append(type(self))
            time.sleep(0.05)  # So that the other threads arrive meanwhile.
            make(self, *arguments)

        return slow

    for kind in (Snapshot, engine.Engine):
        monkeypatch.setattr(kind, "__init__", slowly(kind.__init__))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: built.search(id=SCENE), range(8)))
    assert made == [Snapshot, engine.Engine]


def test_a_rejection_follows_its_event_into_a_merge(built):
    built.decide(reject=[("town-quake-p1", "hill-fire")])
    built.merge_events("hill-fire", into="river-flood")
    assert built.sql("select event from rejections").to_pylist() == [{"event": "river-flood"}]


def test_uploads_become_searchable_while_others_search(client, built, tmp_path):
    photos = [
        write_photo(tmp_path / f"{i}.jpg", pixels=draw_photo("river-flood", 500 + i))
        for i in range(18)
    ]
    post, pre = write_scene(tmp_path, "river-flood", 99)
    files = [("files", ("IMG.jpg", photo.read_bytes())) for photo in photos]
    files += [("files", ("cut.jpg", b"\xff\xd8\xff")), ("files", ("notes.txt", b"Water rises."))]
    files += [("post", ("b.jpg", post.read_bytes())), ("pre", ("a.jpg", pre.read_bytes()))]
    started = client.post("/api/ingest", data={"source": "phone"}, files=files)
    with ThreadPoolExecutor(4) as pool:
        meanwhile = pool.map(lambda _: hits(client, id=SCENE), range(40))
        job = finished(client, started)
        assert all([hit["rank"] for hit in found] == list(range(1, 11)) for found in meanwhile)
    assert (job["error"], job["done"], job["report"]["added"]) == (None, 21, 20)
    assert [failure["source"] for failure in job["report"]["failed"]] == ["cut.jpg"]
    found = hits(client, id=SCENE, source="phone", k=50)
    assert sum(1 + len(hit["repeats"]) for hit in found) == 18
    pairs = "select kind from assets where source = 'phone' and pre_sha256 is not null"
    assert built.sql(pairs).to_pylist() == [{"kind": "satellite"}]

    def failing():
        return [error["source"] for error in client.get("/api/errors").json()["errors"]]

    assert failing() == ["upload:cut.jpg"]
    built.withdraw(built.sql("select id from assets where text like 'Water rises%'")[0][0].as_py())
    again = [
        files[0],
        files[19],
        files[0],
        ("files", ("cut.jpg", post.read_bytes()[:-2] + b"\0\xff\xd9")),
    ]
    sent = client.post("/api/ingest", data={"event": "new-flood"}, files=again)
    report = finished(client, sent)["report"]
    assert (report["added"], report["updated"], report["failed"], failing()) == (1, 1, [], [])
    assert [skipped["source"] for skipped in report["skipped"]] == ["notes.txt"]
    filed = built.sql("select path, source from assets where event = 'new-flood' order by path")
    assert filed.to_pydict() == {
        "path": ["upload:IMG.jpg", "upload:cut.jpg"],
        "source": ["phone", None],
    }
    for table in ("_assets", "_events", "_files", "_errors"):
        assert f"{tempfile.gettempdir()}/groundlink-" not in str(
            built.sql(f"from {table}").to_pylist()
        )


def test_only_runs_with_a_report_offer_one(client, built):
    with built._store().commit("train") as commit:
        (link,) = commit.base.read("runs").to_pylist()
        commit.put("runs", [link | {"id": "probe-1", "task": "probe"}])
    runs = client.get("/api/runs").json()["runs"]
    assert {run["task"]: run["has_report"] for run in runs} == {"link": True, "probe": False}


def test_sql_and_the_api_description(client):
    def sql(query, **more):
        return client.post("/api/sql", json={"query": query, **more})

    assert sql("select 1 as n, 'nan'::double as x").json()["rows"] == [{"n": 1, "x": None}]
    assert "'=1+1" in sql("select '=1+1' as text", format="csv").text
    assert sql("select count(*) n from assets", snapshot=0).json()["rows"] == [{"n": 0}]
    spec = client.get("/openapi.json").json()
    assert all(route["description"] for path in spec["paths"].values() for route in path.values())
    assert "Hit" in json.dumps(spec["components"])
