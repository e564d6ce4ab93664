"""Fitting a pair to a damage model: the images that it reads, at a resolution that it knows."""

from collections.abc import Iterator, Sequence

import numpy as np

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.core.geo import distance_km
from groundlink.imagery.model import USUAL_PIXEL_METRES, ModelCard
from groundlink.imagery.scenes.pairs import Pair, open_pair
from groundlink.media.files import StrPath
from groundlink.media.georef import Georef
from groundlink.media.limits import MAX_SCENE_SIDE
from groundlink.media.parts import Box, reduced

_LEEWAY = 3  # How many times finer or coarser than its usual pixel a model still reads well.


def prepare_pair(
    pre: StrPath | None,
    post: StrPath | None,
    cards: Sequence[ModelCard],
    register: bool,
    pixel_metres: float | None,
) -> tuple[Pair, list[str]]:
    """The pair as the first of these models should read it, and any reasons to doubt their map."""
    inputs = cards[0].inputs
    _require_images(inputs, pre, post)
    pre = None if inputs == "post" else pre
    matrix = None
    if register and pre and post:
        from groundlink.imagery.matching.registration import pre_to_post

        matrix = pre_to_post(pre, post)
    pair = open_pair(pre, post, matrix, black_is_nodata=True)
    finest, usual, _ = _known_metres(cards[0])
    pair = pair.resized(_working_size(pair, pixel_metres, usual, min(finest, usual / _LEEWAY)))
    if inputs == "pre":
        pair = pair.alone(pair.pre)
    return pair, list(dict.fromkeys(c for card in cards for c in _cautions(pair, card)))


def _require_images(inputs: str, pre: StrPath | None, post: StrPath | None) -> None:
    lone = {"pre": pre, "post": post}
    if inputs in lone and not lone[inputs]:
        raise UsageError(f"This model reads the {inputs} image alone. Give that image.")
    if inputs not in lone and not (pre and post):
        raise UsageError(
            "This model finds damage by comparing two images, and with one it would miss most. "
            "Give --pre and --post, or train a model with --inputs post."
        )


def _known_metres(card: ModelCard) -> tuple[float, float, float]:
    """The finest, the usual and the coarsest pixel that a model was trained on."""
    finest, coarsest = card.pixel_metres or USUAL_PIXEL_METRES
    return finest, (finest * coarsest) ** 0.5, coarsest


def _cautions(pair: Pair, card: ModelCard) -> Iterator[str]:
    _, usual, coarsest = _known_metres(card)
    for source in (pair.pre.source, pair.post.source):
        metres = _pixel_metres(source.georef)
        if metres and min(metres) > max(coarsest, usual * _LEEWAY):
            yield (
                f"The pixels of {source.path.name} are {min(metres):.1f} m wide, and the model "
                f"knows none over {coarsest:.1f} m. It will miss many buildings."
            )
    after = pair.post.source
    if card.inputs != "pre" and card.sensors and after.sensor not in (None, *card.sensors):
        yield (
            f"{after.path.name} is {after.sensor} imagery, and the model learnt damage only from "
            f"{card.sensors[0]} imagery. Its classes cannot be trusted."
        )


def _working_size(pair: Pair, wanted: float | None, usual: float, finest: float) -> tuple[int, int]:
    """Unless told otherwise, only pixels under `finest` metres are averaged, to about `usual`."""
    metres = _pixel_metres(pair.georef)
    if wanted is None:
        if not metres or max(metres) >= finest:
            return pair.size
        return reduced(pair.size, round(usual / max(metres)))
    if not metres:
        raise EvidenceError(
            pair.post.source.path,
            "it has no coordinates, so the size of its pixels is unknown. Resize the images "
            "yourself, and leave out --pixel-metres.",
        )
    ground = np.multiply(pair.size, metres)
    if not ground.max() / MAX_SCENE_SIDE <= wanted <= ground.min():
        raise EvidenceError(
            pair.post.source.path,
            f"a resolution of {wanted:g} m does not suit it. Choose from "
            f"{ground.max() / MAX_SCENE_SIDE:.2g} to {ground.min():.0f} m.",
        )
    return round(ground[0] / wanted), round(ground[1] / wanted)


def _pixel_metres(georef: Georef | None) -> tuple[float, float] | None:
    """The width and height on the ground of the middle pixel."""
    if georef is None:
        return None
    x, y = georef.size[0] // 2, georef.size[1] // 2
    # Far enough apart that the rounding of degrees does not count.
    places = [georef.locate(Box(x + dx, y + dy, 1, 1))[1:] for dx, dy in ((0, 0), (64, 0), (0, 64))]
    lon, lat = np.array(places, float).T
    width, height = distance_km(lon[0], lat[0], lon[1:], lat[1:]) * 1000 / 64
    return (width, height) if width > 0 and height > 0 else None
