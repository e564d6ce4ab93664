"""Writing a pair's change map and difference image, and scoring the map on the way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from groundlink.core.damage_classes import damage_taxonomy
from groundlink.core.drafts import replacing
from groundlink.core.errors import EvidenceError
from groundlink.core.progress import progress
from groundlink.imagery.change.scenes import changes
from groundlink.imagery.change.scores import ChangeScores, change_scores
from groundlink.imagery.scenes.outputs import NODATA, writing_classes
from groundlink.imagery.scenes.pairs import Pair
from groundlink.imagery.scores import confusion_of
from groundlink.media.limits import MAX_IMAGE_PIXELS, require_within
from groundlink.media.masks import Colour, Mask
from groundlink.media.parts import Box, Crop
from groundlink.media.truths import read_truth, require_raster_truth

_CLASSES = damage_taxonomy("change")
_TRUTH = {"0": "unchanged", "1": "changed", "255": "changed"}
_GREYS = [(level, level, level) for level in range(NODATA)]


@dataclass(frozen=True)
class Summary:
    changed_share: float  # Of the valid pixels.
    valid_share: float
    scores: ChangeScores | None


def map_change(
    pair: Pair, method: str, outs: Sequence[Path], difference: Path | None, truth: Path | None
) -> Summary:
    """Each of `outs` gets the map, as a PNG or a GeoTIFF by its name."""
    truth_in = truth and _truth_reader(truth, pair)
    counts, confusion = np.zeros(NODATA + 1, np.int64), np.zeros((2, 2), np.int64)
    pixels = pair.size[0] * pair.size[1]
    with ExitStack() as stack:
        maps = [stack.enter_context(_writer(out, pair, method, _CLASSES.colours)) for out in outs]
        levels = difference and stack.enter_context(_writer(difference, pair, method, _GREYS))
        advance = stack.enter_context(progress("Mapping change", pixels))
        for box, change, valid in changes(pair, method):
            classes = np.where(valid, change.changed.view(np.uint8), np.uint8(NODATA))
            counts += np.bincount(classes.ravel(), minlength=len(counts))
            for write in maps:
                write(box, classes)
            if levels:
                shades = (change.difference * (len(_GREYS) - 1)).round().astype(np.uint8)
                levels(box, np.where(valid, shades, np.uint8(NODATA)))
            if truth_in:
                confusion += confusion_of(truth_in(box)[valid], classes[valid], 2)
            advance(classes.size)
    known = int(counts[:2].sum())
    scores = change_scores(confusion) if truth else None
    return Summary(int(counts[1]) / known, known / pixels, scores)


def _truth_reader(truth: Path, pair: Pair) -> Callable[[Box], Mask]:
    scene = next((x.source.path for x in (pair.post, pair.pre) if x.mapping is None), None)
    if scene is None:
        raise EvidenceError(
            truth,
            "its scene is placed by control points, so the map has another grid. Warp the scene "
            "and the truth onto one grid first.",
        )
    require_raster_truth(truth, _TRUTH, scene)
    id_of = _CLASSES.classes.index
    return lambda box: read_truth(truth, "raster", _TRUTH, id_of, scene, Crop(box, pair.size))


@contextmanager
def _writer(
    out: Path, pair: Pair, method: str, colours: Sequence[Colour]
) -> Iterator[Callable[[Box, Mask], None]]:
    if out.suffix.lower() != ".png":
        with writing_classes(out, pair.size, pair.georef, colours, {"method": method}) as write:
            yield write
        return
    require_within(out, pair.size[0] * pair.size[1], MAX_IMAGE_PIXELS, "pixels", "Name it .tif.")
    # From black to white, with nodata black too: a PNG's reader would take any other for change.
    greys = np.zeros(NODATA + 1, np.uint8)
    greys[: len(colours)] = np.linspace(0, 255, len(colours)).round()
    picture = Image.new("L", pair.size)
    with replacing(out) as draft:
        yield lambda box, values: picture.paste(Image.fromarray(greys[values]), box[:2])
        picture.save(draft)
