"""Change maps of files and stored pairs, and BRIGHT's protocol."""

import json

import numpy as np
import pytest
import rasterio
from PIL import Image
from typer.testing import CliRunner

import groundlink
from groundlink.app.cli import app
from groundlink.imagery.change import detection, scenes
from tests.damage_collection import write_damage_collection
from tests.imagery.fields import f1, flooded_fields
from tests.imagery.scene_helpers import HALF_METRE, UTM, read_map, write_scene


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in ("pre", "post", "truth")]
    for path, image in zip(paths, flooded_fields(), strict=True):
        Image.fromarray(image).save(path)
    return paths


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("change")
    store = groundlink.open(folder / "store")
    store.ingest(write_damage_collection(folder / "xbd", train=2))
    return store


def test_the_command_writes_the_map_that_it_scores(files, tmp_path):
    pre, post, truth = map(str, files)
    out, levels = str(tmp_path / "map.png"), str(tmp_path / "levels.png")
    options = ["--out", out, "--truth", truth, "--difference", levels, "--json"]
    result = json.loads(CliRunner().invoke(app, ["change", pre, post, *options]).stdout)
    changed, flood = np.array(Image.open(out)) > 0, np.array(Image.open(truth))
    assert result["out"] == out
    assert result["changed_share"] == pytest.approx(changed.mean())
    assert result["scores"]["f1"] == pytest.approx(f1(changed, flood))
    assert result["scores"]["f1"] > 0.85
    shades = np.array(Image.open(levels))
    assert shades[flood].mean() > 2 * shades[~flood].mean()


def test_a_geotiff_keeps_its_place_and_its_nodata(tmp_path):
    optical, radar, flood = flooded_fields()
    radar[90:110, 90:110] = 0
    pre = write_scene(tmp_path / "pre.tif", optical)
    post = write_scene(tmp_path / "post.tif", radar, nodata=0)
    result = groundlink.change(pre, post, tmp_path / "map.tif")
    with rasterio.open(result.out) as written:
        assert (written.crs, written.transform) == (UTM, HALF_METRE)
        classes = written.read(1, masked=True)
    assert (classes.mask == (radar[..., 0] == 0)).all()
    assert f1(classes.filled(0) == 1, flood) > 0.85
    assert result.valid_share == pytest.approx(1 - 400 / 128**2)


def test_a_large_scene_is_mapped_in_pieces_by_one_model(tmp_path, monkeypatch):
    limits = {"_WHOLE_PIXELS": 5000, "_PIECE_SIDE": 50, "_READ_SIDE": 70, "_SAMPLE_SIDE": 32}
    for name, value in (limits | {"_MARGIN": 12}).items():
        monkeypatch.setattr(scenes, name, value)
    monkeypatch.setattr(detection, "_DEFAULT_PIXELS", 130**2)
    optical, radar, flood = flooded_fields(side=301)
    pre, post = write_scene(tmp_path / "a.tif", optical), write_scene(tmp_path / "b.tif", radar)
    classes = read_map(groundlink.change(pre, post, tmp_path / "map.tif").out)
    assert classes.max() == 1
    assert f1(classes == 1, flood) > 0.85


def test_registering_first_undoes_a_shift(tmp_path):
    optical, radar, flood = flooded_fields(side=280, share=0.04, fields=500)
    pre, post = tmp_path / "pre.png", tmp_path / "post.png"
    Image.fromarray(optical[14:270, 20:276]).save(pre)
    Image.fromarray(radar[:256, :256]).save(post)
    out = groundlink.change(pre, post, tmp_path / "map.tif", register=True).out
    assert f1(read_map(out) == 1, flood[:256, :256]) > 0.85


def test_bad_requests_write_nothing(files, tmp_path):
    pre, post, _ = files
    out, tiny, black = (tmp_path / name for name in ("map.png", "tiny.png", "black.png"))
    Image.new("L", (20, 10), 255).save(tiny)
    Image.new("L", (128, 128)).save(black)
    Image.new("L", (128, 128), 255).save(cloud := tmp_path / "cloud.png")
    for arguments, options, message in [
        ((pre, post, pre), {}, "replace an input"),
        ((pre, post, tmp_path / "map.jpg"), {}, "must end in"),
        ((pre, post, out, "cva"), {}, "no change method"),
        ((pre, post, out), {"difference": out}, "both outputs"),
        ((pre, post, out), {"truth": tiny}, "same ground"),
        ((tiny, tiny, out), {}, "too small"),
        ((black, post, out), {}, "no ground with data"),
        ((pre, cloud, out), {}, "cloud.png.*one colour"),
    ]:
        with pytest.raises(groundlink.GroundlinkError, match=message):
            groundlink.change(*arguments, **options)
    assert not out.exists()


def test_a_stored_pair_gets_a_run_and_a_map(store, tmp_path):
    result = store.change("hill-fire_00000000", tmp_path / "map.png")
    rows = store.sql(
        "select m.id, m.kind, m.asset, r.method from maps m join runs r on r.id = m.run"
    ).to_pylist()
    assert rows == [
        {"id": result.map, "kind": "change", "asset": "hill-fire_00000000", "method": "two-way"}
    ]
    assert Image.open(result.out).size == (64, 64)


def test_the_protocol_tunes_on_validation_and_scores_the_rest(store):
    result = store.damage_evaluate_change(["two-way"])
    ours, guess = result.rows
    assert (result.validation_tiles, result.scored_tiles, result.positive) == (1, 8, "destroyed")
    share = result.positive_share
    assert guess["f1"] == pytest.approx(share / (share + 0.5))
    assert guess["kappa"] == pytest.approx(0)
    assert ours["f1"] > guess["f1"]
    fewer = store.damage_evaluate_change(["two-way"], limit=2)
    assert (fewer.scored_tiles, fewer.rows[0]["rule"]) == (2, ours["rule"])
