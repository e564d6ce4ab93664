from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.media.images import read_image
from groundlink.media.probe import probe
from groundlink.media.scenes import plan_scene
from tests.samples import UTM_ORIGIN, picture, write_geotiff, write_photo

RGB = picture(0, (64, 64))
EAST, NORTH = UTM_ORIGIN
DEGREES = "EPSG:4326"


def shown(path, part="", short_side=None):
    return np.asarray(read_image(path, part, short_side), float)


def likeness(one, other):
    return np.corrcoef(np.ravel(one), np.ravel(other))[0, 1]


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("uint8", 1, 0), ("uint16", 12, 300), ("int16", 20, -900), ("float32", 0.001, 0)],
)
def test_any_number_type_is_stretched(tmp_path, dtype, scale, offset):
    path = write_geotiff(tmp_path / "a.tif", pixels=(RGB * float(scale) + offset).astype(dtype))
    assert (probe(path).format, probe(path).sensor) == ("raster", "optical")
    assert likeness(shown(path), RGB) > 0.99
    assert shown(path).std() > 35


@pytest.mark.parametrize(
    ("count", "rgb", "names"),
    [
        (4, (2, 1, 0), None),
        (4, (0, 1, 2), ("Red", "Green", "Blue", "NIR")),
        (4, (2, 1, 0), ("B02", "B03", "B04", "B08")),
        (4, (2, 1, 0), ("B1", "B2", "B3", "B4")),
        (8, (4, 2, 1), None),
        (13, (3, 2, 1), None),
        (18, (9, 5, 17), [{9: "red", 5: "green", 17: "blue"}.get(i, "x") for i in range(18)]),
    ],
)
def test_the_visible_bands_are_chosen(tmp_path, count, rgb, names):
    pixels = np.random.default_rng(0).integers(0, 3000, (64, 64, count), dtype=np.uint16)
    pixels[..., rgb] = RGB * np.uint16(10)
    path = write_geotiff(tmp_path / "a.tif", pixels=pixels, descriptions=names)
    assert likeness(shown(path), RGB) > 0.99


def test_a_colour_map_is_applied(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", pixels=np.array([[1, 2]], np.uint8))
    with rasterio.open(path, "r+") as scene:
        scene.write_colormap(1, {1: (255, 0, 0), 2: (0, 0, 255)})
    assert shown(path).tolist() == [[[255, 0, 0], [0, 0, 255]]]


def test_nodata_of_every_kind_gives_one_picture(tmp_path):
    def holed(name, dtype, fill, **profile):
        pixels = RGB.astype(dtype) * 10
        pixels[:, :31] = fill
        return write_geotiff(tmp_path / name, pixels=pixels, **profile)

    alpha = np.full((64, 64), 65535, np.uint16)
    alpha[:, :31] = 0
    pixels = np.dstack([RGB * np.uint16(10), alpha])
    with rasterio.open(write_geotiff(tmp_path / "alpha", pixels=pixels), "r+") as scene:
        scene.colorinterp = [ColorInterp[name] for name in ("red", "green", "blue", "alpha")]
    expected = holed("high", "uint16", 65535, nodata=65535)
    assert not shown(expected)[:, :31].any()
    assert likeness(shown(expected)[:, 31:], RGB[:, 31:]) > 0.99
    low, nan = holed("low", "int16", -9999, nodata=-9999), holed("nan", "float32", np.nan)
    for path in (low, nan, tmp_path / "alpha"):
        for short_side in (None, 16):
            assert np.array_equal(shown(path, "", short_side), shown(expected, "", short_side))


@pytest.mark.parametrize(("fill", "nodata"), [(np.uint8(0), 0), (np.float32("nan"), None)])
def test_all_nodata_is_reported_but_one_pixel_is_enough(tmp_path, fill, nodata):
    pixels = np.full((1100, 1100), fill)
    with pytest.raises(EvidenceError, match="every pixel is nodata"):
        probe(write_geotiff(tmp_path / "none.tif", pixels=pixels, nodata=nodata))
    pixels[1099, 67] = 9
    assert probe(write_geotiff(tmp_path / "one.tif", pixels=pixels, nodata=nodata)).width == 1100


@pytest.mark.parametrize("names", [("VV",), None])
def test_radar_looks_the_same_in_power_and_decibels(tmp_path, names):
    speckle = np.random.default_rng(0).gamma(4, 1 / 4, (64, 64))
    power = (10 ** (RGB[..., 0] / 150 - 2) * speckle).astype(np.float32)
    stored = {
        "power": power,
        "decibels": 10 * np.log10(power),
        "scaled": np.round(1000 * np.log10(power) + 5000).astype(np.int16),
    }
    paths = [write_geotiff(tmp_path / n, pixels=p, descriptions=names) for n, p in stored.items()]
    with rasterio.open(paths[2], "r+") as scene:
        scene.scales, scene.offsets = (0.01,), (-50,)
    expected = np.clip((stored["decibels"] + 25) / 25, 0, 1)[..., None] * 255
    for path in paths:
        assert probe(path).sensor == "sar"
        assert np.abs(shown(path) - expected).max() <= 1
        assert np.abs(shown(path, "", 16) - shown(paths[0], "", 16)).max() <= 1


def control_points(transform, side):
    corners = [(0, 0), (side, 0), (0, side), (side, side)]
    return [GroundControlPoint(y, x, *(transform @ (x, y))) for x, y in corners]


@pytest.mark.parametrize(
    ("profile", "corners"),
    [
        ({"transform": Affine(1 / 64, 0, 10, 0, -1 / 32, 50)}, shapely.box(10, 48, 11, 50)),
        ({"transform": Affine(1 / 64, 0, 10, 0, 1 / 32, 48)}, shapely.box(10, 48, 11, 50)),
        ({"transform": Affine(1 / 64, 0, 200, 0, -1 / 64, 1)}, shapely.box(-160, 0, -159, 1)),
        ({"transform": Affine(45 / 8, 0, -180, 0, -45 / 16, 90)}, shapely.box(-180, -90, 180, 90)),
        (
            {"transform": Affine(1 / 64, -1 / 64, 10, -1 / 64, -1 / 64, 50)},
            shapely.Polygon([(10, 50), (11, 49), (10, 48), (9, 49)]),
        ),
        (
            {"gcps": control_points(Affine(1 / 64, 0, 10, 0, -1 / 32, 50), 64)},
            shapely.box(10, 48, 11, 50),
        ),
        (
            {"transform": Affine(1 / 32, 0, 179, 0, -1 / 64, 1)},
            shapely.box(179, 0, 180, 1) | shapely.box(-180, 0, -179, 1),
        ),
        (
            {
                "gcps": [
                    GroundControlPoint(row, col, lon, lat)
                    for row, lat in ((0, 1), (64, 0))
                    for col, lon in ((0, 179), (64, -179))
                ]
            },
            shapely.box(179, 0, 180, 1) | shapely.box(-180, 0, -179, 1),
        ),
    ],
)
def test_the_footprint_is_in_longitude_and_latitude(tmp_path, profile, corners):
    info = probe(write_geotiff(tmp_path / "a.tif", crs=DEGREES, **profile))
    assert (shapely.from_wkt(info.footprint) ^ corners).area < 1e-5
    assert corners.intersects(shapely.Point(info.lon, info.lat).buffer(1e-6))


def test_projected_scenes_over_the_date_line_and_the_pole(tmp_path):
    fiji = probe(
        write_geotiff(tmp_path / "a", crs="EPSG:32760", origin=(8e5, 8.2e6), resolution=1e3)
    )
    assert len(shapely.from_wkt(fiji.footprint).geoms) == 2
    assert shapely.from_wkt(fiji.footprint).area < 0.5
    assert -180 < fiji.lon < -179.5
    pole = probe(write_geotiff(tmp_path / "b", crs="EPSG:3413", origin=(-3e5, 3e5), resolution=1e4))
    assert shapely.from_wkt(pole.footprint).covers(shapely.box(-179, 88, 179, 89.9))


def test_a_south_up_scene_is_shown_north_up(tmp_path):
    path = write_geotiff(tmp_path / "a", pixels=RGB[::-1], transform=Affine(1, 0, EAST, 0, 1, 0))
    assert np.array_equal(shown(path), RGB)


def test_jpeg_2000_and_odd_names_are_read(tmp_path):
    source = write_geotiff(tmp_path / "a.tif", tags={"ACQUISITION_DATE": "2022:01:17 10:43:43"})
    rasterio.shutil.copy(source, tmp_path / "a.jp2", REVERSIBLE="YES", QUALITY="100")
    odd = source.rename(tmp_path / "洪水 [1]?a=b#c!d.jpg")
    assert probe(odd).captured_at == "2022-01-17T10:43:43"
    assert probe(tmp_path / "a.jp2").footprint == probe(odd).footprint
    assert np.array_equal(shown(tmp_path / "a.jp2"), shown(odd))


@pytest.mark.parametrize("driver", ["GTiff", "COG", "JP2OpenJPEG"])
def test_a_truncated_scene_is_reported(tmp_path, driver):
    path = tmp_path / "copy.jp2"  # A copy has its header first, so the header survives the cut.
    rasterio.shutil.copy(write_geotiff(tmp_path / "a.tif", size=(600, 600)), path, driver=driver)
    assert probe(path).width == 600
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(EvidenceError, match="truncated"):
        probe(path)


def test_a_scene_opens_no_other_file(tmp_path):
    path = write_geotiff(tmp_path / "a.tif")
    write_geotiff(tmp_path / "a.tif.ovr", seed=1, size=(32, 32))
    assert likeness(shown(path, "", 8), RGB[4::8, 4::8]) > 0.95
    with rasterio.open(write_geotiff(tmp_path / "b.tif"), "r+") as scene:
        scene.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(path))
    with pytest.raises(EvidenceError, match="another file"):
        read_image(tmp_path / "b.tif")


def test_the_side_limit_is_above_real_scenes(tmp_path):
    assert probe(write_geotiff(tmp_path / "a", size=(50_000, 2))).width == 50_000
    with pytest.raises(EvidenceError, match="over the limit"):
        probe(write_geotiff(tmp_path / "b", size=(300_000, 2)))


def test_a_tile_is_one_window(tmp_path):
    post, pre = write_geotiff(tmp_path / "post"), write_geotiff(tmp_path / "pre", seed=1)
    (alone,), (paired,) = plan_scene(post).windows, plan_scene(post, pre).windows
    assert (alone.name, alone.part, alone.pre_part, paired.pre_part) == ("", "", None, "")
    assert alone.footprint == probe(post).footprint


def test_windows_tile_the_scene_under_one_stretch(tmp_path):
    pixels = picture(0, (2600, 1100)) * np.uint16(9)
    path = write_geotiff(tmp_path / "a.tif", pixels=pixels, tiled=True)
    windows = plan_scene(path).windows
    assert [window.name for window in windows] == ["x0_y0", "x1024_y0", "x2048_y0"]
    with ThreadPoolExecutor(3) as pool:
        pieces = list(pool.map(lambda window: shown(path, window.part), windows))
    assert np.array_equal(np.hstack(pieces), shown(path))
    footprints = shapely.union_all([shapely.from_wkt(window.footprint) for window in windows])
    assert (footprints ^ shapely.from_wkt(probe(path).footprint)).area < footprints.area / 500
    for window in windows:
        assert 224 <= min(read_image(path, window.part, 224).size) < 448
    with pytest.raises(UsageError):
        read_image(path, "x0_y0")


def test_a_large_pair_without_coordinates_is_cut_alike(tmp_path):
    post = write_photo(tmp_path / "post.jpg", size=(3000, 1000))
    pre = write_photo(tmp_path / "pre.png", size=(1500, 500))
    windows = plan_scene(post, pre).windows
    assert [window.footprint for window in windows] == [None] * 3
    for window in windows:
        after, before = shown(post, window.part, 224), shown(pre, window.pre_part, 224)
        assert min(after.shape[:2]) >= 224
        assert np.abs(after - before).mean() < 3
    with pytest.raises(EvidenceError, match="no coordinates"):
        plan_scene(post, write_photo(tmp_path / "square.png", size=(500, 500)))


def reprojected(source, path, crs):
    with rasterio.open(source) as scene:
        planes, transform = warp.reproject(
            scene.read(), src_transform=scene.transform, src_crs=scene.crs, dst_crs=crs
        )
    pixels = np.moveaxis(planes, 0, 2)
    return write_geotiff(path, pixels=pixels, crs=crs, transform=transform, nodata=0)


@pytest.mark.parametrize("grid", ["shifted", "coarse", "south-up", "gcps", DEGREES, "EPSG:3857"])
def test_a_pre_image_on_another_grid_is_aligned(tmp_path, grid):
    ground = np.tile(picture(0, (100, 100)), (4, 4, 1))
    post = write_geotiff(
        tmp_path / "post", pixels=ground[50:306, 70:326], origin=(EAST + 70, NORTH - 50)
    )
    options = {
        "coarse": {"pixels": ground.reshape(200, 2, 200, 2, 3).mean((1, 3)).astype(np.uint8)}
        | {"resolution": 2},
        "south-up": {"pixels": ground[::-1], "transform": Affine(1, 0, EAST, 0, 1, NORTH - 400)},
        "gcps": {"pixels": ground, "gcps": control_points(Affine(1, 0, EAST, 0, -1, NORTH), 400)},
    }
    pre = write_geotiff(tmp_path / "pre", **options.get(grid, {"pixels": ground}))
    if grid.startswith("EPSG"):
        pre = reprojected(pre, tmp_path / "warped", grid)
    (window,) = plan_scene(post, pre).windows
    for short_side in (None, 64):
        aligned = shown(pre, window.pre_part, short_side)
        assert np.abs(aligned - shown(post, "", short_side)).mean() < 3.5


def test_a_pair_across_the_date_line_is_aligned(tmp_path):
    post = write_geotiff(tmp_path / "a", crs="EPSG:32760", origin=(8e5, 8.2e6), resolution=1e3)
    degrees = Affine(0.01, 0, 179.5, 0, -0.01, -16)
    with rasterio.open(post) as scene:
        planes = np.zeros((3, 120, 120), np.uint8)
        warp.reproject(rasterio.band(scene, (1, 2, 3)), planes, dst_transform=degrees, dst_crs=4326)
    pixels = np.moveaxis(planes, 0, 2)
    pre = write_geotiff(tmp_path / "b", pixels=pixels, crs=DEGREES, transform=degrees)
    (window,) = plan_scene(post, pre).windows
    assert np.abs(shown(pre, window.pre_part) - RGB)[2:-2, 2:-2].mean() < 4


def test_a_pre_image_covers_some_windows_or_is_an_error(tmp_path):
    post = write_geotiff(tmp_path / "post", size=(3072, 600))
    pre = write_geotiff(tmp_path / "pre", size=(100, 60), resolution=10)
    covered = [window.pre_part is not None for window in plan_scene(post, pre).windows]
    assert covered == [True, False, False]
    for place in ({"origin": (EAST + 9000, NORTH)}, {"crs": "EPSG:32718"}):
        with pytest.raises(EvidenceError, match="does not overlap"):
            plan_scene(post, write_geotiff(tmp_path / "far", **place))


def test_only_nodata_and_plain_cloud_are_skipped(tmp_path):
    def flat(colour):
        return np.full((512, 1024, 3), colour, np.uint8)

    roofs = flat(250)
    roofs[:, np.arange(1024) % 64 < 4] = 90
    smoke, sand, cloud = flat(185), flat((250, 238, 222)), flat(245)
    pixels = np.hstack([picture(0, (1024, 512)), flat(0), cloud, smoke, sand, roofs])
    for name, nodata in (("declared", 0), ("undeclared", None)):
        plan = plan_scene(write_geotiff(tmp_path / name, pixels=pixels, nodata=nodata))
        assert plan.skipped == {"x1024_y0": "nodata", "x2048_y0": "cloud"}
        assert len(plan.windows) == 4
    assert len(plan_scene(write_geotiff(tmp_path / "tile", pixels=cloud)).windows) == 1
    assert not plan_scene(write_geotiff(tmp_path / "snow", pixels=np.hstack([cloud] * 3))).skipped


def test_the_time_of_export_is_not_the_time_of_capture(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", tags={"TIFFTAG_DATETIME": "2022:01:17 10:43:43"})
    assert probe(path).captured_at is None
