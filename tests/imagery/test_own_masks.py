import csv

import numpy as np
import pyarrow as pa
import pyogrio
import pyproj
import pytest
import shapely
from PIL import Image
from rasterio.control import GroundControlPoint

import groundlink as gl
from groundlink.imagery.datasets import read_tiles
from groundlink.imagery.examples import list_examples, with_overlap
from groundlink.media.masks import IGNORE
from groundlink.store.store import Store
from tests.damage_collection import GRADES, draw_pair
from tests.samples import UTM_ORIGIN, write_geotiff

BEFORE, AFTER, MASK, BUILDINGS = draw_pair()
EAST, NORTH = UTM_ORIGIN


def on_ground(shape):
    return shapely.transform(shape, lambda xy: xy * (1, -1) + UTM_ORIGIN)


OUTLINES = [on_ground(shapely.box(*building[:4])) for building in BUILDINGS]
WORDS = [GRADES[building[4] - 1].replace("-", " ").title() for building in BUILDINGS]


def write_layer(path, shapes, crs="EPSG:32633", **fields):
    move = pyproj.Transformer.from_crs("EPSG:32633", crs, always_xy=True).transform
    shapes = shapely.transform(shapes, move, interleaved=False)
    table = pa.table(fields | {"geometry": shapely.to_wkb(shapes)})
    kind = shapes[0].geom_type
    pyogrio.write_arrow(table, path, geometry_name="geometry", geometry_type=kind, crs=crs)


@pytest.fixture
def ingest(tmp_path):
    write_geotiff(tmp_path / "pre.tif", pixels=BEFORE)
    write_geotiff(tmp_path / "post.tif", pixels=AFTER)

    def ingest(*others, mapping=None, **columns):
        row = {"id": "town", "path": "post.tif", "pre_path": "pre.tif", "split": "train"}
        row |= {"mask_taxonomy": "xbd"} | columns
        with (tmp_path / "scenes.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, row)
            writer.writeheader()
            writer.writerows([row, *others])
        return gl.open(tmp_path / "store").ingest(tmp_path / "scenes.csv", mapping=mapping)

    return ingest


@pytest.fixture
def tiles(tmp_path):
    return lambda **how: read_tiles(Store(tmp_path / "store").snapshot(), "train", **how)


@pytest.mark.parametrize(
    ("name", "crs"), [("a.geojson", "EPSG:4326"), ("a.gpkg", "EPSG:3857"), ("a.shp", "EPSG:32633")]
)
def test_polygons_give_the_mask_and_outlive_their_files(tmp_path, ingest, tiles, name, crs):
    write_layer(tmp_path / name, OUTLINES, crs, Damage=WORDS)
    assert not ingest(mask_path=name).failed
    assert ingest(mask_path=name).unchanged == 1
    for file in tmp_path.glob("a.*"):
        file.unlink()
    (tile,) = tiles()
    assert (tile.mask == MASK).all()
    assert (tile.before == BEFORE).all()
    assert (tile.after == AFTER).all()


def test_an_edited_attribute_updates_the_mask(tmp_path, ingest, tiles):
    write_layer(tmp_path / "a.shp", OUTLINES, grade=[1, 1, 1, 1])
    ingest(mask_path="a.shp", mask_field="grade")
    write_layer(tmp_path / "b.shp", OUTLINES, grade=[4, 4, 4, None])
    (tmp_path / "b.dbf").replace(tmp_path / "a.dbf")
    assert ingest(mask_path="a.shp", mask_field="grade").updated == 1
    assert np.unique(tiles()[0].mask).tolist() == [0, 4, IGNORE]


def test_points_are_joined_to_footprints(tmp_path, ingest, tiles):
    boxes = [(2, 2, 10, 10), (20, 2, 28, 10), (40, 2, 48, 10), (2, 20, 10, 28)]
    write_layer(tmp_path / "houses.gpkg", [on_ground(shapely.box(*box)) for box in boxes])
    points = {
        (4, 4): "Destroyed",
        (6, 6): "Moderate Damage",
        (30, 6): "Severe Damage",
        (44, 6): "Possible Damage",
        (50, 50): "Destroyed",
    }
    shapes = [on_ground(shapely.Point(xy)) for xy in points]
    write_layer(tmp_path / "points.geojson", shapes, "EPSG:4326", damage=list(points.values()))
    assert (
        "footprints_path"
        in ingest(mask_path="points.geojson", mask_taxonomy="bright").failed[0].reason
    )
    report = ingest(
        mask_path="points.geojson", footprints_path="houses.gpkg", mask_taxonomy="bright"
    )
    assert "1 points lie on no footprint" in report.skipped[0].reason
    mask = tiles()[0].mask
    assert mask[5, [5, 24, 44, 15]].tolist() == [3, 2, IGNORE, 0]
    assert (mask[24, 5], mask[50, 50]) == (1, IGNORE)


def test_a_mask_on_another_grid_is_aligned(tmp_path, ingest, tiles):
    finer = MASK[:, 16:].repeat(2, 0).repeat(2, 1)
    write_geotiff(tmp_path / "m.tif", pixels=finer, origin=(EAST + 16, NORTH), resolution=0.5)
    ingest(mask_path="m.tif")
    mask = tiles()[0].mask
    assert (mask[:, 16:] == MASK[:, 16:]).all()
    assert (mask[:, :16] == IGNORE).all()


def test_a_scene_with_control_points_keeps_its_own_pixels(tmp_path, ingest, tiles):
    points = [
        GroundControlPoint(y, x, EAST + x + (6 if x == y == 64 else 0), NORTH - y)
        for x in (0, 64)
        for y in (0, 64)
    ]
    write_geotiff(tmp_path / "post.tif", pixels=AFTER, gcps=points)
    Image.fromarray(MASK).save(tmp_path / "m.png")
    ingest(mask_path="m.png")
    (tile,) = tiles()
    known = tile.mask != IGNORE
    assert (tile.after == AFTER).all()
    assert known.mean() > 0.8
    assert (tile.mask[known] == MASK[known]).all()


def test_colours_are_read_through_a_mapping(tmp_path, ingest, tiles):
    Image.fromarray(np.uint8([[0, 0, 0], [255, 0, 0]])[np.sign(MASK)]).save(tmp_path / "m.png")
    assert "no known class" in ingest(mask_path="m.png").failed[0].reason
    (tmp_path / "map.csv").write_text("value,category\n#000000,background\n#ff0000,Destroyed\n")
    ingest(mask_path="m.png", mapping=tmp_path / "map.csv")
    assert (tiles()[0].mask == 4 * np.sign(MASK)).all()


@pytest.mark.parametrize("changed", [1, 255])
def test_change_masks_are_binary(tmp_path, ingest, tiles, changed):
    Image.fromarray(np.sign(MASK) * np.uint8(changed)).save(tmp_path / "m.png")
    ingest(mask_path="m.png", mask_taxonomy="change")
    assert (tiles()[0].mask == np.sign(MASK)).all()


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"mask_path": "a.gpkg", "mask_taxonomy": ""}, "needs a mask_taxonomy"),
        ({"mask_path": "a.gpkg", "mask_taxonomy": "wd-cd"}, "no class of wd-cd"),
        ({"mask_path": "a.gpkg", "mask_field": "grade"}, "Its fields are: damage"),
        ({"mask_path": "a.gpkg", "kind": "photo"}, "only a satellite scene"),
        ({"mask_path": "gone.gpkg"}, "does not exist"),
        ({"mask_path": "pointer.geojson"}, "no GeoJSON"),
        ({"mask_path": "cut.geojson"}, "damaged"),
        ({"mask_path": "narrow.png"}, "same ground"),
        ({"mask_path": "far.tif"}, "does not overlap"),
    ],
)
def test_unusable_labels_are_refused(tmp_path, ingest, columns, reason):
    write_layer(tmp_path / "a.gpkg", OUTLINES, damage=WORDS)
    (tmp_path / "pointer.geojson").write_text("<OGRVRTDataSource></OGRVRTDataSource>")
    (tmp_path / "cut.geojson").write_text('{"type": "FeatureCollection", "features": [{"ty')
    Image.fromarray(MASK[:, :20]).save(tmp_path / "narrow.png")
    write_geotiff(tmp_path / "far.tif", pixels=MASK, origin=(EAST + 5000, NORTH))
    assert reason in ingest(**columns).failed[0].reason


def test_inputs_choose_the_streams_and_nodata_is_ignored(tmp_path, ingest, tiles):
    power = np.full((64, 64), 10 ** (-12.5 / 10), np.float32)
    power[:8] = np.nan
    write_geotiff(tmp_path / "radar.tif", pixels=power, descriptions=["VV"])
    write_geotiff(tmp_path / "m.tif", pixels=MASK)
    optical = {"id": "optical", "path": "post.tif", "source_group": "town"}
    ingest(optical, path="radar.tif", mask_path="m.tif", source_group="town")
    radar = np.where(np.isnan(power), 0, 128)[..., None]
    streams = {
        "both": (BEFORE, radar),
        "pre": (BEFORE, BEFORE),
        "post": (radar, radar),
        "optical-sar": (AFTER, radar),
    }
    for inputs, (before, after) in streams.items():
        (tile,) = tiles(inputs=inputs)
        assert np.abs(tile.before.astype(int) - before).max() <= 1
        assert np.abs(tile.after.astype(int) - after).max() <= 1
        assert (tile.mask[:8] == IGNORE).all() == (inputs != "pre")


@pytest.mark.parametrize("labels", ["m.tif", "a.gpkg"])
def test_a_large_scene_overlaps_only_within_its_side(tmp_path, ingest, tiles, labels):
    before, after, mask, buildings = draw_pair(side=96)
    for name, pixels in {"pre": before, "post": after, "m": mask}.items():
        write_geotiff(tmp_path / f"{name}.tif", pixels=np.hstack([pixels] * 32))
    shapes = [
        on_ground(shapely.box(left + x, top, right + x, bottom))
        for x in range(0, 3072, 96)
        for left, top, right, bottom, _ in buildings
    ]
    write_layer(tmp_path / "a.gpkg", shapes, damage=[building[4] for building in buildings] * 32)
    ingest(mask_path=labels)
    assert (np.hstack([tile.mask for tile in tiles()]) == np.hstack([mask] * 32)).all()
    first, second, _ = list_examples(Store(tmp_path / "store").snapshot()).labelled
    grown = with_overlap([first, second], 0.25)
    assert [example.crop.box for example in grown] == [(0, 0, 1280, 96), (1024, 0, 1024, 96)]


def test_data_sets_are_remapped_onto_one_taxonomy(tmp_path, tiles):
    grades = np.uint8([0, 1, 2, 2, 3])[MASK]
    bright, tile = tmp_path / "sets/bright/train", "town-flood_00000001"
    write_geotiff(bright / f"pre-event/{tile}_pre_disaster.tif", pixels=BEFORE)
    write_geotiff(bright / f"post-event/{tile}_post_disaster.tif", pixels=AFTER[..., 0])
    write_geotiff(bright / f"target/{tile}_building_damage.tif", pixels=grades)
    for name, pixels in {"pre": BEFORE, "post": AFTER, "label": grades * 10}.items():
        (folder := tmp_path / "sets/WD-CD/train" / name).mkdir(parents=True)
        Image.fromarray(pixels).save(folder / "town_1.png")
    rows = ["0,background,", "10,building,added", "20,building,reduced", "30,crater,"]
    (tmp_path / "sets/WD-CD/mapping.csv").write_text("\n".join(["value,category,state", *rows]))
    assert gl.open(tmp_path / "store").ingest(tmp_path / "sets").added == 2
    with pytest.raises(gl.UsageError, match="These fit all: wd-cd, change"):
        tiles()
    radar, war = tiles(taxonomy="wd-cd")
    assert (radar.after == AFTER[..., :1]).all()
    assert (radar.mask == np.minimum(grades, 2)).all()
    assert (war.mask == grades % 3).all()
    with pytest.raises(gl.NothingToTrainError, match="crater, all of which are background"):
        gl.open(tmp_path / "store").damage_train(taxonomy="wd-cd-surfaces", steps=1)
