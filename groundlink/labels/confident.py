"""Confident learning (Northcutt et al. 2021) on out-of-fold predictions. Arrays in, arrays out."""

from collections.abc import Iterator, Sequence

import numpy as np

FOLDS = 5

_INVERSE_PENALTY = 2.0  # For blocks whose rows have a mean squared length of 1.


def folds_of(groups: np.ndarray, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows to fit and rows to predict, with no group in both. One group gives no folds."""
    from sklearn.model_selection import GroupKFold

    if (count := min(FOLDS, len(np.unique(groups)))) > 1:
        yield from GroupKFold(count, shuffle=True, random_state=seed % 2**32).split(
            groups, groups=groups
        )


def side_by_side(blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Blocks of vectors, each centred and of even spread. An absent row, of zeros, stays so."""
    scaled = []
    for block in blocks:
        if (present := np.asarray(block.any(axis=1))).any():
            centred = (block - block[present].mean(axis=0)) * present[:, None]
            scaled.append(centred / max(np.linalg.norm(centred) / present.sum() ** 0.5, 1e-6))
    return np.hstack(scaled, dtype=np.float32)


def out_of_fold(
    vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: int, seed: int
) -> np.ndarray:
    """[n, classes] from logistic regressions that never saw the row's group.

    A row is NaN if nothing was left to learn from, or if its fold holds all of a class that is
    too common to be a slip.
    """
    from sklearn.linear_model import LogisticRegression

    probabilities = np.full((len(labels), classes), np.nan)
    common = np.bincount(labels, minlength=classes) >= FOLDS
    for fitted, held in folds_of(groups, seed):
        taught = np.unique(labels[fitted])
        probabilities[held] = 0
        if len(taught) == 1:
            probabilities[held, taught[0]] = 1
        else:
            model, rows = LogisticRegression(tol=1e-3, max_iter=300), vectors[fitted]
            # Weights stand for `C`, which scikit-learn 1.10 renames.
            model.fit(rows, labels[fitted], sample_weight=np.full(len(rows), _INVERSE_PENALTY))
            probabilities[np.ix_(held, taught)] = model.predict_proba(vectors[held])
        probabilities[held[common[labels[held]] & ~np.isin(labels[held], taught)]] = np.nan
    return probabilities


def confident_classes(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's column in the confident joint, or -1 if it is confidently of no class.

    A class's threshold is the mean probability that it gets among the rows labelled with it.
    """
    classes = probabilities.shape[1]
    counts = np.bincount(labels, minlength=classes)
    totals = np.bincount(labels, probabilities[np.arange(len(labels)), labels], classes)
    thresholds = np.where(totals > 0, totals / np.maximum(counts, 1), np.inf)
    above = probabilities >= thresholds - 1e-9
    return np.where(above.any(axis=1), np.where(above, probabilities, -1).argmax(axis=1), -1)
