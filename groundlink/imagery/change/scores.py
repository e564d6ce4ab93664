"""Scores of a change map, from 0 to 1. None stands for a score that is undefined."""

from dataclasses import dataclass

import numpy as np

from groundlink.core.metrics import cohen_kappa


@dataclass(frozen=True)
class ChangeScores:
    oa: float | None
    f1: float | None
    iou: float | None
    kappa: float | None
    precision: float | None
    recall: float | None


def change_scores(confusion: np.ndarray) -> ChangeScores:
    """`confusion` has a row for each true class: unchanged, then changed."""
    (kept, false), (missed, found) = confusion.astype(float).tolist()
    return ChangeScores(
        oa=_share(kept + found, kept + false + missed + found),
        f1=_share(2 * found, 2 * found + false + missed),
        iou=_share(found, found + false + missed),
        kappa=cohen_kappa(confusion),
        precision=_share(found, found + false),
        recall=_share(found, found + missed),
    )


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
