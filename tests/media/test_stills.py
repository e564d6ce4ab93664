import json
import struct
import subprocess
import sys
import zlib
from dataclasses import asdict
from datetime import datetime, timedelta, timezone

import numpy as np
import pillow_heif
import pytest
import rasterio
from PIL import ExifTags, Image, ImageCms

from groundlink.core.errors import EvidenceError
from groundlink.media.images import read_image
from groundlink.media.probe import probe
from groundlink.media.stills import is_still
from tests.samples import picture, write_photo

pillow_heif.register_heif_opener()
SUFFIXES = ["jpg", "png", "webp", "avif", "heic", "gif", "bmp", "tif"]
# What a camera stores under each EXIF orientation, from the upright picture.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def difference(image, expected):
    assert image.mode == "RGB"
    return np.abs(np.asarray(image, float) - expected).mean()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_format_is_read_by_content_whatever_its_name(tmp_path, suffix):
    path = write_photo(tmp_path / f"a.{suffix}").rename(tmp_path / "洪水 [1] %d?.mp4")
    info = probe(path)
    assert (info.format, info.width, info.height) == ("image", 96, 64)
    assert difference(read_image(path), picture()) < 6


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tif"])
def test_exif_orientation_is_applied_once(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    pixels = STORED[orientation](picture())
    path = write_photo(tmp_path / f"a.{suffix}", pixels=pixels, exif=exif.tobytes())
    assert (probe(path).width, probe(path).height) == (96, 64)
    assert difference(read_image(path), picture()) < 6


def test_cmyk_mpo_and_animation_show_their_first_picture(tmp_path):
    first, second = Image.fromarray(picture(0)), Image.fromarray(picture(1))
    first.convert("CMYK").save(tmp_path / "cmyk.jpg")
    first.convert("CMYK").save(tmp_path / "cmyk.tif")
    for name in ("a.mpo", "a.gif", "a.webp"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    for path in tmp_path.iterdir():
        assert probe(path).format == "image"
        assert difference(read_image(path), picture(0)) < 6, path.name


def test_transparency_is_shown_on_white(tmp_path):
    alpha = np.zeros((64, 96), np.uint8)
    alpha[:, 48:] = 255
    path = write_photo(tmp_path / "a.png", pixels=np.dstack([picture(), alpha]))
    assert difference(read_image(path), np.where(alpha[..., None], picture(), 255)) == 0


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("white", [4095, 65535])
def test_16_bits_are_scaled_not_clipped(tmp_path, suffix, white):
    grey = picture()[..., 0]
    path = tmp_path / f"a.{suffix}"
    Image.fromarray((grey * (white / 255)).astype(np.uint16)).save(path)
    assert probe(path).format == "image"
    assert difference(read_image(path), grey[..., None]) < 1


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    swapped = renamed.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    path = write_photo(tmp_path / "a.png", icc_profile=swapped)
    assert difference(read_image(path), picture()[..., ::-1]) < 1


@pytest.mark.parametrize("suffix", ["jpg", "heic", "webp", "png", "avif"])
def test_exif_gives_position_and_time(tmp_path, suffix):
    taken = datetime(2023, 2, 6, 4, 17, tzinfo=timezone(timedelta(hours=-3, minutes=-30)))
    info = probe(write_photo(tmp_path / f"a.{suffix}", lon=-70.25, lat=-33.5, taken=taken))
    assert (info.lon, info.lat) == pytest.approx((-70.25, -33.5))
    assert json.loads(json.dumps(asdict(info)))["captured_at"] == "2023-02-06T04:17:00-03:30"


def test_an_unset_receiver_and_clock_give_nothing(tmp_path):
    info = probe(write_photo(tmp_path / "a.jpg", lon=0, lat=0, taken=datetime(1970, 1, 1)))
    assert (info.lon, info.lat, info.captured_at) == (None, None, None)


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\xff\xff\0\0"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_exif_does_not_cost_the_photo(tmp_path, suffix, exif):
    path = write_photo(tmp_path / f"a.{suffix}", exif=exif)
    assert probe(path).captured_at is None
    assert difference(read_image(path), picture()) < 6


def test_a_reduced_decode_keeps_the_short_side(tmp_path):
    path = write_photo(tmp_path / "a.jpg", size=(2000, 1000))
    assert read_image(path, short_side=224).size == (500, 250)
    assert read_image(path, short_side=251).size == (1000, 500)


@pytest.mark.parametrize("kept", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.filterwarnings("ignore")
def test_truncation_is_reported(tmp_path, suffix, kept):
    path = write_photo(tmp_path / f"photo.{suffix}", size=(256, 256))
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    for read in (probe, read_image):
        with pytest.raises(EvidenceError, match="truncated") as caught:
            read(path)
        assert path.name not in caught.value.reason


def test_data_after_a_jpeg_is_not_damage(tmp_path):
    path = write_photo(tmp_path / "motion.jpg")
    path.write_bytes(path.read_bytes() + b"\0\0\0\x18ftypmp42" + bytes(5000))
    assert probe(path).format == "image"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"", "empty"),
        (b"<html>404 Not Found</html>", "holds text"),
        (bytes(range(256)) * 8, "not in a format"),
        (b"#EXTM3U\n#EXTINF:1,\nother.ts\n", "playlist"),
        (b"ffconcat version 1.0\nfile other.mp4\n", "playlist"),
        (b'<?xml version="1.0"?>\n<VRTDataset rasterXSize="1"/>', "virtual raster"),
    ],
)
def test_an_unusable_file_is_reported_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(EvidenceError, match=cause):
        probe(tmp_path / "a.jpg")
    with pytest.raises(EvidenceError):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("side", [21_000, 100_000])
@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    png = write_photo(tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    (tmp_path / "a.png").write_bytes(png[:12] + header + checksum + png[33:])
    with pytest.raises(EvidenceError, match="over the limit"):
        probe(tmp_path / "a.png")


def test_a_200_megapixel_photo_is_read(tmp_path):
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert probe(tmp_path / "a.jpg").width == 16320
    assert read_image(tmp_path / "a.jpg", short_side=224).getpixel((9, 9)) == (90, 90, 90)


def test_a_jpeg_needs_neither_gdal_nor_ffmpeg(tmp_path):
    script = (
        "import sys; from groundlink.media import audio, images, probe, scenes, video;"
        "path = sys.argv[1]; probe.probe(path); images.read_image(path); scenes.plan_scene(path);"
        "print({'av', 'rasterio'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_photo(tmp_path / "a.jpg")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


@pytest.mark.filterwarnings("error::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(("side", "bigtiff"), [(20_200, "no"), (30_000, "yes")])
def test_a_large_tiff_goes_to_gdal_unopened(tmp_path, side, bigtiff):
    layout = {"tiled": True, "sparse_ok": True, "bigtiff": bigtiff}
    for name, length in ("large", side), ("small", 64):
        rasterio.open(
            tmp_path / name, "w", "GTiff", length, length, 3, dtype="uint8", **layout
        ).close()
    assert is_still(tmp_path / "small") and not is_still(tmp_path / "large")


def test_a_position_with_no_hemisphere_is_not_taken_for_north_east(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {
        ExifTags.GPS.GPSLatitude: (9, 0),
        ExifTags.GPS.GPSLongitude: (9, 0),
    }
    assert probe(write_photo(tmp_path / "a.jpg", exif=exif.tobytes())).lon is None
