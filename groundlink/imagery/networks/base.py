"""The interface of every damage network."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_MEAN = torch.tensor([123.675, 116.28, 103.53]).view(3, 1, 1)
_DEVIATION = torch.tensor([58.395, 57.12, 57.375]).view(3, 1, 1)


class Output(NamedTuple):
    damage: Tensor  # (batch, classes, height, width) logits. Class 0 is the background.
    features: Tensor  # (batch, channels, h, w): what the classifier reads, at any stride.
    buildings: Tensor | None = None  # (batch, 2, height, width) logits of a localisation head.


class DamageNetwork(nn.Module):
    """Maps two batches from `as_input`, with sides that SIDE_MULTIPLE divides, to an Output."""

    def forward(self, before: Tensor, after: Tensor) -> Output:
        raise NotImplementedError


def as_input(pixels: np.ndarray | Tensor) -> Tensor:
    """(batch, height, width, 3) levels from 0 to 255, channels first, standardised as ImageNet."""
    levels = torch.as_tensor(pixels).permute(0, 3, 1, 2).float()
    return (levels - _MEAN.to(levels.device)) / _DEVIATION.to(levels.device)
