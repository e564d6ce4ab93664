"""Photos and other images that Pillow decodes whole."""

import io
import math
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, TiffImagePlugin
from PIL.ExifTags import GPS, Base

from groundlink.core.errors import EvidenceError
from groundlink.media.files import reading, require_declared_length, sniff
from groundlink.media.info import MediaInfo, first_time, position
from groundlink.media.limits import MAX_IMAGE_PIXELS, require_within

# Pillow's own limit would refuse a 200 MP phone photo. `open_still` applies ours.
Image.MAX_IMAGE_PIXELS = MAX_IMAGE_PIXELS

_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "HEIF")
_FAULTS = (SyntaxError, ValueError, EOFError, RuntimeError, LookupError, TypeError, struct.error)
_TOO_LARGE = "Save it as a tiled GeoTIFF, which is read by windows."
# ModelPixelScale, ModelTiepoint, ModelTransformation, GDAL's metadata and nodata, RPCs.
_SCENE_TAGS = (33550, 33922, 34264, 42112, 42113, 50844)
_PLAIN_TIFF_PIXELS = 64_000_000


@cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener()


def is_still(path: Path) -> bool:
    """True for an image that Pillow should read, False for one that GDAL should."""
    family = sniff(path)
    if family == "tiff":
        return _is_plain_tiff(path)
    if family not in ("still", "jpeg2000"):
        raise EvidenceError(
            path, "the content is not an image. Give a JPEG, PNG, HEIC, AVIF, WebP, GIF or TIFF."
        )
    return family == "still"


def _is_plain_tiff(path: Path) -> bool:
    """An 8-bit scan or photo, whose orientation and colour profile GDAL would ignore."""
    try:
        # The tags come first: merely opening a large scene makes Pillow suspect a bomb.
        with path.open("rb") as file:
            header = file.read(16)
            is_big = b"+" in header[2:4]
            tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
            file.seek(tags.next)
            tags.load(file)
            pixels = max(
                tags[Base.ImageWidth] * tags[Base.ImageLength],
                tags.get(Base.TileWidth, 0) * tags.get(Base.TileLength, 0),
            )
            if any(tag in tags for tag in _SCENE_TAGS) or pixels > _PLAIN_TIFF_PIXELS:
                return False
            with TiffImagePlugin.TiffImageFile(path) as image:
                has_every_band = tags.get(Base.SamplesPerPixel, 1) == len(image.getbands())
                return has_every_band and max(tags.get(Base.BitsPerSample, (1,))) <= 8
    except (OSError, OverflowError, *_FAULTS):  # A layout that only GDAL knows.
        return False


@contextmanager
def open_still(path: Path) -> Iterator[Image.Image]:
    _register_heif()
    with reading(path, *_FAULTS):
        try:
            image = Image.open(path, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            reason = f"the image is over the limit of {MAX_IMAGE_PIXELS:,} pixels. {_TOO_LARGE}"
            raise EvidenceError(path, reason) from error
        with image:
            require_within(path, image.width * image.height, MAX_IMAGE_PIXELS, "pixels", _TOO_LARGE)
            yield image


def read_still(path: Path, short_side: int | None) -> Image.Image:
    with open_still(path) as image:
        if short_side:
            image.draft(None, (short_side, short_side))
        return _as_viewed(upright(image))


def upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(*_FAULTS):  # Broken EXIF, which viewers ignore too.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def full_scale(peak: float) -> int:
    """The white level of 16-bit pixels, which often hold only a sensor's 10, 12 or 14 bits."""
    return next((white for white in (255, 1023, 4095, 16383) if peak <= white), 65535)


def _as_viewed(image: Image.Image) -> Image.Image:
    """8-bit sRGB, on white where it is transparent."""
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        grey = (levels * np.float32(255 / full_scale(levels.max())) + 0.5).astype(np.uint8)
        if "transparency" in image.info:
            grey[levels == image.info["transparency"]] = 255
        return Image.fromarray(grey).convert("RGB")
    profile = image.info.get("icc_profile")
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    if profile and image.mode in ("RGB", "CMYK") and (to_srgb := _to_srgb(profile, image.mode)):
        return to_srgb.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a broken profile, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def describe_still(path: Path) -> MediaInfo:
    with open_still(path) as image:
        width, height = image.size
        orientation, details, gps = 1, {}, {}
        if image.format == "PNG" and "exif" not in image.info and b"eXIf" in _tail(path, 1 << 16):
            image.load()  # The chunk follows the pixels.
        with suppress(*_FAULTS):
            exif = Image.Image.getexif(image)  # PNG's own method always decodes the pixels.
            orientation = exif.get(Base.Orientation, 1)
            details, gps = exif.get_ifd(ExifTags.IFD.Exif), exif.get_ifd(ExifTags.IFD.GPSInfo)
        # The TIFF plugin reports the size with the orientation applied.
        if orientation in (5, 6, 7, 8) and image.format != "TIFF":
            width, height = height, width
        _require_whole(path, image)
    lon, lat = _gps_position(gps)
    return MediaInfo("image", width, height, captured_at=_capture_time(details), lon=lon, lat=lat)


def _tail(path: Path, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - length))
        return file.read()


def _require_whole(path: Path, image: Image.Image) -> None:
    """Catch truncation, without decoding where the format allows."""
    if image.format == "PNG":
        with Image.open(path, formats=["PNG"]) as unread:
            unread.verify()
    elif image.format in ("HEIF", "AVIF", "WEBP"):
        require_declared_length(path)
    elif image.format not in ("JPEG", "MPO") or _tail(path, 2) != b"\xff\xd9":
        # Phones append data after a JPEG's end marker, so only decoding can tell.
        image.draft(None, (1, 1))
        image.load()


def _capture_time(details: Mapping[int, Any]) -> str | None:
    spellings = []
    for time_tag, offset_tag in (
        (Base.DateTimeOriginal, Base.OffsetTimeOriginal),
        (Base.DateTimeDigitized, Base.OffsetTimeDigitized),
    ):
        time = str(details.get(time_tag)).strip("\0 ")
        offset = str(details.get(offset_tag) or details.get(Base.OffsetTime)).strip("\0 ")
        spellings += [time + offset, time]
    return first_time(*spellings)


def _gps_position(gps: Mapping[int, Any]) -> tuple[float, float] | tuple[None, None]:
    def degrees(tag: int, hemisphere_tag: int, hemispheres: str) -> float:
        try:
            angle = sum(float(part) / 60**place for place, part in enumerate(gps[tag]))
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            return math.nan
        signs = dict(zip(hemispheres, (1, -1), strict=True))
        return angle * signs.get(str(gps.get(hemisphere_tag, ""))[:1].upper(), math.nan)

    return position(
        degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "EW"),
        degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "NS"),
    )
