"""The figures of a damage report. All tiles are scored, and only a fixed number are read again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import cv2
import numpy as np

from groundlink.core.progress import progress
from groundlink.eval import damage_pictures as pictures
from groundlink.eval.damage import SetScores, score_tiles
from groundlink.eval.embedding_map import laid_out
from groundlink.imagery.datasets import Tiles
from groundlink.imagery.explanations import building_features, grad_cam
from groundlink.imagery.inference import predict_tile
from groundlink.imagery.model import DamageModel
from groundlink.imagery.scores import Confusion
from groundlink.imagery.tiles import Tile, Valid
from groundlink.media.masks import IGNORE, Mask

Row = dict[str, Any]

_SHOWN_OF_A_KIND, _CAMS_OF_A_CLASS = 3, 2
_MAPPED_TILES, _BUILDINGS_OF_A_TILE = 48, 25
_CROP = 384
_SPARSE_SHARE = 0.1  # Of the mean tile's pixels. A few specks are all right or all wrong by chance.


@dataclass(frozen=True)
class _Scored:
    """Pixel counts of one tile. Ground that both the truth and the map leave open is in none."""

    index: int
    areas: list[int]  # Of each true class, after the background.
    right: int
    wrong: int

    @property
    def share(self) -> float:
        return self.right / (self.right + self.wrong)


def illustrate(
    models: Sequence[DamageModel], tiles: Tiles, tta: bool, vote: bool
) -> tuple[SetScores, Row]:
    """The scores, and the page's figures. Grad-CAM and the features are of the first model."""
    scored = []

    def note(index: int, confusion: Confusion) -> None:
        right, wrong = confusion[1:, 1:].trace(), confusion.sum() - confusion.trace()
        if right or wrong:
            scored.append(_Scored(index, confusion[1:].sum(1).tolist(), int(right), int(wrong)))

    scores = score_tiles(models, tiles, tta=tta, vote=vote, each=note)
    colours = tiles.taxonomy.colours

    def panels(tile: Tile, predicted: Mask) -> Row:
        return {
            "id": tile.id,
            "event": tile.event,
            "before": pictures.photo(tile.before),
            "after": pictures.photo(tile.after),
            "truth": pictures.painted(_truth(tile), colours),
            "predicted": pictures.painted(predicted, colours),
        }

    def predict(tile: Tile, valid: Valid | None = None) -> Mask:
        return predict_tile(models, tile.before, tile.after, tta, vote, valid)

    shown, explained = list(_worst_to_best(scored)), list(_richest(scored))
    samples, cams = [], []
    with progress("Drawing", len(shown) + len(explained)) as advance:
        for kind, one in shown:
            tile = tiles[one.index]
            counts = {"kind": kind, "share": one.share, "wrong": one.wrong}
            samples.append(panels(tile, predict(tile, tiles.mapped(one.index))) | counts)
            advance(1)
        for class_id, one in explained:
            tile = _around(tiles[one.index], _truth(tiles[one.index]) == class_id)
            heat = grad_cam(models[0].network, tile, class_id)
            cam = None if heat is None else pictures.heated(tile.after, heat)
            name = tiles.taxonomy.classes[class_id]
            cams.append(panels(tile, predict(tile)) | {"class": name, "cam": cam})
            advance(1)
    legend = dict(zip(tiles.taxonomy.classes, colours, strict=True))
    return scores, {
        "colours": legend | {"not scored": pictures.UNKNOWN_COLOUR},
        "samples": samples,
        "cams": cams,
        "points": _feature_map(models[0], tiles, scored),
    }


def _worst_to_best(scored: Sequence[_Scored]) -> Iterator[tuple[str, _Scored]]:
    """No tile comes twice. Of only a few tiles, the worst are shown first."""
    sizes = [one.right + one.wrong for one in scored]
    least = _SPARSE_SHARE * sum(sizes) / max(1, len(sizes))
    full = (one for one, size in zip(scored, sizes, strict=True) if size >= least)
    ranked = sorted(full, key=lambda one: one.share)
    count = min(_SHOWN_OF_A_KIND, -(-len(ranked) // 3))
    between, best = ranked[count:-count], ranked[count:][::-1]
    typical = between[max(0, len(between) - count) // 2 :]
    for kind, own in ("worst", ranked), ("typical", typical), ("best", best):
        yield from ((kind, one) for one in own[:count])


def _richest(scored: Sequence[_Scored]) -> Iterator[tuple[int, _Scored]]:
    """Each damage class's tiles with the most of it, however well they were mapped."""
    for class_id, areas in enumerate(np.array([one.areas for one in scored]).T, start=1):
        order = np.argsort(-areas, kind="stable")[:_CAMS_OF_A_CLASS]
        yield from ((class_id, scored[row]) for row in order if areas[row])


def _feature_map(model: DamageModel, tiles: Tiles, scored: Sequence[_Scored]) -> list[Row]:
    """The events take turns, so that a small one shows beside a large one."""
    by_event = defaultdict(list)
    for index in np.random.default_rng(0).permutation([s.index for s in scored if any(s.areas)]):
        by_event[tiles.examples[index].event].append(int(index))
    turns = chain.from_iterable(zip_longest(*by_event.values()))
    chosen = [index for index in turns if index is not None][:_MAPPED_TILES]
    points, vectors = [], []
    with progress("Mapping features", len(chosen)) as advance:
        for index in chosen:
            tile = _around(tiles[index], _buildings(tiles[index]) > 0)
            found = building_features(model.network, tile, _buildings(tile), _BUILDINGS_OF_A_TILE)
            about = {"id": tile.id, "kind": "building", "event": tile.event or "no event"}
            points += [about | {"label": model.card.classes[class_id]} for class_id, _ in found]
            vectors += [vector for _, vector in found]
            advance(1)
    return laid_out(points, vectors)


def _truth(tile: Tile) -> Mask:
    return np.full(tile.after.shape[:2], IGNORE, np.uint8) if tile.mask is None else tile.mask


def _buildings(tile: Tile) -> Mask:
    return _truth(tile) * (_truth(tile) != IGNORE)


def _around(tile: Tile, wanted: np.ndarray) -> Tile:
    """The crop that holds the most wanted pixels."""
    height, width = np.minimum(wanted.shape, _CROP)
    sums = cv2.integral(wanted.view(np.uint8))
    bands = sums[height:] - sums[:-height]
    counts = bands[:, width:] - bands[:, :-width]
    corners = np.argwhere(counts == counts.max())
    top, left = corners[np.abs(corners - corners.mean(0)).sum(1).argmin()]
    box = np.s_[top : top + height, left : left + width]
    return replace(tile, before=tile.before[box], after=tile.after[box], mask=_truth(tile)[box])
