"""One image of a pair, read by windows and shown as training shows it, with its valid pixels."""

from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from groundlink.imagery.fill import wide_black
from groundlink.imagery.tiles import Pixels, Valid
from groundlink.media.georef import Georef, Points
from groundlink.media.info import Sensor
from groundlink.media.parts import Box, reduced
from groundlink.media.rasters import open_raster
from groundlink.media.stills import is_still, open_still, read_still, upright

Mapping = Callable[[Points], Points]  # Between pixel grids, each with (0, 0) at its corner.

_OVERSAMPLING = 4  # Samples averaged along each side of a reduced pixel.
_LATTICE = 32  # A mapping is computed this many pixels apart, and interpolated between.


class View(NamedTuple):
    pixels: Pixels  # Black where there is no data.
    valid: Valid


class Source:
    """A scene has one stretch for all its windows. A JPEG or PNG is decoded whole."""

    def __init__(self, path: Path, black_is_nodata: bool = False) -> None:
        self.path = path
        self._black_is_nodata = black_is_nodata
        self._still = self._alpha = None
        self.georef: Georef | None = None
        self.sensor: Sensor | None = None
        self.strip_bytes = 0  # Of one row, if the file can only be decoded in whole rows.
        if is_still(path):
            self._still = read_still(path, None)
            self.size = self._still.size
            with open_still(path) as image:
                if image.has_transparency_data:
                    self._alpha = upright(image).convert("RGBA").getchannel("A")
        else:
            with open_raster(path) as raster:
                self.sensor = raster.describe().sensor
                self.size, self.georef = raster.whole.size, raster.georef
                if raster.dataset.block_shapes[0][1] == self.size[0]:
                    depth = raster.read((1,), Box(0, 0, 1, 1), (1, 1)).itemsize
                    self.strip_bytes = self.size[0] * raster.dataset.count * depth

    def keeping_black(self) -> "Source":
        """The same image, in which only what the file declares is nodata."""
        other = copy(self)
        other._black_is_nodata = False
        return other

    def read(self, box: Box, factor: int = 1) -> View:
        """A box, averaged to be `factor` times smaller."""
        size, samples = reduced(box.size, factor), min(factor, _OVERSAMPLING)
        view = self._sample(box, (size[0] * samples, size[1] * samples))
        return (
            _resampled(view, cv2.resize, size, interpolation=cv2.INTER_AREA)
            if samples > 1
            else view
        )

    def read_through(self, mapping: Mapping, box: Box) -> View:
        """A box of another grid, whose pixels `mapping` takes to this image's."""
        across, down = (np.arange(-1, length // _LATTICE + 2) + 0.5 for length in box.size)
        lattice = np.array(np.meshgrid(box.x + across * _LATTICE, box.y + down * _LATTICE))
        nodes = mapping(lattice.reshape(2, -1)).reshape(lattice.shape)
        nothing = View(np.zeros((*box.size[::-1], 3), np.uint8), np.zeros(box.size[::-1], bool))
        if not np.isfinite(nodes).all():
            return nothing
        spacing = min(np.hypot(*np.diff(nodes, axis=axis)).mean() for axis in (1, 2)) / _LATTICE
        factor = max(1, min(int(spacing + 0.01), *self.size))
        # In whole reduced pixels, so that neighbouring windows average the same ones.
        nodes, extent = nodes / factor, np.divide(self.size, factor)
        start = np.clip(nodes.min(axis=(1, 2)) - 1, 0, extent).astype(int)
        end = np.clip(nodes.max(axis=(1, 2)) + 2, 0, extent).astype(int)
        if (end <= start).any():
            return nothing
        view = self.read(Box(*(np.append(start, end - start) * factor).tolist()), factor)
        nodes, (columns, rows) = nodes - start[:, None, None], extent - start
        x, y = (
            cv2.resize(plane.astype(np.float32), None, fx=_LATTICE, fy=_LATTICE)[
                _LATTICE : _LATTICE + box.height, _LATTICE : _LATTICE + box.width
            ]
            for plane in nodes
        )
        pixels, valid = _resampled(
            view, cv2.remap, x - 0.5, y - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
        )
        return _blanked(pixels, valid & (x >= 0) & (x <= columns) & (y >= 0) & (y <= rows))

    def _sample(self, box: Box, size: tuple[int, int]) -> View:
        if self._still:
            corners = box.x, box.y, box.x + box.width, box.y + box.height
            pixels = np.array(self._still.crop(corners).resize(size))
            stored, valid = np.moveaxis(pixels, 2, 0), np.ones(size[::-1], bool)
            if self._alpha:
                valid = np.asarray(self._alpha.crop(corners).resize(size)) > 127
        else:
            with open_raster(self.path) as raster:
                values = raster.read(raster.rendering.bands, box, size)
                pixels = raster.rendering.apply(values)
            stored, valid = values.data, np.asarray(~values.mask.all(axis=0))
        if self._black_is_nodata and not stored[0].all():
            valid &= ~wide_black(stored)
        return _blanked(pixels, valid)


def _resampled(view: View, resample: Callable[..., Any], *values: Any, **options: Any) -> View:
    """A new pixel is valid only if all that it is made from are, so nodata never darkens data."""
    valid = resample(view.valid * np.uint8(255), *values, **options) == 255
    return _blanked(resample(view.pixels, *values, **options), valid)


def _blanked(pixels: Pixels, valid: Valid) -> View:
    if not valid.all():
        pixels[~valid] = 0
    return View(pixels, valid)
