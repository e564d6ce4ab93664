"""Evidence packs say where everything came from, and give nobody's position away."""

import base64
import csv
import hashlib
import io
import json
import re
import zipfile

import pytest
from PIL import Image
from typer.testing import CliRunner

import groundlink as gl
from groundlink.api import pack_items
from groundlink.api.packing import Pick
from groundlink.app.cli import app
from tests.app.helpers import ingest_rows
from tests.samples import write_geotiff, write_photo, write_video

LON, LAT = 20.123456, 45.678912


@pytest.fixture
def located(built, tmp_path):
    photo = write_photo(tmp_path / "amina's home.jpg", lon=LON, lat=LAT, comment=b"Amina's phone")
    video = write_video(tmp_path / "v.mp4", metadata={"location": f"+{LAT}+0{LON}/"})
    about = {"text": "=cmd() <script>alert(1)</script>", "licence": "CC-BY-4.0", "by": "Amina"}
    ingest_rows(built, tmp_path, {"id": "home", "path": photo} | about, {"id": "v", "path": video})
    return photo


def test_a_pack_strips_tags_and_coarsens_positions(built, located, tmp_path):
    picks = [Pick("home", "s", 0.5, "filed under x; 0.4 km away"), "v", "river-flood-s1", "gone"]
    report = built.pack(picks, tmp_path / "pack.zip")
    assert (report.items, [failure.source for failure in report.failed]) == (3, ["gone"])
    with zipfile.ZipFile(tmp_path / "pack.zip") as archive:
        files = {name: archive.read(name).decode() for name in archive.namelist()}
    assert set(files) == {"report.html", "evidence.csv", "evidence.geojson"}

    page, embedded = files["report.html"], re.compile(r'data:(\w+)/\w+;base64,([^"]+)')
    assert hashlib.sha256(located.read_bytes()).hexdigest() in page
    assert "CC-BY-4.0" in page and f"snapshot {report.snapshot}" in page
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:)', page)
    media = [(kind, base64.b64decode(content)) for kind, content in embedded.findall(page)]
    assert [kind for kind, _ in media] == ["image", "image", "video", "image", "image"]
    assert not Image.open(io.BytesIO(media[0][1])).getexif()
    assert not any(b"Amina" in content or b"45.67" in content for _, content in media)
    assert not re.search(r"(?i)20\.12|45\.67|amina|0\.4 km", embedded.sub("", str(files)))

    shapes = [feature["geometry"] for feature in json.loads(files["evidence.geojson"])["features"]]
    assert shapes == [{"type": "Point", "coordinates": [20.1, 45.7]}] * 2 + [None]
    assert next(csv.DictReader(io.StringIO(files["evidence.csv"])))["text"].startswith("'=cmd")


def test_a_pack_of_an_earlier_snapshot_shows_it_as_it_was(built, located, tmp_path):
    then = built.newest_snapshot()
    built.assign("river-flood", "home")
    built.withdraw("v")
    report = built.pack(["home", "v"], tmp_path / "pack.zip", snapshot=then)
    assert (report.snapshot, [failure.source for failure in report.failed]) == (then, ["v"])
    with zipfile.ZipFile(tmp_path / "pack.zip") as archive:
        (row,) = csv.DictReader(io.StringIO(archive.read("evidence.csv").decode()))
    assert (row["id"], row["event"]) == ("home", "")


def test_no_distance_or_score_gives_a_position_back(built, located, tmp_path):
    drone = write_photo(tmp_path / "drone.jpg", 5, lon=LON, lat=LAT)
    scenes = {"scene": write_geotiff(tmp_path / "s.tif"), "drone": drone}
    ingest_rows(
        built, tmp_path, *({"id": i, "path": p, "kind": "satellite"} for i, p in scenes.items())
    )
    near = "filed under x; 0.4 km away; seems to show flooding"
    picks = [Pick(id, "home", 0.97, near) for id in ("scene", "drone", "river-flood-p1")]
    built.pack([*picks, Pick("hill-fire-p1", "s", 0.97, "filed under x")], tmp_path / "pack.zip")
    with zipfile.ZipFile(tmp_path / "pack.zip") as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("evidence.csv").decode())))
    assert [row["position"] for row in rows] == ["as recorded", "rounded to 0.1°", "", ""]
    assert [row["score"] for row in rows] == ["", "", "", "0.97"]
    assert {row["basis"] for row in rows[:3]} == {"filed under x; seems to show flooding"}


def test_a_pack_has_a_size_limit_and_omits_what_is_withdrawn_meanwhile(
    built, tmp_path, monkeypatch
):
    ids, draw = ["hill-fire-p1", "hill-fire-p2"], pack_items.PackItems.thumbnail

    def withdrawing(items, id, *arguments):
        if id == ids[1]:
            built.withdraw(ids[0])
        return draw(items, id, *arguments)

    monkeypatch.setattr(pack_items.PackItems, "thumbnail", withdrawing)
    report = built.pack(ids, tmp_path / "pack.html")
    assert (report.items, [failure.source for failure in report.failed]) == (1, ids[:1])
    monkeypatch.setattr(pack_items, "MOST_BYTES", 100)
    with pytest.raises(gl.UsageError, match="Pick fewer"):
        built.pack(["hill-fire-p3"], tmp_path / "large.html")
    with pytest.raises(gl.UsageError, match="inside the store"):
        built.pack(["hill-fire-p3"], tmp_path / "store" / "pack.html")


def test_the_command_keeps_positions_and_originals_on_request(located, tmp_path):
    out = tmp_path / "pack.zip"
    arguments = ["pack", str(tmp_path / "store"), "home", "--out", str(out), "--json"]
    result = CliRunner().invoke(app, [*arguments, "--exact-positions", "--originals"])
    assert json.loads(result.stdout)["items"] == 1
    with zipfile.ZipFile(out) as archive:
        assert archive.read(archive.namelist()[-1]) == located.read_bytes()
        assert b"20.12345" in archive.read("evidence.csv")


def test_hits_bring_their_basis_and_a_bundle_its_members(built, tmp_path):
    hits = built.search(id="river-flood-s1", route="a3", k=1).results[0].hits
    assert built.pack(hits, tmp_path / "pack.html").items == len(hits[0].members)
    assert "filed under river-flood" in (tmp_path / "pack.html").read_text("utf-8")
    with pytest.raises(gl.UsageError, match="Nothing could be packed"):
        built.pack(["gone"], tmp_path / "empty.zip")
    assert not (tmp_path / "empty.zip").exists()
