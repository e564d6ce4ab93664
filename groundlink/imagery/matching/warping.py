"""The moving image on the fixed image's grid, as a file and as a checkerboard."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rasterio import Affine, warp
from rasterio.enums import ColorInterp, Resampling
from rasterio.windows import Window

from groundlink.core.drafts import replacing
from groundlink.imagery.matching.files import ImageFile, windows
from groundlink.imagery.matching.geometry import (
    Matrix,
    apply,
    corners,
    scale_of,
    scaled,
    scaling,
    translation,
)
from groundlink.imagery.matching.pictures import Array
from groundlink.imagery.scenes.outputs import writing_cog
from groundlink.media.files import StrPath
from groundlink.media.limits import MAX_IMAGE_PIXELS, require_within
from groundlink.media.parts import Box, reduced
from groundlink.media.rasters import Raster, open_raster
from groundlink.media.stills import is_still

_BOARD_SIDE, _SQUARES = 2048, 8
_MOST_VALUES = 1 << 22  # Read at once, over all bands.
_ANY_PLANE = "EPSG:3857"


def write_warped(fixed: ImageFile, moving: ImageFile, matrix: Matrix, out: StrPath) -> None:
    """A TIFF has the fixed image's coordinates. A PNG is a picture, clear where it has no data."""
    if Path(out).suffix.lower() == ".png":
        remedy = "Write a .tif instead."
        require_within(Path(out), math.prod(fixed.size), MAX_IMAGE_PIXELS, "pixels", remedy)
        picture = moving.view(matrix, fixed.size)
        with replacing(out) as draft:
            Image.fromarray(np.dstack([picture.pixels, picture.valid * np.uint8(255)])).save(draft)
    elif is_still(moving.path):
        _write_picture(fixed, moving, matrix, out)
    else:
        _write_values(fixed, moving, matrix, out)


def write_checkerboard(fixed: ImageFile, moving: ImageFile, matrix: Matrix, out: StrPath) -> None:
    """Alternate squares of the two images. Lines that run on across squares are aligned."""
    scale = min(1, _BOARD_SIDE / max(fixed.size))
    size = scaled(fixed.size, scale)
    first, second = fixed.view(scaling(scale), size), moving.view(scaling(scale) @ matrix, size)
    rows, columns = np.indices(first.valid.shape) * _SQUARES // max(size)
    shown = second.valid & ((rows + columns) % 2 == 1)
    with replacing(out) as draft:
        Image.fromarray(np.where(shown[..., None], second.pixels, first.pixels)).save(draft)


def _write_picture(fixed: ImageFile, moving: ImageFile, matrix: Matrix, out: StrPath) -> None:
    with writing_cog(
        out, fixed.size, fixed.georef, 3, "uint8", "cubic", photometric="rgb"
    ) as dataset:
        for box in windows(fixed.size):
            picture = moving.view(translation(-box.x, -box.y) @ matrix, box.size)
            dataset.write(np.moveaxis(picture.pixels, 2, 0), window=Window(*box))
            dataset.write_mask(picture.valid, window=Window(*box))


def _write_values(fixed: ImageFile, moving: ImageFile, matrix: Matrix, out: StrPath) -> None:
    """Every band, in its own type and units, so that radar stays radar."""
    with open_raster(moving.path) as raster:
        given = raster.dataset
        dtype = given.dtypes[0].replace("complex_int16", "complex64")
        has_palette = given.colorinterp[0] == ColorInterp.palette
        # Interpolating class numbers or phases would make up values.
        exact = has_palette or dtype.startswith("complex")
        resampling = "nearest" if exact else "cubic"
        with writing_cog(
            out, fixed.size, fixed.georef, given.count, dtype, resampling, nodata=given.nodata
        ) as dataset:
            if has_palette:
                dataset.write_colormap(1, given.colormap(1))
            for name in ("colorinterp", "descriptions", "scales", "offsets", "units"):
                setattr(dataset, name, getattr(given, name))
            for box in windows(fixed.size):
                to_box = translation(-box.x, -box.y) @ matrix
                covered = np.zeros(box.size[::-1], bool)
                for band in given.indexes:
                    values = _warped_band(raster, band, dtype, to_box, box, exact)
                    if given.colorinterp[band - 1] != ColorInterp.alpha:
                        covered |= ~np.ma.getmaskarray(values)
                    dataset.write(values.filled(given.nodata or 0), band, window=Window(*box))
                if given.nodata is None:
                    dataset.write_mask(covered, window=Window(*box))


def _warped_band(
    raster: Raster, band: int, dtype: str, matrix: Matrix, box: Box, exact: bool
) -> Any:
    under = apply(np.linalg.inv(matrix), corners(box.size))
    margin = 2 + 2 / scale_of(matrix)
    first = np.maximum(under.min(axis=0) - margin, 0).astype(int)
    last = np.minimum(under.max(axis=0) + margin, raster.whole.size).astype(int)
    if (last <= first).any():
        return np.ma.masked_all(box.size[::-1], dtype)
    part = Box(*first.tolist(), *(last - first).tolist())
    size = reduced(part.size, int(np.ceil(np.sqrt(np.prod(part.size) / _MOST_VALUES))))
    values = raster.read((band,), part, size)[0]
    from_read = matrix @ translation(part.x, part.y) @ scaling(*np.divide(part.size, size))
    between_corners = translation(0.5, 0.5) @ from_read @ translation(-0.5, -0.5)
    north_up = Affine.scale(2, -2)  # rasterio takes a transform near the identity for none.

    def resample(plane: Array) -> Array:
        return warp.reproject(
            np.ascontiguousarray(plane),
            np.zeros(box.size[::-1], plane.dtype),
            src_transform=north_up @ Affine(*between_corners[:2].ravel()),
            dst_transform=north_up,
            src_crs=_ANY_PLANE,
            dst_crs=_ANY_PLANE,
            resampling=Resampling.nearest if exact else Resampling.bilinear,
        )[0]

    whole = resample((~np.ma.getmaskarray(values)).astype(np.float32)) > 0.9999
    return np.ma.MaskedArray(resample(values.filled(0)), ~whole)
