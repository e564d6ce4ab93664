"""Fill: what a file holds where it has no data, and does not declare as nodata.

Turning, shifting or a swath's edge leaves it as a border. Each job takes the rule whose mistakes
cost it least.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from groundlink.imagery.tiles import Pixels, Valid

Fill = NDArray[np.bool_]  # (height, width)

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_BLEED = np.ones((7, 7), np.uint8)  # Resampling and JPEG carry a fill 3 pixels into the image.
_WIDE = np.ones((33, 33), np.uint8)  # No shadow is exactly 0 over a square this large.
_LEAST_BORDER = 64  # Fewer black pixels in a corner are speckle or shadow.
_NEARLY_BLACK = 6  # JPEG leaves a black fill a little above 0.


def wide_black(bands: NDArray[Any]) -> Fill:
    """Wide areas of exactly 0, in a (bands, height, width) array of stored values.

    For damage maps, whose windows must agree where they overlap, and so judge only what is near.
    """
    black = (bands[0] == 0) & (bands[len(bands) // 2] == 0) & (bands[-1] == 0)
    return cv2.morphologyEx(black.view(np.uint8), cv2.MORPH_OPEN, _WIDE) > 0


def black_border(pixels: Pixels) -> Fill:
    """Black outside the hull of the rest. For change, where any other plain area may be a flood."""
    if pixels[[0, 0, -1, -1], [0, -1, 0, -1]].any(axis=1).all():
        return np.zeros(pixels.shape[:2], bool)
    level = pixels.max(axis=2)
    if _outside(level > 0).sum() < _LEAST_BORDER:  # Dark water is seldom exactly 0 throughout.
        return np.zeros(level.shape, bool)
    return _border(_lit(level))


def plain_border(pixels: Pixels, valid: Valid) -> Fill:
    """What lies outside the hull of all detail, in any colour.

    For matching, which loses nothing with a plain area, and would align a border's own edge.
    """
    level = pixels.max(axis=2)
    textured = cv2.morphologyEx(level, cv2.MORPH_GRADIENT, _NEIGHBOURS) > 0
    return _border(valid & textured & _lit(level))


def hull(mask: NDArray[np.bool_]) -> NDArray[Any]:
    """The x, y of each corner of the convex hull of a mask that is not empty."""
    rim = mask & (cv2.erode(mask.view(np.uint8), _NEIGHBOURS, borderValue=0) == 0)
    return cv2.convexHull(cv2.findNonZero(rim.view(np.uint8))).reshape(-1, 2)


def _lit(level: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return cv2.medianBlur(level, 5) > _NEARLY_BLACK


def _border(content: NDArray[np.bool_]) -> Fill:
    return cv2.dilate(_outside(content).view(np.uint8), _BLEED) > 0


def _outside(content: NDArray[np.bool_]) -> Fill:
    """Black water inside the hull stays."""
    inside = np.zeros(content.shape, np.uint8)
    if content.any():
        cv2.fillConvexPoly(inside, hull(content), 1)
    return inside == 0
