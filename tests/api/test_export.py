import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import groundlink as gl
from groundlink.api.files import plain, write_table
from groundlink.media.probe import probe
from tests.collection import write_manifest
from tests.samples import write_geotiff
from tests.toy import ENCODERS


@pytest.fixture(scope="module")
def store(built_path):
    return gl.open(built_path)


def test_csv_keeps_text_and_runs_none_of_it(tmp_path):
    formulas, harmless = ["=1+1", " @SUM(A1)", "-2+3", "+x", "\tx"], ['a "b",\n=c', "水", "1-2"]
    write_table(pa.table({"text": formulas + harmless}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        assert [row["text"] for row in csv.DictReader(file)] == [
            f"'{f}" for f in formulas
        ] + harmless


def test_a_failed_export_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(writer, table):
        raise OSError(28, "No space left on device")

    (out := tmp_path / "t.parquet").write_bytes(b"old")
    monkeypatch.setattr(pq.ParquetWriter, "write_table", fill_the_disk)
    with pytest.raises(gl.UsageError, match="No space"):
        write_table(pa.table({"a": [1]}), out)
    assert [(path, path.read_bytes()) for path in tmp_path.iterdir()] == [(out, b"old")]


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_maps(tmp_path, suffix):
    import pyogrio
    import shapely

    rows = [
        {"id": "a", "text": "here", "lon": 20.5, "lat": 45.25, "fid": "x", "geom": "y"},
        {"id": "b", "text": "nowhere"},
        {"id": "c", "path": write_geotiff(tmp_path / "scene.tif")},
    ]
    store = gl.open(tmp_path / "store")
    store.ingest(write_manifest(tmp_path / "m.csv", rows))
    store.bundle()
    for view in ("assets", "bundles"):
        store.export(view, out := tmp_path / f"{view}.{suffix}")
        meta, layer = pyogrio.read_arrow(out)
        shapes = shapely.from_wkb(layer.sort_by("id")[meta["geometry_name"] or "wkb_geometry"])
        assert meta["crs"] == "EPSG:4326"
        assert (shapes[0].wkt, shapes[1], shapes[2].area > 0) == ("POINT (20.5 45.25)", None, True)
    assert store.export("assets", out, where="false").rows == 0


def test_hits_clips_and_the_data_sheet(store, tmp_path):
    found = store.search(id="hill-fire-s0", route="a2", k=3)
    printed = plain(found)
    printed["results"][0]["hits"][2]["asset"] = "since withdrawn"
    (tmp_path / "found.json").write_text(json.dumps(printed))
    assert store.export("hits", tmp_path / "a.csv", hits=tmp_path / "found.json").rows == 2
    assert store.export("hits", tmp_path / "a.geojson", hits=found).rows == 3
    store.export("hits", tmp_path / "a.parquet", hits=found)
    best = pq.read_table(tmp_path / "a.parquet").to_pylist()[0]
    assert (best["query"], best["rank"], best["licence"]) == ("hill-fire-s0", 1, "CC0-1.0")

    store.export("clip", tmp_path / "clip.mp4", id=best["id"])
    assert probe(tmp_path / "clip.mp4").duration == pytest.approx(6, abs=0.3)
    store.export("datasheet", tmp_path / "sheet.md")
    assert "| generated | CC0-1.0 | 72 |" in (tmp_path / "sheet.md").read_text()
    for what, out in (("hits", "h.csv"), ("clip", "c.mp4"), ("assets", "a.doc"), ("tables", ".")):
        with pytest.raises(gl.UsageError):
            store.export(what, tmp_path / out)


def test_a_moved_store_opens_in_other_libraries_without_its_history(built, tmp_path):
    import duckdb
    import lancedb
    import polars

    for text in ("first", "second"):
        built.ingest(write_manifest(tmp_path / "m.csv", [{"id": "post", "text": text}]))
    store = gl.open(shutil.move(tmp_path / "store", tmp_path / "moved é"))
    assets = store.sql("from assets")
    assert len(assets.to_pandas()) == len(polars.from_arrow(assets)) == 73
    assert duckdb.sql("select text from assets where id = 'post'").fetchall() == [("second",)]
    store.export("tables", tmp_path / "tables")
    assert lancedb.connect(tmp_path / "tables").open_table("assets").count_rows() == 73
    photos = lancedb.connect("memory://").create_table("photos", store.features("photo"))
    first = store.features("photo").to_pylist()[0]
    assert photos.search(first["vector"]).limit(1).to_list()[0]["id"] == first["id"]
    assert store.audit().ok
    assert store.search(id="hill-fire-s0").results[0].hits


def test_the_dataset_masks_what_is_absent(store):
    from torch.utils.data import DataLoader

    dataset = store.dataset("train", setting="siavt", encoders=ENCODERS)
    bundles = store.sql("from bundles where split = 'train' order by id")
    (batch,), (stacked,) = dataset.loader(1000), DataLoader(dataset, 1000)
    assert batch["id"] == stacked["id"] == bundles["id"].to_pylist()
    assert batch["features"]["photo"].equal(stacked["features"]["photo"])
    assert batch["mask"]["text"].tolist() == bundles["has_text"].to_pylist()
    assert [dataset.classes["type"][n] for n in batch["type"]] == bundles["type"].to_pylist()
    assert (batch["severity"] >= 0).tolist() == bundles["severity_eligible"].to_pylist()


def test_imported_vectors_train_and_search(built, tmp_path):
    random = np.random.default_rng(0)
    for modality in ("photo", "satellite"):
        rows = built.sql(f"select id, event from assets where kind = '{modality}'").to_pylist()
        events = sorted({row["event"] for row in rows})
        for row in rows:
            row["vector"] = list(5 * np.eye(8)[events.index(row["event"])] + random.random(8))
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "v.parquet")
        report = built.import_vectors(tmp_path / "v.parquet", name="mine", modality=modality)
        assert (report.added, report.failed) == (len(rows), [])
    assert built.features("photo", encoder="mine")["vector"].type.list_size == 8
    encoders = ENCODERS | {"photo": "mine", "satellite": "mine"}
    run = built.train("link", encoders=encoders).run
    (result,) = built.search(id="hill-fire-s2", run=run, k=5).results
    assert {hit.event for hit in result.hits} == {"hill-fire"}

    id_, vector = rows[0]["id"], rows[0]["vector"]
    bad = [(id_, vector[::-1]), (id_, [np.nan] * 8), (id_, [1.0]), (id_, None), ("nobody", vector)]
    bad.append((id_, [None, *vector[1:]]))
    table = pa.Table.from_pylist([{"id": i, "vector": v} for i, v in [(id_, vector), *bad]])
    again = built.import_vectors(table, name="mine", modality="satellite")
    assert (again.added, again.unchanged, len(again.failed)) == (0, 1, 6)
    with pytest.raises(gl.UsageError, match="cannot name"):
        built.import_vectors(table, name="clip-b32", modality="photo")


def test_imported_bundles(built, tmp_path):
    rows = [
        {"id": "mine", "photo": "hill-fire-p0", "scene": "hill-fire-s3", "clip": "hill-fire-v0"},
        {"id": "leaky", "photo": "hill-fire-p3", "scene": "hill-fire-s2"},
        {"id": "unknown", "photo": "hill-fire-s0"},
    ]
    report = built.import_bundles(write_manifest(tmp_path / "b.csv", rows))
    assert (report.added, len(report.failed)) == (1, 2)
    assert "within one event and split" in report.failed[0].reason
    built.bundle()
    found = built.sql(
        "select id, scene, has_video, origin from bundles where photo = 'hill-fire-p0'"
    )
    assert [list(row.values()) for row in found.to_pylist()] == [
        ["mine", "hill-fire-s3", True, "imported"]
    ]
    assert built.import_bundles(tmp_path / "b.csv").unchanged == 1
    assert built.trace("mine").kind == "bundle"
