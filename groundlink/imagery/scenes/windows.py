"""Cutting an image into overlapping windows, and blending their results without seams."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from groundlink.imagery.runtimes.base import Probabilities
from groundlink.imagery.tiles import SIDE_MULTIPLE
from groundlink.media.parts import Box

WINDOW_SIDE = 1152
OVERLAP = 128  # The default network's classes are doubtful up to 64 pixels from a window's edge.


@dataclass(frozen=True)
class Windows:
    """Windows of one size that cover an image, row by row. The last may pass its edges a little.

    All start at multiples of SIDE_MULTIPLE, so a network's strides fall on the same pixels in each.
    """

    size: tuple[int, int]  # The image's width and height.
    window: tuple[int, int]
    lefts: tuple[int, ...]
    tops: tuple[int, ...]

    @classmethod
    def over(cls, size: tuple[int, int]) -> "Windows":
        (width, lefts), (height, tops) = map(_spread, size)
        return cls(size, (width, height), lefts, tops)

    @property
    def boxes(self) -> list[Box]:
        """The part of each window that is inside the image."""
        (width, height), (across, down) = self.size, self.window
        return [
            Box(x, y, min(across, width - x), min(down, height - y))
            for y, x in product(self.tops, self.lefts)
        ]

    def pad(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A box's (height, width, 3) pixels at the size of a window."""
        rows, columns = self.window[1] - pixels.shape[0], self.window[0] - pixels.shape[1]
        if not (rows or columns):
            return pixels
        return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "reflect")

    def blend(self, results: Iterable[Probabilities]) -> Iterator[tuple[Box, Probabilities]]:
        """Turn each window's result, in order, into a finished block. The blocks tile the image.

        Only the overlaps that wait for a neighbour are kept. The results are changed in place.
        """
        windows = iter(results)
        rights, bottoms = (*self.lefts[1:], self.size[0]), (*self.tops[1:], self.size[1])
        above: dict[int, Probabilities] = {}
        for top, bottom in zip(self.tops, bottoms, strict=True):
            beside = None
            for left, right in zip(self.lefts, rights, strict=True):
                box, window = Box(left, top, right - left, bottom - top), next(windows)
                if beside is not None:
                    _fade(beside.swapaxes(1, 2), window.swapaxes(1, 2))
                beside, window = window[:, :, box.width :], window[:, :, : box.width]
                if left in above:
                    _fade(above[left], window)
                above[left] = window[:, box.height :].copy()
                yield box, window[:, : box.height]


def cut(box: Box, side: int) -> list[Box]:
    """Squares that do not overlap, row by row. The last of each row and column may be smaller."""
    return [
        Box(box.x + x, box.y + y, min(side, box.width - x), min(side, box.height - y))
        for y, x in product(range(0, box.height, side), range(0, box.width, side))
    ]


def _spread(length: int) -> tuple[int, tuple[int, ...]]:
    """The fewest windows that cover `length`, each as short as can be: their side and starts."""
    cells, longest, shared = (-(-n // SIDE_MULTIPLE) for n in (length, WINDOW_SIDE, OVERLAP))
    count = max(1, -(-(cells - shared) // (longest - shared)))
    side = -(-(cells + (count - 1) * shared) // count)
    starts = (index * (cells - side) // max(1, count - 1) for index in range(count))
    return side * SIDE_MULTIPLE, tuple(start * SIDE_MULTIPLE for start in starts)


def _fade(earlier: Probabilities, window: Probabilities) -> None:
    """Fade from `earlier` into the first rows of `window`. Neither counts near its own edge."""
    rows = earlier.shape[1]
    middle_half = np.linspace(-0.5, 1.5, rows, dtype=np.float32).clip(0, 1)
    share = np.sin(middle_half * (np.pi / 2)) ** 2
    window[:, :rows] = earlier + share[:, None] * (window[:, :rows] - earlier)
