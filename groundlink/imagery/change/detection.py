"""Running any method on a pair that fits in memory."""

import importlib
from collections.abc import Callable

import cv2
import numpy as np

from groundlink.imagery.change.images import Change, Flags, Floats, Images, blur
from groundlink.imagery.change.methods import DEFAULT_METHOD
from groundlink.imagery.fill import black_border
from groundlink.imagery.scenes.pairs import PairWindow

Size = tuple[int, int]
Detector = Callable[[Images], Change]

LEAST_SIDE = 32
MOST_REDUCTION = 8  # Of the default method.

_LEAST_PIXELS = 256
# The default's filters span a few working pixels, so this is also what sets their reach.
_DEFAULT_PIXELS, _PUBLISHED_PIXELS = 160_000, 600_000
_RELIT = 0.03  # Of the full range of brightness.
_FLATTEST_CURVE = 0.25


def detector(method: str) -> Detector:
    return importlib.import_module(f"{__package__}.{method.replace('-', '_')}").detect


def detect(images: Images, run: Detector) -> Change:
    """The published methods always find some change, so they are not asked where there is none."""
    if is_too_small(images) or _is_relit(images):
        return Change.none(images)
    difference, changed = run(images)
    return Change(difference.astype(np.float32), changed & images.valid)


def is_too_small(images: Images) -> bool:
    return images.valid[::2, ::2].sum() * 4 < _LEAST_PIXELS


def working_size(size: Size, method: str) -> Size:
    """The published methods draw a fixed number of regions, so more pixels would not serve them."""
    if method == DEFAULT_METHOD:
        factor = min((size[0] * size[1] / _DEFAULT_PIXELS) ** 0.5, MOST_REDUCTION)
    else:
        factor = (size[0] * size[1] / _PUBLISHED_PIXELS) ** 0.5
    factor = max(1, min(factor, min(size) / LEAST_SIDE))
    return round(size[0] / factor), round(size[1] / factor)


def reduce(window: PairWindow, size: Size) -> tuple[Floats, Floats, Flags]:
    """Means of the valid pixels. A new pixel is valid if most of it was."""

    def shrink(plane: np.ndarray) -> Floats:
        return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)

    cover = shrink(window.valid)
    before, after = (
        shrink(pixels * window.valid[..., None]) / (255 * cover.clip(0.5)[..., None])
        for pixels in (window.before, window.after)
    )
    return before, after, cover > 0.5


def without_fill(window: PairWindow) -> PairWindow:
    valid = window.valid & ~black_border(window.before) & ~black_border(window.after)
    return window._replace(valid=valid)


def _is_relit(images: Images) -> bool:
    """Whether a rising tone curve for each band turns one image into the other, everywhere."""
    return any(
        all(_follows(source[..., band], target[..., band], images.valid) for band in range(3))
        for source, target in (images.both, images.both[::-1])
    )


def _follows(source: Floats, target: Floats, valid: Flags) -> bool:
    # A flat curve turns any image into a plain one, whatever has appeared in it.
    if np.ptp(target[valid]) < _FLATTEST_CURVE * np.ptp(source[valid]):
        return False
    levels = (source * 255).round().astype(np.uint8)
    counts = np.bincount(levels[valid], minlength=256)
    middles = counts.cumsum() - counts // 2 - 1
    curve = np.sort(target[valid])[middles.clip(0)]
    return bool(np.abs(blur((target - curve[levels]) * valid, 1.5)).max() < _RELIT)
