"""Change over a scene of any size, block by block."""

from collections.abc import Iterator

import cv2
import numpy as np

from groundlink.core.errors import EvidenceError
from groundlink.imagery.change import detection
from groundlink.imagery.change.detection import LEAST_SIDE, Size
from groundlink.imagery.change.images import Change, Flags, Floats, Images
from groundlink.imagery.change.methods import DEFAULT_METHOD
from groundlink.imagery.scenes.pairs import Pair
from groundlink.imagery.scenes.windows import cut
from groundlink.media.parts import Box

_READ_SIDE = 2048  # In the scene's pixels. All other lengths are in working pixels.
_WHOLE_PIXELS = 600_000
_PIECE_SIDE, _MARGIN = 512, 48
_SAMPLE_SIDE, _SAMPLES = 96, 49
_THINNING = 7

Planes = tuple[Floats, Floats, Flags]


def changes(pair: Pair, method: str) -> Iterator[tuple[Box, Change, Flags]]:
    """Boxes that tile the pair's grid, each with its change and its valid pixels."""
    if min(pair.size) < LEAST_SIDE:
        raise EvidenceError(
            pair.post.source.path,
            f"it is {pair.size[0]} x {pair.size[1]}, too small to tell change from the usual. "
            f"Give images of at least {LEAST_SIDE} pixels a side.",
        )
    size = detection.working_size(pair.size, method)
    whole = Box(0, 0, *size)
    if method != DEFAULT_METHOD or size[0] * size[1] <= _WHOLE_PIXELS:
        images = _require_data(pair, Images.filled(*_read(pair, size, whole)))
        change = detection.detect(images, detection.detector(method))
        yield from _enlarged(pair, size, change, whole, whole)
        return

    from groundlink.imagery.change.two_way import fit

    # One model for all pieces, so that a piece that is all changed, or not at all, maps rightly.
    model = fit(_require_data(pair, _sample(pair, size)))
    for piece in cut(whole, _PIECE_SIDE):
        left, top = max(0, piece.x - _MARGIN), max(0, piece.y - _MARGIN)
        right = min(size[0], piece.x + piece.width + _MARGIN)
        bottom = min(size[1], piece.y + piece.height + _MARGIN)
        around = Box(left, top, right - left, bottom - top)
        images = Images.filled(*_read(pair, size, around))
        change = model.detect(images) if images.valid.any() else Change.none(images)
        yield from _enlarged(pair, size, change, around, piece)


def _require_data(pair: Pair, images: Images) -> Images:
    if detection.is_too_small(images):
        raise EvidenceError(
            pair.post.source.path,
            f"it has next to no ground with data in common with {pair.pre.source.path.name}. "
            "Give two images of the same place, cropped to where both have data.",
        )
    shown = [image[images.valid] for image in images.both]
    for layer, own, other in zip((pair.pre, pair.post), shown, shown[::-1], strict=True):
        if _is_one_colour(own, 0) and not _is_one_colour(other, 25):
            raise EvidenceError(
                layer.source.path,
                "it is all one colour, so it shows no ground to compare. Give another image.",
            )
    return images


def _is_one_colour(pixels: Floats, spared_percent: float) -> bool:
    """Leaving out that share of the darkest pixels, and of the brightest."""
    low, high = np.percentile(pixels[::_THINNING], (spared_percent, 100 - spared_percent), axis=0)
    return bool((high - low).max() < 1 / 255)


def _sample(pair: Pair, size: Size) -> Images:
    """A strip of windows drawn evenly from those that hold data."""
    side = min(_SAMPLE_SIDE, *size)
    boxes = [box for box in cut(Box(0, 0, *size), side) if box.size == (side, side)]
    windows: list[Planes] = []
    for index in np.random.default_rng(0).permutation(len(boxes)):
        if (planes := _read(pair, size, boxes[index]))[2].any():
            windows.append(planes)
        if len(windows) == _SAMPLES:
            break
    before, after, valid = map(np.hstack, zip(*windows or [planes], strict=True))
    return Images.filled(before, after, valid)


def _read(pair: Pair, size: Size, box: Box) -> Planes:
    """A box of the pair reduced to `size`."""
    before, after = np.zeros((2, box.height, box.width, 3), np.float32)
    valid = np.zeros((box.height, box.width), bool)
    for part in cut(box, max(1, _READ_SIDE * size[0] // pair.size[0])):
        x, y = part.x - box.x, part.y - box.y
        at = np.s_[y : y + part.height, x : x + part.width]
        window = detection.without_fill(pair.read(_in_scene(pair, size, part)))
        before[at], after[at], valid[at] = detection.reduce(window, part.size)
    return before, after, valid


def _enlarged(
    pair: Pair, size: Size, change: Change, covered: Box, wanted: Box
) -> Iterator[tuple[Box, Change, Flags]]:
    scale = np.divide(size, pair.size)
    planes = change.difference, change.changed.astype(np.float32)
    for box in cut(_in_scene(pair, size, wanted), _READ_SIDE):
        shift = (np.array(box[:2]) + 0.5) * scale - 0.5 - covered[:2]
        matrix, flags = np.c_[np.diag(scale), shift], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        difference, share = (
            cv2.warpAffine(plane, matrix, box.size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            for plane in planes
        )
        valid = detection.without_fill(pair.read(box)).valid
        yield box, Change(difference * valid, (share > 0.5) & valid), valid


def _in_scene(pair: Pair, size: Size, box: Box) -> Box:
    """Boxes that tile the working grid also tile the scene's."""
    corners = np.array([box[:2], np.add(box[:2], box.size)]) * np.divide(pair.size, size)
    start, end = corners.round().astype(int)
    return Box(*start.tolist(), *(end - start).tolist())
