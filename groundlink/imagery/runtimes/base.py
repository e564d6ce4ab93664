"""The interface of a runtime, and the averaging of several networks and views."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from groundlink.core.errors import ModelError

Batch = NDArray[np.uint8]  # (batch, height, width, 3), with sides that SIDE_MULTIPLE divides.
Probabilities = NDArray[np.float32]  # (..., classes, height, width)

_FLIPS = ((), (1,), (2,), (1, 2))  # Axes of a batch.


class Runtime(Protocol):
    def __call__(self, before: Batch, after: Batch) -> Probabilities:
        """The softmax of the network's damage logits."""


def average(runtimes: Sequence[Runtime], before: Batch, after: Batch, tta: bool) -> Probabilities:
    """The mean over an ensemble and, with `tta`, over four mirror images of the pair."""
    flips = _FLIPS if tta else _FLIPS[:1]
    views = (
        np.flip(
            runtime(*(np.ascontiguousarray(np.flip(batch, axes)) for batch in (before, after))),
            tuple(axis + 1 for axis in axes),
        )
        for runtime in runtimes
        for axes in flips
    )
    total = next(views)
    for view in views:
        total += view
    if (count := len(runtimes) * len(flips)) > 1:
        total /= count
    if np.isnan(total[:, 0]).any():  # They would read as open ground.
        raise ModelError(
            "The damage model gives values that are not numbers: its training diverged, or its "
            "weights are damaged. Train or import it again."
        )
    return total
