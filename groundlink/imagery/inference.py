"""From a pair of images to damage classes: the one decision rule, for tiles and for scenes."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from groundlink.core.errors import UsageError
from groundlink.imagery.model import DamageModel, RunnableModel
from groundlink.imagery.runtimes.base import Probabilities, average
from groundlink.imagery.scenes.windows import Windows
from groundlink.imagery.tiles import Pixels, Valid
from groundlink.media.masks import Mask

if TYPE_CHECKING:
    from groundlink.imagery.networks.base import DamageNetwork

Labels = NDArray[np.int32]  # (height, width): a number for each building, and 0 elsewhere.


def predict_tile(
    models: Sequence[DamageModel],
    before: Pixels,
    after: Pixels,
    tta: bool = False,
    vote: bool = False,
    valid: Valid | None = None,
) -> Mask:
    """Classes for two arrays of one size. As in a scene, no building is found outside `valid`.

    `vote` gives all the pixels of a building one class.
    """
    require_ensemble(models)
    probabilities = tile_probabilities([model.network for model in models], before, after, tta)
    classes = decide(probabilities)
    if valid is not None:
        classes *= valid
    if vote:
        labels, count = label_buildings(classes)
        winners = elect(tally(labels, count, probabilities))
        classes = np.append(np.uint8(0), winners)[labels]
    return classes


def tile_probabilities(
    networks: Sequence["DamageNetwork"], before: Pixels, after: Pixels, tta: bool = False
) -> Probabilities:
    """The networks' mean, in fp32, on the device that holds the weights."""
    from groundlink.imagery.runtimes.pytorch import TorchRuntime

    if before.shape != after.shape:
        raise UsageError(f"The images are {before.shape} and {after.shape}. Align them first.")
    runtimes = [TorchRuntime(network) for network in networks]
    windows = Windows.over((after.shape[1], after.shape[0]))

    def run(x: int, y: int, across: int, down: int) -> Probabilities:
        pre, post = (windows.pad(image[y : y + down, x : x + across]) for image in (before, after))
        return average(runtimes, pre[None], post[None], tta)[0]

    blocks = windows.blend(run(*box) for box in windows.boxes)
    rows = groupby(blocks, lambda found: found[0].y)
    return np.block([[block for _, block in row] for _, row in rows])


def require_ensemble(models: Sequence[RunnableModel]) -> None:
    """Averaging makes sense only over models that read and tell the same things."""
    if not models:
        raise UsageError("No damage model was given. Name at least one run.")
    first = models[0].card
    for card in (model.card for model in models[1:]):
        if (card.classes, card.inputs) != (first.classes, first.inputs):
            raise UsageError(
                f"A model of {first.taxonomy} classes on {first.inputs} inputs cannot be averaged "
                f"with one of {card.taxonomy} classes on {card.inputs} inputs. "
                "Choose runs that share their classes and inputs."
            )


def decide(probabilities: Probabilities) -> Mask:
    """A pixel is a building if that is likelier than not, and takes its likeliest damage class."""
    buildings = probabilities[0] < 0.5
    classes = np.zeros(buildings.shape, np.uint8)
    classes[buildings] = probabilities[1:, buildings].argmax(axis=0) + 1
    return classes


def label_buildings(classes: Mask) -> tuple[Labels, int]:
    """Number the buildings from 1: pixels that share a side belong to the same one."""
    import cv2

    count, labels = cv2.connectedComponents((classes > 0).view(np.uint8), connectivity=4)
    return np.asarray(labels, np.int32), count - 1


def tally(labels: Labels, count: int, probabilities: Probabilities) -> NDArray[np.float64]:
    """(buildings, classes): each class's probability, summed over a building's pixels."""
    inside = labels > 0
    owners = labels[inside] - 1
    return np.column_stack([np.bincount(owners, plane[inside], count) for plane in probabilities])


def elect(votes: NDArray[np.float64]) -> NDArray[np.uint8]:
    """The damage class that wins each row of a tally."""
    return (votes[:, 1:].argmax(axis=1) + 1).astype(np.uint8)
