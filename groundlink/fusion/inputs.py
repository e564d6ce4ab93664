"""What a fusion head is given: features as tensors, beside their availability mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from groundlink.core.feature_rows import FeatureRows
from groundlink.core.features import Features, Spaces
from groundlink.core.records import Modality

AnyFeatures = Features | FeatureRows

_RESIDENT_BYTES = 2**28  # The paper's bundles take 150 MB.


class Inputs:
    """One matrix for each declared modality, and the availability mask [n, modalities]."""

    def __init__(self, vectors: list[Tensor], mask: Tensor) -> None:
        self.vectors, self.mask = vectors, mask

    @staticmethod
    def of(features: AnyFeatures, modalities: Sequence[Modality], device: str) -> "Inputs":
        mask = torch.tensor(availability(features, modalities), device=device)
        if isinstance(features, FeatureRows):
            if features.bytes_when_read() > _RESIDENT_BYTES:
                return StreamedInputs(features, modalities, mask)
            features = features.read(modalities)
        return Inputs(_matrices(features, modalities, mask.device), mask)

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: Tensor | slice) -> "Inputs":
        return Inputs([matrix[rows] for matrix in self.vectors], self.mask[rows])

    def keeping(self, kept: Tensor) -> "Inputs":
        """Eq. 8: the same bundles, with what `kept` does not mark made unavailable."""
        return Inputs(self.vectors, self.mask & kept)

    def alone(self, modality: int) -> "Inputs":
        """The same bundles, with this as their one declared input."""
        return Inputs([self.vectors[modality]], self.mask[:, modality, None])


class StreamedInputs(Inputs):
    """Reads nothing until `vectors` is asked for, which is meant to happen on a batch."""

    def __init__(self, features: FeatureRows, modalities: Sequence[Modality], mask: Tensor) -> None:
        self._features, self._modalities, self.mask = features, modalities, mask

    @cached_property
    def vectors(self) -> list[Tensor]:  # type: ignore[override]
        return _matrices(self._features.read(self._modalities), self._modalities, self.mask.device)

    def __getitem__(self, rows: Tensor | slice) -> Inputs:
        chosen = self._features.take(rows if isinstance(rows, slice) else rows.cpu().numpy())
        return StreamedInputs(chosen, self._modalities, self.mask[rows])

    def keeping(self, kept: Tensor) -> Inputs:
        return StreamedInputs(self._features, self._modalities, self.mask & kept)

    def alone(self, modality: int) -> Inputs:
        declared = [self._modalities[modality]]
        return StreamedInputs(self._features, declared, self.mask[:, modality, None])


def _matrices(
    features: Features, modalities: Sequence[Modality], device: torch.device
) -> list[Tensor]:
    matrices = []
    for modality in modalities:
        if modality == "satellite":
            post, pre = features.vectors["post"], features.vectors["pre"]
            # With no pre image, the post image stands in both halves: no change was seen.
            pre = np.where(features.present["pre"][:, None], pre, post)
            matrices.append(np.concatenate([pre, post], axis=1))
        else:
            matrices.append(features.vectors[modality])
    return [torch.tensor(matrix, device=device) for matrix in matrices]


@dataclass(frozen=True)
class Examples:
    """Inputs and their class numbers. -1 stands for a class that the head does not have."""

    inputs: Inputs
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: Tensor) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])

    def alone(self, modality: int) -> "Examples":
        """The examples that have this modality, with it as their one declared input."""
        inputs = self.inputs.alone(modality)
        return Examples(inputs, self.targets)[inputs.mask[:, 0]]


@dataclass(frozen=True)
class Batch:
    """One training step. Every row has a modality left."""

    inputs: Inputs
    targets: Tensor
    weights: Tensor  # Of each example in a supervised loss.
    rows: Tensor  # Where each example stands in the training set.

    def tensors(self) -> list[Tensor]:
        return [*self.inputs.vectors, self.inputs.mask, self.targets, self.weights, self.rows]


def availability(features: AnyFeatures, modalities: Sequence[Modality]) -> np.ndarray:
    present = features.present
    return np.stack([present["post" if m == "satellite" else m] for m in modalities], 1)


def input_widths(spaces: Spaces, modalities: Sequence[Modality]) -> list[int]:
    return [spaces[m].dim * (2 if m == "satellite" else 1) for m in modalities]
