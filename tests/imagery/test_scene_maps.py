import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine
from scipy import ndimage

from groundlink.core.damage_classes import damage_taxonomy
from groundlink.core.errors import EvidenceError, ModelError, UsageError
from groundlink.imagery.model import DamageModel
from groundlink.imagery.scenes import windows
from groundlink.imagery.scenes.buildings import SMALLEST_PIXELS, Tracer
from groundlink.imagery.scenes.mapping import map_scene
from groundlink.media.ground import reproject
from groundlink.media.parts import Box
from tests.imagery.scene_helpers import (
    CLASSES,
    COLOURS,
    HALF_METRE,
    UTM,
    ByColour,
    model_of,
    read_map,
    town,
    write_scene,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_SIDE", 128)
    monkeypatch.setattr(windows, "OVERLAP", 32)


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "scene.tif", COLOURS[town()])


def size_of(made):
    return read_map(made.out).shape[::-1]


def map_of(scene, pre=None, model=None, **options):
    out = scene.with_name("map.tif")
    return map_scene([model or model_of()], pre or scene, scene, out, **options)


def areas(made):
    return {row["class_id"]: row["area_m2"] for row in made.buildings.to_pylist()}


def write_footprints(path, boxes, crs="EPSG:3857", **columns):
    shapes = np.array([shapely.box(*(HALF_METRE @ b[:2]), *(HALF_METRE @ b[2:])) for b in boxes])
    table = pa.table(columns | {"wkb": shapely.to_wkb(reproject(shapes, UTM, crs))})
    pyogrio.write_arrow(table, path, geometry_name="wkb", geometry_type="Polygon", crs=crs)
    return path


@pytest.mark.parametrize("runtime", ["pytorch", "onnxruntime"])
def test_a_map_is_a_cog_in_place_with_its_models_card(scene, monkeypatch, runtime):
    if runtime == "pytorch":
        monkeypatch.setattr(DamageModel, "graph", lambda self: None)
    made = map_of(scene, device="cpu")
    assert made.runtime.startswith(runtime) and made.cautions == ()
    with rasterio.open(made.out) as file:
        assert np.array_equal(file.read(1), town())
        assert (file.crs, file.transform, file.nodata) == (UTM, HALF_METRE, 255)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert file.colormap(1)[4][:3] == damage_taxonomy("xbd").colours[4]
        tags = file.tags()
    layer = pyogrio.read_info(made.buildings_file)
    assert (layer["crs"], layer["features"]) == (UTM, 3)
    for metadata in tags, layer["layer_metadata"]:
        assert json.loads(metadata["trained_on"]) == ["a-flood"]
        assert json.loads(metadata["models"])[0]["scores"] == {"f1_overall": 0.5}
    assert {path.name for path in scene.parent.iterdir()} == {"scene.tif", "map.tif", "map.gpkg"}


def test_buildings_that_cross_windows_are_whole_and_voted_on_as_one(tmp_path):
    image = COLOURS[town()]
    image[100:190, 270:280] = COLOURS[2]
    made = map_of(write_scene(tmp_path / "scene.tif", image), vote=True)
    assert np.array_equal(read_map(made.out), town())
    assert len(made.buildings) == 3
    assert areas(made) == pytest.approx({4: 225, 1: 825, 3: 50}, rel=2e-3)
    rows = {row["class"]: row for row in made.buildings.to_pylist()}
    assert rows[CLASSES[1]]["confidence"] == pytest.approx(2400 / 3300, abs=0.01)
    outline = shapely.from_wkb(rows[CLASSES[4]]["geometry"])
    assert outline.equals(shapely.box(500_025, 6_649_960, 500_040, 6_649_975))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 999), st.integers(3, 24), st.integers(3, 24))
def test_tracing_by_blocks_finds_the_buildings_of_the_whole(seed, across, down):
    classes = (np.random.default_rng(seed).random((24, 24)) < 0.55).astype(np.uint8)
    tracer = Tracer(24)
    for y in range(0, 24, down):
        for x in range(0, 24, across):
            block = classes[y : y + down, x : x + across]
            tracer.add(Box(x, y, *block.shape[::-1]), block, np.float32([1 - block, block]), None)
    labels, _ = ndimage.label(classes)
    sizes = np.bincount(labels.ravel())[1:]
    outlines = shapely.from_wkb(tracer.finish().outlines)
    assert sorted(shapely.area(outlines)) == sorted(sizes[sizes >= SMALLEST_PIXELS])
    assert shapely.is_valid(outlines).all()


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(9e-6, 0, 10, 0, -4.5e-6, 60)),
        ("EPSG:4326", Affine(4.5e-6, 0, 179.9997, 0, -4.5e-6, -17)),
        ("EPSG:3857", Affine(1, 0, 1e6, 0, -1, 8.4e6)),
        ("EPSG:2263", Affine(1.6, 0, 1e6, 0, -1.6, 2e5)),
    ],
    ids=["degrees", "date line", "web mercator", "feet"],
)
def test_areas_are_true_square_metres(tmp_path, crs, transform):
    made = map_of(write_scene(tmp_path / "scene.tif", COLOURS[town()], crs, transform))
    corners = transform @ (np.array([50, 80, 80, 50]), np.array([50, 50, 80, 80]))
    lon, lat = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*corners)
    area, _ = pyproj.Geod(ellps="WGS84").polygon_area_perimeter(lon, lat)
    row = next(row for row in made.buildings.to_pylist() if row["class_id"] == 4)
    assert row["area_m2"] == pytest.approx(abs(area), rel=1e-3)
    assert -180 <= row["lon"] <= 180 and abs((row["lon"] - lon[0] + 180) % 360 - 180) < 3e-4
    assert min(lat) < row["lat"] < max(lat)


@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize(("fill", "nodata"), [(255, 255), (0, None)], ids=["declared", "black"])
def test_nodata_in_either_image_is_never_scored(tmp_path, scene, fill, nodata, vote):
    image = COLOURS[town()]
    image[:140, :140] = fill
    made = map_of(scene, write_scene(tmp_path / "pre.tif", image, nodata=nodata), vote=vote)
    expected = town()
    expected[:140, :140] = fill
    with rasterio.open(made.out) as file:
        assert np.array_equal(file.read_masks(1) == 0, image[..., 0] == fill)
    assert np.array_equal(read_map(made.out), expected) and set(areas(made)) == {1, 3}


def test_a_plain_image_with_no_buildings_or_some_is_mapped_in_pixels(tmp_path):
    for truth, count in (town() * 0, 0), (town(), 3):
        Image.fromarray(COLOURS[truth]).save(tmp_path / "scene.png")
        made = map_of(tmp_path / "scene.png", vote=True)
        assert np.array_equal(read_map(made.out), truth)
        assert pyogrio.read_info(made.buildings_file)["features"] == count
        assert made.buildings["area_m2"].null_count == count


@pytest.mark.parametrize("name", ["own.gpkg", "own.shp", "own.geojson"])
def test_footprints_keep_their_attributes_and_each_get_a_class(tmp_path, name):
    image = COLOURS[town()]
    image[:40, :40] = 0
    boxes = {
        "ruin": (50, 50, 80, 80),
        "overlapping": (65, 50, 95, 80),
        "tiny": (205.1, 12.1, 205.3, 12.3),
        "across blocks": (110, 180, 280, 190),
        "unseen": (5, 5, 30, 30),
        "mostly outside": (295, 0, 400, 30),
        "elsewhere": (900, 900, 950, 950),
    }
    crs = "EPSG:4326" if name.endswith("json") else "EPSG:3857"
    own = write_footprints(tmp_path / name, boxes.values(), crs, name=list(boxes), Class=["x"] * 7)
    made = map_of(write_scene(tmp_path / "scene.tif", image), footprints=own, vote=True)
    written = pyogrio.read_arrow(made.buildings_file)[1].to_pylist()
    rows = {row["name"]: row for row in written}
    assert [rows[name]["class_id"] for name in list(boxes)[:6]] == [4, 4, 3, 1, None, None]
    assert len(rows) == 6 and rows["ruin"]["source_Class"] == "x"
    assert rows["overlapping"]["detected"] == pytest.approx(0.5)
    assert rows["ruin"]["area_m2"] == pytest.approx(225, rel=2e-3)
    painted = read_map(made.out)
    assert (painted[50:80, 50:95] == 4).all() and not painted[100:170].any()
    assert (painted[:30, 295:] == 255).all()


def test_unusable_footprints_are_refused(tmp_path, scene):
    far = write_footprints(tmp_path / "far.gpkg", [(900, 900, 950, 950)])
    unplaced = write_footprints(tmp_path / "unplaced.shp", [(50, 50, 80, 80)])
    unplaced.with_suffix(".prj").unlink()
    (tmp_path / "notes.txt").write_text("no shapes here")
    for name, cause in [
        (far.name, "none of its polygons"),
        (unplaced.name, "no coordinate system"),
        ("notes.txt", "notes.txt"),
        ("absent.gpkg", "does not exist"),
    ]:
        with pytest.raises(EvidenceError, match=cause):
            map_of(scene, footprints=tmp_path / name)


def test_a_drones_scene_is_read_at_the_usual_resolution_and_a_coarse_one_is_doubted(tmp_path):
    fine = COLOURS[town()].repeat(4, 0).repeat(4, 1)
    made = map_of(write_scene(tmp_path / "a.tif", fine, UTM, HALF_METRE @ Affine.scale(0.25)))
    with rasterio.open(made.out) as file:
        assert file.transform == HALF_METRE and np.array_equal(file.read(1), town())
    coarse = write_scene(tmp_path / "b.tif", COLOURS[town()], UTM, HALF_METRE @ Affine.scale(20))
    made = map_of(coarse, pixel_metres=20)
    assert size_of(made) == (150, 100) and "10.0 m wide" in made.cautions[0]
    for metres in 0, float("nan"), 1e-9, 1e9:
        with pytest.raises(EvidenceError, match="does not suit"):
            map_of(coarse, pixel_metres=metres)


def test_a_model_is_given_its_own_resolution_and_doubted_on_another_sensor(tmp_path, scene):
    def knowing(**facts):
        return DamageModel(ByColour(), replace(model_of().card, **facts))

    fine = write_scene(tmp_path / "a.tif", COLOURS[town()], UTM, HALF_METRE @ Affine.scale(0.1))
    assert size_of(map_of(fine, model=knowing(pixel_metres=(0.05, 0.05)))) == (300, 200)
    assert size_of(map_of(scene, model=knowing(pixel_metres=(2, 2)))) == (75, 50)
    assert "none over 0.1 m" in map_of(scene, model=knowing(pixel_metres=(0.1, 0.1))).cautions[0]
    assert "is optical imagery" in map_of(scene, model=knowing(sensors=("sar",))).cautions[0]
    assert map_of(scene, model=knowing(sensors=("optical", "sar"))).cautions == ()
    ensemble = [model_of(), knowing(sensors=("sar",))]
    assert map_scene(ensemble, scene, scene, tmp_path / "both.tif").cautions


def test_a_model_reads_the_images_that_it_was_trained_on(tmp_path, scene):
    empty, out = write_scene(tmp_path / "empty.tif", COLOURS[town() * 0]), tmp_path / "map.tif"
    assert len(map_of(empty, scene, model_of(inputs="pre")).buildings) == 3
    assert map_scene([model_of(inputs="post")], None, scene, out).cautions == ()
    with pytest.raises(UsageError, match="comparing two images"):
        map_scene([model_of()], None, scene, out)
    with pytest.raises(UsageError, match="reads the pre image"):
        map_scene([model_of(inputs="pre")], None, scene, out)


def test_registering_corrects_wrong_coordinates_or_refuses(tmp_path):
    truth = ndimage.gaussian_filter(np.random.default_rng(0).random((5, 260, 260)), (0, 3, 3))
    truth = truth.argmax(0)
    post = write_scene(tmp_path / "post.tif", COLOURS[truth[20:260, 20:260]])
    pre = write_scene(tmp_path / "pre.tif", COLOURS[truth[15:255, 10:250]])
    found = read_map(map_of(post, pre, model_of(inputs="pre"), register=True).out)
    assert np.mean(found[:230, :225] == truth[20:250, 20:245]) > 0.95
    blank = write_scene(tmp_path / "blank.tif", COLOURS[truth * 0])
    with pytest.raises(EvidenceError, match="no reliable match"):
        map_of(post, blank, register=True)


def test_no_file_of_the_users_is_replaced(tmp_path, scene):
    (tmp_path / "link.tif").symlink_to(scene)
    own = write_footprints(tmp_path / "own.gpkg", [(50, 50, 80, 80)])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, footprints, cause in [
        ("scene.tif", None, "replace an input"),
        ("link.tif", None, "replace an input"),
        ("own.tif", own, "replace an input"),
        ("own.tif", None, "holds other data"),
        ("map.gpkg", None, "ends in .tif"),
        ("scene.tif/map.tif", None, "can be written"),
    ]:
        with pytest.raises(UsageError, match=cause):
            map_scene([model_of()], scene, scene, tmp_path / name, footprints)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_run_leaves_the_earlier_map(tmp_path, scene):
    class Diverged(ByColour):
        def forward(self, before, after):
            return super().forward(before, after * np.nan)

    black = write_scene(tmp_path / "black.tif", COLOURS[town()] * 0)
    map_of(scene)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(EvidenceError, match="no ground that both images show"):
        map_of(scene, black)
    with pytest.raises(ModelError, match="not numbers"):
        map_of(scene, model=model_of(Diverged()))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_new_map_is_not_shown_through_what_a_gis_left_beside_the_last(tmp_path, scene):
    out = map_of(scene).out
    place = "<PAMDataset><GeoTransform>9, 1, 0, 9, 0, -1</GeoTransform></PAMDataset>"
    out.with_name(f"{out.name}.aux.xml").write_text(place)
    with rasterio.open(out) as file:
        assert file.transform != HALF_METRE
    with rasterio.open(map_of(scene).out) as file:
        assert file.transform == HALF_METRE
