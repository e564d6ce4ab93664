import csv
import json

import cv2
import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine
from rasterio.warp import calculate_default_transform, reproject
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from groundlink.imagery.matching import overviews, registration, templates
from groundlink.imagery.matching.edges import edge_field
from groundlink.imagery.matching.files import ImageFile
from groundlink.imagery.matching.fitting import Fit, fit_robustly
from groundlink.imagery.matching.geometry import apply, rms_distance, rotation, translation
from groundlink.imagery.matching.methods import METHODS
from groundlink.imagery.matching.pictures import Picture
from groundlink.imagery.matching.registration import register, register_files
from groundlink.imagery.matching.reliability import weigh
from groundlink.imagery.matching.warping import write_warped

SIDE = 200
UTM = "EPSG:32633"
PLACE = Affine(2, 0, 500_000, 0, -2, 4_000_000)
LATTICE = np.mgrid[1:4, 1:4].reshape(2, -1).T * SIDE / 4


def fields(seed=0, side=SIDE):
    """A patchwork of fields, as a number for each."""
    random = np.random.default_rng(seed)
    numbers = np.zeros((side, side), np.uint8)
    for centre in random.uniform(0, side, (side * side // 150, 2)):
        outline = centre + random.uniform(-18, 18, (3, 2))
        cv2.fillConvexPoly(numbers, outline.astype(np.int32), int(random.integers(1, 256)))
    return numbers


def optical(numbers):
    colours = np.random.default_rng(1).integers(40, 220, (256, 3), np.uint8)
    return cv2.GaussianBlur(colours[numbers], (0, 0), 0.7)


def radar(numbers, speckle=0.15):
    """Its brightness has nothing to do with the optical image's."""
    random = np.random.default_rng(2)
    levels = cv2.GaussianBlur(random.uniform(30, 200, 256)[numbers], (0, 0), 0.7)
    return np.clip(levels * random.normal(1, speckle, numbers.shape), 1, 255).astype(np.uint8)


def move(degrees=0, shift=(0, 0), scales=(1, 1), side=SIDE):
    centre = translation(side / 2, side / 2)
    linear = rotation(degrees) @ np.diag([*scales, 1])
    return translation(*shift) @ centre @ linear @ np.linalg.inv(centre)


def warped(image, matrix, fill=0):
    return cv2.warpAffine(image, matrix[:2], image.shape[1::-1], borderValue=(fill,) * 3)


def error(matrix, applied, points=LATTICE):
    return rms_distance(apply(np.array(matrix) @ applied, points), points)


def evidence(first, second):
    return weigh(*(edge_field(Picture.of_array(image).without_fill()) for image in (first, second)))


def geotiff(path, bands, transform=PLACE, crs=UTM, **options):
    bands = np.moveaxis(np.atleast_3d(bands), 2, 0)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **options
    ) as dataset:
        dataset.write(bands)
    return path


@pytest.fixture
def pngs(tmp_path):
    Image.fromarray(optical(fields())).save(tmp_path / "fixed.png")
    Image.fromarray(warped(radar(fields()), move(0, (12, -5)))).save(tmp_path / "moving.png")
    return tmp_path / "fixed.png", tmp_path / "moving.png"


@pytest.mark.parametrize(
    ("applied", "fill"),
    [
        (move(10, (40, 0)), 0),
        (move(-10, (0, 25), (0.72, 0.83)), 255),
        (move(143, (10, 10), (1.2, 1.2)), 0),
    ],
)
def test_the_default_lays_radar_on_an_optical_image(applied, fill):
    found = register(optical(fields()), warped(radar(fields()), applied, fill))
    assert found.reliable
    assert error(found.matrix, applied) < 0.5
    assert found.inliers > 50
    assert found.uncertainty < 0.5


def test_arrays_may_differ_in_size_and_type_and_hold_nan():
    chip = radar(fields())[60:170, 30:160].astype(np.float32) / 1000
    chip[40:60, 40:70] = np.nan
    found = register(optical(fields()), chip)
    assert error(found.matrix, translation(-30, -60)) < 0.7


def test_the_default_never_matches_templates(monkeypatch):
    monkeypatch.delattr(templates, "tie_points")
    assert register(optical(fields()), radar(fields())).reliable


@pytest.mark.parametrize(
    ("method", "applied"),
    [
        ("lnift", move(25, (6, -4))),
        ("srif", move(15, (6, -4), (1.26, 1.26))),
        ("rift", move(0, (14, -9))),
        ("flss", move(0, (14, -9))),
        ("hopc", move(0, (14, -9))),
    ],
)
def test_a_published_method_matches_an_inverted_image(method, applied, monkeypatch):
    monkeypatch.setattr(templates, "_PARTS", 2)
    fixed = optical(fields())
    found = register(fixed, warped(255 - fixed, applied), method)
    assert found.reliable
    assert error(found.matrix, applied) < 2


def test_a_wrong_matrix_is_unreliable_however_many_its_inliers(monkeypatch):
    for wrong in (move(0, (4, 3)), move(0, (50, 20)), move(0, (0, 0), (1.2, 1))):
        monkeypatch.setattr(registration, "propose", lambda *_, wrong=wrong: Fit(wrong, 500))
        found = register(optical(fields()), radar(fields()), "lnift")
        assert (found.reliable, found.matrix) == (False, None)


def test_unrelated_images_with_one_border_are_unreliable():
    first, second = (warped(optical(fields(seed, 96)), move(20, side=96)) for seed in (3, 4))
    found = register(first, second)
    assert (found.reliable, found.matrix, found.inliers) == (False, None, 0)


@pytest.mark.parametrize("method", METHODS)
def test_blank_and_tiny_images_are_unreliable(method):
    nothing = np.full((SIDE, SIDE), np.nan)
    for image in (np.full((SIDE, SIDE), 90, np.uint8), nothing, radar(fields())[:9, :9]):
        assert "blank or too small" in register(optical(fields()), image, method).reason


def test_a_shared_logo_is_no_match():
    first, second = optical(fields(3, 400)), optical(fields(4, 400))
    first[20:130, 20:130] = second[20:130, 20:130] = optical(fields(5, 110))
    found = evidence(first, second)
    assert found.significance > 9
    assert found.doubt == "the images agree in too few places"


def test_a_repeating_pattern_is_no_match():
    suburb = np.tile(optical(fields(3, 40)), (5, 5, 1))
    assert evidence(suburb, suburb).doubt == "another position fits nearly as well"


def test_black_water_is_content_and_a_black_border_is_not():
    image = optical(fields())
    image[80:120, :100] = 0
    valid = Picture.of_array(warped(image, translation(0, 30))).without_fill().valid
    assert valid[110:150, 5:100].all()
    assert not valid[:30].any()


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-180, 180), st.floats(0.7, 1.4), st.floats(0.7, 1.4))
def test_fitting_survives_four_wrong_points_in_five(degrees, across, down):
    random = np.random.default_rng(0)
    moving, truth = random.uniform(0, SIDE, (200, 2)), move(degrees, (5, 9), (across, down))
    fixed = apply(truth, moving)
    fixed[40:] = random.uniform(0, SIDE, (160, 2))
    fit = fit_robustly(fixed, moving)
    assert fit.inliers >= 40
    assert error(fit.matrix, np.linalg.inv(truth)) < 0.5


def test_scenes_start_from_their_coordinates_and_keep_their_values(tmp_path):
    numbers = fields(side=400)
    fixed = geotiff(tmp_path / "fixed.tif", optical(numbers)[100:300, 100:300])
    power = (radar(numbers, 0.02) / np.float32(500)) ** 2
    # In degrees, and placed 12 m east and 16 m south of the truth.
    claimed = PLACE @ Affine.translation(-100 + 6, -100 + 8)
    bounds = rasterio.transform.array_bounds(400, 400, claimed)
    transform, width, height = calculate_default_transform(UTM, "EPSG:4326", 400, 400, *bounds)
    degrees = np.full((height, width), -1, np.float32)
    reproject(
        power, degrees, claimed, src_crs=UTM, dst_transform=transform, dst_crs="EPSG:4326",
        dst_nodata=-1, resampling=rasterio.enums.Resampling.bilinear,
    )  # fmt: skip
    moving = geotiff(tmp_path / "moving.tif", degrees, transform, "EPSG:4326", nodata=-1)
    world = rasterio.warp.transform(UTM, "EPSG:4326", *(claimed @ tuple(LATTICE.T + 100.5)))
    in_moving = np.transpose(~transform @ tuple(np.array(world))) - 0.5
    header = "fixed_x,fixed_y,moving_x,moving_y"
    points = tmp_path / "points.csv"
    np.savetxt(points, np.hstack([LATTICE, in_moving]), "%.3f", ",", header=header, comments="")

    result = gl.match(fixed, moving, points=points, out=tmp_path / "warped.tif")
    assert result.offset_before.mean_px == pytest.approx(10, abs=0.05)
    assert result.offset_before.mean_m == pytest.approx(20, abs=0.1)
    assert result.offset_after.mean_m < 0.6
    with rasterio.open(result.out) as written:
        assert (written.crs, written.transform, written.shape) == (UTM, PLACE, (SIDE, SIDE))
        assert (written.dtypes, written.nodata) == (("float32",), -1)
        assert np.median(np.abs(written.read(1) / power[100:300, 100:300] - 1)) < 0.1


def test_a_warped_scene_is_exact_and_masked_where_it_has_no_data(tmp_path):
    values = optical(fields()).astype(np.uint16) * 40
    fixed = ImageFile(geotiff(tmp_path / "fixed.tif", values))
    south_up = PLACE @ Affine(1, 0, 0, 0, -1, SIDE)
    moving = ImageFile(geotiff(tmp_path / "moving.tif", values[::-1], south_up))
    write_warped(fixed, moving, translation(30, 0), tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as written:
        bands = written.read(masked=True)
    assert bands.mask[:, :, :30].all()
    assert not bands.mask[:, :, 30:].any()
    np.testing.assert_array_equal(np.moveaxis(bands.data, 0, 2)[:, 30:], values[:, :-30])


def test_scenes_on_different_ground_are_unreliable(tmp_path):
    here = geotiff(tmp_path / "here.tif", optical(fields()))
    there = geotiff(tmp_path / "there.tif", optical(fields()), PLACE @ Affine.translation(9000, 0))
    assert "different ground" in register_files(here, there).reason


def test_a_large_scene_is_sharpened_without_being_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(overviews, "_SIDE", 120)
    monkeypatch.setattr(overviews, "_PATCH", 64)
    asked, view = [], ImageFile.view
    monkeypatch.setattr(
        ImageFile, "view", lambda file, matrix, size: asked.append(size) or view(file, matrix, size)
    )
    numbers, applied = fields(side=600), move(2, (9.3, -6.6), side=600)
    fixed = geotiff(tmp_path / "fixed.tif", optical(numbers))
    moving = geotiff(tmp_path / "moving.tif", warped(radar(numbers), applied), nodata=0)
    assert error(register_files(fixed, moving).matrix, applied, LATTICE * 3) < 0.2
    assert np.max(asked) <= 120


def test_the_command_prints_the_matrix_and_writes_pictures(pngs, tmp_path):
    out, board = tmp_path / "warped.png", tmp_path / "board.png"
    command = ["match", *pngs, "--out", out, "--checkerboard", board, "--json"]
    report = json.loads(CliRunner().invoke(app, list(map(str, command))).stdout)
    assert report["reliable"]
    assert report["inliers"] > 0
    assert error(report["matrix"], move(0, (12, -5))) < 0.3
    pixels, squares = np.asarray(Image.open(out)), np.asarray(Image.open(board))
    assert not pixels[:, -10:, 3].any()
    assert np.abs(pixels[10:, :180, 0] - radar(fields())[10:, :180].astype(int)).mean() < 5
    np.testing.assert_array_equal(squares[25:50, 25:50], optical(fields())[25:50, 25:50])
    np.testing.assert_array_equal(squares[25:50, 50:75], pixels[25:50, 50:75, :3])


def test_an_unreliable_match_writes_nothing(pngs, tmp_path):
    Image.new("L", (SIDE, SIDE), 70).save(pngs[1])
    command = ["match", *map(str, pngs), "--json"]
    assert CliRunner().invoke(app, command).exit_code == 0
    result = CliRunner().invoke(app, [*command, "--out", str(tmp_path / "warped.tif")])
    report = json.loads(result.stdout)
    assert (report["matrix"], report["inliers"], report["reliable"]) == (None, 0, False)
    assert (result.exit_code, report["out"], len(report["failed"])) == (1, None, 1)
    assert not (tmp_path / "warped.tif").exists()


def test_the_proxy_error_measures_a_known_shift(pngs):
    Image.fromarray(warped(optical(fields()), move(0, (6, 8)))).save(pngs[1])
    result = gl.match(*pngs, proxy=True)
    assert [row.descriptor for row in result.proxy_before] == ["lnift", "srif", "rift"]
    for before, after in zip(result.proxy_before, result.proxy_after, strict=True):
        assert before.rmse_px == pytest.approx(10, abs=1)
        assert after.rmse_px < before.rmse_px / 2


def test_bad_requests_are_refused_before_any_work(pngs, tmp_path):
    points = tmp_path / "points.csv"
    points.write_text("fixed_x,fixed_y,moving_x,moving_y\n1,2,3,four\n")
    for options, cause in [
        ({"method": "sift"}, "no matching method"),
        ({"out": pngs[1]}, "replace an input"),
        ({"out": tmp_path / "out.bmp"}, "must end in"),
        ({"out": tmp_path / "a.png", "checkerboard": tmp_path / "a.png"}, "both outputs"),
        ({"points": points}, "line 2.*not a number"),
    ]:
        with pytest.raises(gl.GroundlinkError, match=cause):
            gl.match(*pngs, **options)
    with pytest.raises(gl.UsageError, match="not an image"):
        register(np.zeros((3, 50, 50)), np.zeros((50, 50)))


def test_a_stored_pair_becomes_a_run_and_a_map(pngs, tmp_path):
    with (tmp_path / "assets.csv").open("w", newline="") as manifest:
        rows = [("id", "kind", "path", "pre_path"), ("scene", "satellite", *pngs)]
        csv.writer(manifest).writerows(rows)
    store = gl.open(tmp_path / "store")
    store.ingest(tmp_path / "assets.csv")
    result = store.match("scene")
    assert error(result.matrix, move(0, (12, -5))) < 0.3
    (run,) = store.sql("select id, task, method from runs").to_pylist()
    assert run == {"id": result.map, "task": "match", "method": "edges"}
    (kept,) = store.sql("select kind, asset, scores from maps").to_pylist()
    assert (kept["kind"], kept["asset"]) == ("match", "scene")
    assert json.loads(kept["scores"])["matrix"] == result.matrix


def test_nodata_beyond_the_moving_image_keeps_its_exact_value(tmp_path):
    nodata, values = -999_999_999, np.ones((40, 40), np.int32)
    fixed = ImageFile(geotiff(tmp_path / "fixed.tif", np.ones((40, 1100), np.uint8)))
    moving = ImageFile(geotiff(tmp_path / "moving.tif", values, nodata=nodata))
    write_warped(fixed, moving, np.eye(3), tmp_path / "warped.tif")
    with rasterio.open(tmp_path / "warped.tif") as written:
        assert set(np.unique(written.read(1))) == {1, nodata}
