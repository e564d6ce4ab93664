"""DisasterScope's metrics (section 4). A figure that is undefined is None, never NaN."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

RETRIEVAL_METRICS = ("ndcg@10", "map", "hit@1", "hit@5", "hit@10")


def retrieval_scores(scores: np.ndarray, relevant: np.ndarray) -> dict[str, Any]:
    """Means over the queries (rows) that have a relevant candidate (column).

    A figure is its mean over every order of tied candidates, so the store's order cannot help.
    """
    figures = [_one_query(*row) for row in zip(scores, relevant, strict=True) if row[1].any()]
    if not figures:
        return dict.fromkeys(RETRIEVAL_METRICS) | {"queries": 0}
    means = np.mean(figures, axis=0).tolist()
    return dict(zip(RETRIEVAL_METRICS, means, strict=True)) | {"queries": len(figures)}


def _one_query(scores: np.ndarray, relevant: np.ndarray) -> list[float]:
    """In closed form: McSherry and Najork (ECIR 2008). Each array has one value for each rank."""
    _, group, sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    counts = np.bincount(group, relevant)
    tied, good, start, good_before = (
        np.repeat(values, sizes)
        for values in (sizes, counts, sizes.cumsum() - sizes, counts.cumsum() - counts)
    )
    ranks, chance, wanted = np.arange(1, len(scores) + 1), good / tied, int(relevant.sum())
    passed = ranks - 1 - start  # Of the same score.
    precision = (good_before + 1 + passed * (good - 1) / np.maximum(tied - 1, 1)) / ranks
    none_yet = np.cumprod(np.maximum(1 - good / (tied - passed), 0)[:10])
    discounts = 1 / np.log2(ranks[:10] + 1)
    return [
        chance[:10] @ discounts / discounts[:wanted].sum(),
        chance @ precision / wanted,
        *(1 - none_yet[:k][-1] for k in (1, 5, 10)),
    ]


def confusion(truth: Sequence[str], predicted: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Counts with the truth down the rows."""
    position = {label: i for i, label in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), dtype=np.int64)
    for (true, guess), count in Counter(zip(truth, predicted, strict=True)).items():
        counts[position[true], position[guess]] = count
    return counts


def macro_f1(counts: np.ndarray) -> float | None:
    """A class that is neither true of nor predicted for anything has no F1, and is left out."""
    mentions = counts.sum(axis=0) + counts.sum(axis=1)
    defined = mentions > 0
    return (
        float(np.mean(2 * np.diag(counts)[defined] / mentions[defined])) if counts.any() else None
    )


def cohen_kappa(counts: np.ndarray, penalties: np.ndarray | None = None) -> float | None:
    """`penalties` weigh each kind of disagreement. By default, all weigh the same."""
    counts = counts.astype(float)  # Products of a scene's pixel counts would overflow.
    penalties = 1 - np.eye(len(counts)) if penalties is None else penalties
    by_chance = (np.outer(counts.sum(axis=1), counts.sum(axis=0)) * penalties).sum()
    seen = counts.sum() * (counts * penalties).sum()
    return float((by_chance - seen) / by_chance) if by_chance else None


def classification_scores(
    truth: Sequence[str], predicted: Sequence[str], levels: Sequence[str] | None = None
) -> dict[str, Any]:
    """Macro-F1 and accuracy; with ordered `levels`, also MAE (Eq. 5) and quadratic kappa."""
    counts = confusion(truth, predicted, levels or sorted({*truth, *predicted}))
    total = int(counts.sum())
    scores: dict[str, Any] = {
        "macro_f1": macro_f1(counts),
        "accuracy": float(np.trace(counts) / total) if total else None,
    }
    if levels:
        gaps = np.abs(np.subtract.outer(range(len(levels)), range(len(levels))))
        scores["mae"] = float((counts * gaps).sum() / total) if total else None
        scores["qwk"] = cohen_kappa(counts, gaps**2)
    return scores | {"examples": total, "class_counts": dict(sorted(Counter(truth).items()))}
