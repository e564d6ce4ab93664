import io

import numpy as np
import pytest
from PIL import Image

import groundlink as gl
from groundlink.api.workbench import Workbench
from groundlink.imagery import stored_pairs
from groundlink.imagery.stored_maps import legend_of, save_map
from groundlink.imagery.stored_pairs import stored_pair
from tests.collection import write_manifest
from tests.map_samples import file_pair, store_map, write_pair
from tests.samples import picture, write_geotiff, write_photo
from tests.store.forensics import traces


@pytest.fixture
def store(tmp_path):
    return gl.open(tmp_path / "store")


def column(store, sql, **options):
    return store.sql(sql, **options)[0].to_pylist()


def tile(store, id, layer, *position):
    return np.array(
        Image.open(io.BytesIO(Workbench(store).map_tile(id, layer, *position))).convert("RGBA")
    )


def test_a_rerun_replaces_its_map_and_another_run_adds_one(store, tmp_path):
    first, scene = store_map(store, tmp_path)
    then = store.newest_snapshot()
    assert store_map(store, tmp_path, [(10, 10, 20, 20, 1)]) == (first, scene)
    assert column(store, "select class from buildings") == ["no-damage"]
    assert len(store.sql("from buildings", snapshot=then)) == 4
    second, _ = store_map(store, tmp_path, [], run="damage-2")
    assert store.sql("select id, latest, event from maps order by created_at").to_pylist() == [
        {"id": first, "latest": False, "event": "flood"},
        {"id": second, "latest": True, "event": "flood"},
    ]
    assert store.map(scene)["id"] == second
    assert column(store, "from model_severity") == []


def test_each_window_gets_a_severity_that_is_no_label(store, tmp_path):
    def row(left, grades):
        return [(left + 20 * i, 5, left + 20 * i + 9, 14, g) for i, g in enumerate(grades)]

    boxes = row(0, [1, 1, 1, 4]) + row(1030, [1, 1, 1, 2, 1, 1, 3, 4]) + row(2050, [1, 2, 2, 2, 4])
    _, scene = store_map(store, tmp_path, boxes, size=(3000, 40))
    found = store.sql("select asset, severity from model_severity").to_pydict()
    assert dict(zip(*found.values(), strict=True)) == {
        f"{scene}#x0_y0": "2",
        f"{scene}#x1024_y0": "1",
        f"{scene}#x2048_y0": "0",
    }
    assert column(store, "from labels") == column(store, "from usable_labels") == []
    assert store.map(f"{scene}#x1024_y0")["asset"] == scene


def test_a_map_lapses_with_its_images(store, tmp_path):
    _, scene = store_map(store, tmp_path)
    assert file_pair(store._store(), *write_pair(tmp_path, seed=5)).id == scene
    assert column(store, "from maps") == column(store, "from buildings") == []


def test_filing_pairs(store, tmp_path, monkeypatch):
    inner = store._store(create=True)
    pre, post = write_pair(tmp_path)
    pair = file_pair(inner, pre, post)
    assert file_pair(inner, *write_pair(tmp_path, "copy"), "flood").id == pair.id
    assert column(store, "select event from assets") == ["flood"]
    with pytest.raises(gl.UsageError, match="under the event 'flood'"):
        file_pair(inner, pre, post, "fire")
    assert column(store, "select event from events") == ["flood"]

    monkeypatch.setattr(stored_pairs, "LARGEST_COPY_BYTES", 1000)
    other = file_pair(inner, write_geotiff(tmp_path / "older.tif", 9, (100, 100)), post)
    assert stored_pair(inner.snapshot(), pair.id) == pair  # The first pairing is left alone.
    assert other.files(inner.snapshot())[0] == tmp_path / "older.tif"


def test_withdrawal_and_purge_reach_maps(store, tmp_path):
    id, scene = store_map(store, tmp_path)
    kept, _ = store_map(store, tmp_path, [(1, 1, 5, 5, 2)], name="other", seed=1)
    raster = tmp_path / "kept.tif"
    raster.write_bytes(store.map_file(id).read_bytes())
    outline = column(store, f"select footprint from buildings where map = '{id}'")[0]
    pair = stored_pair(store._snapshot(), scene)
    Workbench(store).map_tile(id, "map", 0, 0, 0)

    store.withdraw(scene)
    assert column(store, "select id from maps") == column(store, "select map from buildings")
    assert column(store, "select id from maps") == [kept]
    with pytest.raises(gl.UsageError, match="no map"):
        Workbench(store).map_tile(id, "map", 0, 0, 0)
    with pytest.raises(gl.EvidenceError, match="withdrawn meanwhile"):
        save_map(store._store(), "change", raster, pair, "ratio")
    with pytest.raises(gl.EvidenceError, match="withdrawn"):
        file_pair(store._store(), *write_pair(tmp_path, "again"))
    store.reinstate(scene)
    assert store.map(id)["buildings"] == 4
    assert traces(tmp_path / "store", [outline], [raster])
    store.withdraw(scene, purge=True)
    assert traces(tmp_path / "store", [outline, id], [raster]) == []
    assert store.audit().ok


def test_audit_trace_and_clean_up(store, tmp_path):
    id, scene = store_map(store, tmp_path)
    pair = stored_pair(store._snapshot(), scene)
    change = save_map(store._store(), "change", tmp_path / "map.tif", pair, "ratio")
    store.compact()
    assert store.audit().ok
    assert store.trace(scene).maps["id"].to_pylist() == [id, change]
    assert store.trace(id).assets["id"].to_pylist() == [scene]
    assert store.trace(change).runs["method"].to_pylist() == ["ratio"]
    store.map_file(id).write_bytes(b"rot")
    assert [(f.kind, f.assets) for f in store.audit().findings] == [("changed_object", [scene])]


def test_evidence_of_the_event_comes_nearest_first(store, tmp_path):
    id, scene = store_map(store, tmp_path)
    places = {"far": (15.2, "flood"), "near": (15.01, "flood"), "elsewhere": (15.0, "fire")}
    rows = [
        {"id": name, "kind": "text", "text": name, "event": event, "lon": lon, "lat": 36.144}
        for name, (lon, event) in places.items()
    ]
    rows.append({"id": "a-photo", "path": write_photo(tmp_path / "p.jpg"), "event": "flood"})
    store.ingest(write_manifest(tmp_path / "ground.csv", rows))
    found = store.map_evidence(scene).evidence.to_pydict()
    assert found["id"] == ["near", "far", "a-photo"]
    assert found["distance_km"][::2] == [pytest.approx(0.85, abs=0.02), None]
    page = store.map_evidence(id, near=(15.3, 36.0), limit=1, offset=1)
    assert (page.evidence["id"].to_pylist(), page.total) == (["near"], 3)
    store.assign(None, scene)
    assert store.map_evidence(id).total == 0


def test_tiles_of_the_map_and_of_its_scene_line_up(store, tmp_path):
    id, _ = store_map(store, tmp_path, [(600, 20, 640, 60, 4)], size=(700, 100))
    whole, piece = tile(store, id, "map", 1, 0, 0), tile(store, id, "map", 0, 1, 0)
    assert whole[20, 310].tolist() == piece[40, 100].tolist() == [0xC8, 0x26, 0x2C, 255]
    assert np.count_nonzero(piece[..., 3]) == 4 * np.count_nonzero(whole[..., 3]) == 1600
    for layer, seed in (("pre", 0), ("post", 1)):
        shown = tile(store, id, layer, 0, 1, 0)
        assert (
            np.abs(shown[:100, :188, :3] - picture(seed, (700, 100))[:, 512:].astype(int)).mean()
            < 4
        )
        assert not shown[100:, :, 3].any()
    for position in ((0, 2, 0), (-1, 0, 0), (10**9, 0, 0)):
        with pytest.raises(gl.UsageError, match="has no tile"):
            Workbench(store).map_tile(id, "map", *position)


def test_a_change_map_of_a_scene_with_no_coordinates(store, tmp_path):
    pre, post = (write_photo(tmp_path / f"{seed}.png", seed, (80, 60)) for seed in (0, 1))
    changed = np.zeros((30, 40), np.uint8)
    changed[:10, :10] = 1
    Image.fromarray(changed).save(tmp_path / "change.tif")
    inner = store._store(create=True)
    pair, legend = file_pair(inner, pre, post), legend_of("change")
    id = save_map(inner, "change", tmp_path / "change.tif", pair, "x", legend=legend)
    assert np.count_nonzero(tile(store, id, "map", 0, 0, 0)[..., 3]) == 100
    assert np.count_nonzero(tile(store, id, "post", 0, 0, 0)[..., 3]) == 1200
    assert column(store, "select task from runs") == ["change"]
    (total,) = store.damage_summarise(id).rows.to_pylist()
    assert (total["changed_count"], total["area_m2"], total["per_km2"]) == (1, None, None)
    with pytest.raises(gl.UsageError, match="no coordinates"):
        store.damage_summarise(id, zones=tmp_path / "zones.gpkg")


def test_a_summary_repeats_its_maps_cautions(store, tmp_path):
    id, _ = store_map(store, tmp_path, cautions=["It is radar."])
    for ids in (), (id,):
        assert store.damage_summarise(*ids).cautions == [f"{id}: It is radar."]
