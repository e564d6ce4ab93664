"""Images with their validity masks, seen through any affine matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

from groundlink.core.errors import UsageError
from groundlink.imagery.fill import hull, plain_border
from groundlink.imagery.matching.geometry import Matrix, Points, Size, scale_of, scaling

Array = NDArray[Any]


class Source(Protocol):
    """An image in memory or on disk."""

    @property
    def size(self) -> Size: ...

    def view(self, matrix: Matrix, size: Size) -> "Picture":
        """The image moved by `matrix` onto a grid of `size`, without aliasing."""


@dataclass(frozen=True, eq=False)
class Picture:
    pixels: Array  # uint8, (height, width, 3).
    valid: Array  # bool, (height, width).

    @classmethod
    def of_array(cls, image: Array) -> "Picture":
        """Grey or RGB of any type. NaN, masked values and a clear alpha band are nodata."""
        bands = np.ma.masked_invalid(np.ma.atleast_3d(image))
        if np.ndim(image) not in (2, 3) or bands.shape[2] not in (1, 3, 4) or not bands.size:
            raise UsageError(
                f"An array of shape {np.shape(image)} is not an image. "
                "Give (height, width) or (height, width, 3)."
            )
        valid = np.asarray(~np.ma.getmaskarray(bands).any(axis=2))
        values = bands.filled(0)
        if values.shape[2] == 4:
            valid, values = valid & (values[..., 3] > 0), values[..., :3]
        if values.dtype != np.uint8 and valid.any():
            values = np.interp(values, np.percentile(values[valid], [0.5, 99.5]), [0, 255])
        return cls(np.repeat(values.astype(np.uint8), 3 // values.shape[2], axis=2), valid)

    @property
    def size(self) -> Size:
        return self.valid.shape[1], self.valid.shape[0]

    @cached_property
    def side(self) -> float:
        """The side of a square with as many pixels of data."""
        return float(np.sqrt(self.valid.sum()))

    @cached_property
    def grey(self) -> Array:
        return cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)

    @cached_property
    def outline(self) -> Points:
        """The convex hull of the data."""
        return hull(self.valid).astype(float)

    def without_fill(self) -> "Picture":
        return Picture(self.pixels, self.valid & ~plain_border(self.pixels, self.valid))

    def view(self, matrix: Matrix, size: Size) -> "Picture":
        source = self._reduced(max(0, round(-3 * np.log2(scale_of(matrix)))))
        moved = (matrix @ scaling(*np.divide(self.size, source.size)))[:2]
        pixels = cv2.warpAffine(source.pixels, moved, size, borderMode=cv2.BORDER_REPLICATE)
        return Picture(pixels, cv2.warpAffine(source._coverage, moved, size) > 240)

    @cached_property
    def _coverage(self) -> Array:
        return self.valid.astype(np.uint8) * 255

    @cached_property
    def _pyramid(self) -> "dict[int, Picture]":
        return {}

    def _reduced(self, level: int) -> "Picture":
        """Three levels make an octave."""
        if level == 0:
            return self
        if level not in self._pyramid:
            width, height = (max(1, round(side / 2 ** (level / 3))) for side in self.size)
            larger = self._reduced(max(0, level - 3))
            pixels, coverage = (
                cv2.resize(plane, (width, height), interpolation=cv2.INTER_AREA)
                for plane in (larger.pixels, larger._coverage)
            )
            self._pyramid[level] = Picture(pixels, coverage > 240)
        return self._pyramid[level]


def shrink(mask: Array, pixels: int) -> Array:
    """A mask without its rim. The image's own edge is no rim."""
    return cv2.erode(mask.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def blur(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)
