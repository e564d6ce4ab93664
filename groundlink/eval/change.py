"""BRIGHT's protocol for change detection (Appendix H2): tune on validation, score the rest."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np

from groundlink.core.errors import EvidenceError, NothingToTrainError, UsageError
from groundlink.core.progress import progress
from groundlink.core.records import Failure
from groundlink.imagery.change import detection
from groundlink.imagery.change.images import Change, Floats, Images
from groundlink.imagery.change.scores import change_scores
from groundlink.imagery.datasets import Tiles
from groundlink.imagery.examples import Example, list_examples
from groundlink.imagery.protocols import Protocol, partition, shuffled
from groundlink.imagery.scenes.pairs import PairWindow
from groundlink.imagery.tiles import Tile
from groundlink.media.masks import IGNORE
from groundlink.store.snapshot import Snapshot

_POSITIVE = ("destroyed", "changed", "damaged")  # The first of these that the classes have.
_FULL_DETAIL_SIDE = 512
_LEVELS = np.linspace(0, 1, 101)[:-1]
_MULTIPLES = np.geomspace(0.5, 50, 100)
# What tuning chooses from, alike for every method.
_RULES = (
    "the method's own map",
    *(f"difference > {level:.2f}" for level in _LEVELS),
    *(f"difference > {multiple:.2f} x its mean" for multiple in _MULTIPLES),
)


@dataclass(frozen=True)
class ChangeEvaluation:
    rows: list[dict[str, Any]]
    positive: str
    positive_share: float  # Of the scored pixels.
    validation_tiles: int
    scored_tiles: int
    side: int
    notes: list[str]
    failed: list[Failure]


def evaluate_change(
    snapshot: Snapshot,
    methods: Sequence[str],
    side: int,
    taxonomy: str | None = None,
    where: str | None = None,
    limit: int | None = None,
) -> ChangeEvaluation:
    if side < detection.LEAST_SIDE or (limit is not None and limit < 1):
        raise UsageError(f"Give a side of {detection.LEAST_SIDE} or more, and a limit above 0.")
    examples = list_examples(snapshot, taxonomy, "both", where)
    classes = examples.taxonomy.classes
    if (positive := next((name for name in _POSITIVE if name in classes), None)) is None:
        raise UsageError(
            f"The classes of {examples.taxonomy.name} have none that means change. "
            "Score with --taxonomy change."
        )
    areas = Tiles(snapshot, examples).areas
    validation = partition(snapshot, examples.labelled, Protocol(), areas).val
    tuning = {example.id for example in validation}
    rest = shuffled([example for example in examples.labelled if example.id not in tuning])
    failed: list[Failure] = []
    seconds = dict.fromkeys(methods, 0.0)

    def count(chosen: list[Example], title: str) -> tuple[np.ndarray, int]:
        """The confusion of each method under each rule, and how many tiles could be read."""
        tiles, read = Tiles(snapshot, replace(examples, all=chosen)), 0
        total = np.zeros((len(methods), len(_RULES), 2, 2))
        with progress(title, len(tiles)) as advance:
            for index in range(len(tiles)):
                try:
                    total += _count_tile(tiles[index], classes.index(positive), side, seconds)
                    read += 1
                except EvidenceError as error:
                    failed.append(Failure(error.source, error.reason))
                advance(1)
        return total, read

    tuned, tuned_tiles = count(shuffled(validation)[:limit], "Tuning")
    if not (tuned[0, 0, 1].any() and rest):
        raise NothingToTrainError(
            f"The protocol needs validation tiles that show {positive} pixels, and other tiles "
            "to score. Ingest more labelled pairs, or widen --where and --limit."
        )
    scored, scored_tiles = count(rest[:limit], "Scoring")
    rows = [
        _row(method, tuned[m], scored[m]) | {"seconds": seconds[method]}
        for m, method in enumerate(methods)
    ]
    truth = scored[0, 0].sum(axis=1)
    guess = asdict(change_scores(np.outer(truth, (0.5, 0.5))))
    rows.append(dict.fromkeys(rows[0]) | {"method": "random guessing"} | guess)
    notes = list(examples.notes)
    if all(example.split != "val" for example in validation):
        notes.append("The store has no validation split, so a tenth of its training tiles served.")
    share = float(truth[1] / max(1, truth.sum()))
    return ChangeEvaluation(rows, positive, share, tuned_tiles, scored_tiles, side, notes, failed)


def _row(method: str, tuned: np.ndarray, scored: np.ndarray) -> dict[str, Any]:
    validation = [change_scores(confusion).f1 or 0 for confusion in tuned]
    best = int(np.argmax(validation))
    return {
        "method": method,
        **asdict(change_scores(scored[best])),
        "rule": _RULES[best],
        "f1_validation": validation[best],
        "f1_untuned": change_scores(scored[0]).f1,
    }


def _count_tile(tile: Tile, positive: int, side: int, seconds: dict[str, float]) -> np.ndarray:
    """Each working pixel stands for the truth's pixels under it, so the truth is never reduced."""
    height, width = tile.after.shape[:2]
    mask = np.full((height, width), IGNORE) if tile.mask is None else tile.mask
    scale = min(1, side / max(height, width))
    shown = max(2, round(width * scale)), max(2, round(height * scale))
    # A tile shows nodata as black and unlabelled. An unlabelled building is no hint to a method.
    valid = (mask != IGNORE) | (tile.before.any(axis=2) & tile.after.any(axis=2))
    window = detection.without_fill(PairWindow(tile.before, tile.after, valid))
    confusions = []
    for method in seconds:
        run, size = detection.detector(method), detection.working_size(shown, method)
        planes = detection.reduce(window, size)
        images = Images.filled(*planes, detail=min(1, side / _FULL_DETAIL_SIDE) ** 2)
        started = time.process_time()
        change = detection.detect(images, run)
        seconds[method] += time.process_time() - started
        shares = [
            cv2.resize(part.astype(np.float32), size, interpolation=cv2.INTER_AREA)
            for part in ((mask != positive) & (mask != IGNORE), mask == positive)
        ]
        confusions.append(_confusions(change, images, shares) * mask.size / images.valid.size)
    return np.array(confusions)


def _confusions(change: Change, images: Images, shares: list[Floats]) -> np.ndarray:
    """For each rule, a confusion matrix. `shares` are each pixel's unchanged and changed parts."""
    difference = change.difference * images.valid
    mean = difference.sum() / max(1, images.valid.sum())
    order = np.argsort(difference, axis=None)
    cuts = np.searchsorted(difference.ravel()[order], [*_LEVELS, *_MULTIPLES * mean], "right")
    rows = []
    for share in shares:
        below = np.append(0, share.ravel()[order].cumsum(dtype=float))
        unmarked = np.append(share[~change.changed].sum(dtype=float), below[cuts])
        rows.append([unmarked, (below[-1] - unmarked).clip(0)])
    return np.moveaxis(np.array(rows), 2, 0)
