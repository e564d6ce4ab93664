"""Label masks, from images or from polygons, as (height, width) arrays of class ids."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from groundlink.core.errors import EvidenceError
from groundlink.media.files import FileVersion, StrPath, file_version
from groundlink.media.limits import MAX_IMAGE_PIXELS, require_within
from groundlink.media.parts import Crop
from groundlink.media.stills import is_still, open_still, upright

if TYPE_CHECKING:
    from shapely import Geometry

IGNORE = 255

Colour = tuple[int, int, int]
Classes = Mapping[int, int] | Mapping[Colour, int] | Mapping[int | Colour, int]
Mask = NDArray[np.uint8]

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)


class _Paint(NamedTuple):
    value: int | None  # A grey level or palette index. A colour has none.
    colour: tuple[int, ...]


# One number a pixel, and what each number that occurs stands for, in order. None is nodata.
_Coded = tuple[NDArray[Any], dict[int, _Paint | None]]


def read_mask(path: StrPath, classes: Classes | None = None, crop: Crop | None = None) -> Mask:
    """A mask image as class ids. `classes` maps stored values, or RGB colours, to ids or IGNORE.

    Without `classes`, black and white are 0 and 1, and any other values are ids already.
    `crop` gives that part alone, at the size of its box.
    """
    path = Path(path)
    codes, paints = (_read_still_codes if is_still(path) else _read_raster_codes)(path, crop)
    known: dict[Any, int] = dict(classes.items()) if classes else {n: n for n in range(256)}
    if set(known) in ({0, 1}, {0, 255}, {_BLACK, _WHITE}) or not classes:
        off, on = (known[key] for key in sorted(known)[:2])
        if all(paint.colour in (_BLACK, _WHITE) for paint in paints.values() if paint):
            known = {_BLACK: off, _WHITE: on}
        else:
            known |= {0: off, 1: on}

    def class_of(paint: _Paint | None) -> int:
        if paint is None:
            return IGNORE
        key = paint.colour if paint.colour in known or paint.value is None else paint.value
        if key not in known:
            raise EvidenceError(
                path,
                f"the mask holds {key}, which is no known class. Add it to the class mapping, "
                "or if the mask is a JPEG, use the lossless original.",
            )
        return known[key]

    ids = np.array([class_of(paint) for paint in paints.values()], np.uint8)
    return ids[np.searchsorted(list(paints), codes)]


@lru_cache(maxsize=2)
def _decoded(version: FileVersion) -> Image.Image:
    """A PNG cannot be read by windows, so it is kept between them."""
    with open_still(version.path) as image:
        return upright(image).convert("L" if image.mode == "1" else image.mode)


def _read_still_codes(path: Path, crop: Crop | None) -> _Coded:
    image = _decoded(file_version(path))
    palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
    if crop:
        x, y, width, height = crop.within(image.size)
        window = image.crop((x, y, x + width, y + height))
        image = window.resize(crop.box.size, Image.Resampling.NEAREST)
    return _code(np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0), palette)


def _read_raster_codes(path: Path, crop: Crop | None) -> _Coded:
    from groundlink.media.rasters import open_raster
    from groundlink.media.rendering import palette_of

    with open_raster(path) as raster:
        box, dataset = crop.within(raster.whole.size) if crop else raster.whole, raster.dataset
        size = (crop.box if crop else box).size
        require_within(path, size[0] * size[1], MAX_IMAGE_PIXELS, "pixels", "Cut it into tiles.")
        bands = raster.read((1, 2, 3) if dataset.count >= 3 else (1,), box, size).data
        if len(bands) >= 3 and not np.array_equal(bands, bands.real.clip(0, 255).round()):
            raise EvidenceError(path, "the mask's colours are not 8-bit. Save it as 8-bit RGB.")
        codes, paints = _code(bands.real, palette_of(dataset))
        for code in paints:
            # Tools declare 0 as nodata to draw the background clear. It is still a class.
            if math.isnan(code) or (code == dataset.nodata != 0 and len(bands) == 1):
                paints[code] = None
    return codes, paints


def _code(bands: NDArray[Any], palette: NDArray[Any] | None) -> _Coded:
    def paint(code: int) -> _Paint:
        if len(bands) >= 3:
            red, green, blue = code >> 16, code >> 8 & 255, code & 255
            return _Paint(red if red == green == blue else None, (red, green, blue))
        if palette is not None and 0 <= code < len(palette):
            return _Paint(code, tuple(palette[code].tolist()))
        return _Paint(code, (code,) * 3)

    codes = bands[0]
    if len(bands) >= 3:
        codes = codes.astype(np.int32) << 16 | bands[1].astype(np.int32) << 8
        codes |= bands[2].astype(np.int32)
    return codes, {code: paint(code) for code in np.unique(codes).tolist()}


def rasterise(polygons: "Iterable[tuple[Geometry, int]]", width: int, height: int) -> Mask:
    """Draw (polygon in pixels, class id) pairs on 0, in order. A pixel's centre decides."""
    from rasterio.features import rasterize

    shapes = [(polygon, label) for polygon, label in polygons if not polygon.is_empty]
    mask = np.zeros((height, width), np.uint8)
    return rasterize(shapes, out=mask) if shapes else mask
