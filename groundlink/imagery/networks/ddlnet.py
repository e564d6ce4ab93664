"""DDLNet (Ma et al. 2024): channel attention by frequency, then recovery of spatial detail."""

import math

import torch
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    conv_norm_relu,
    per_level,
    resize,
    separable_conv,
    siamese,
    stack_levels,
)

_STAGES_AND_WIDTH = {"paper": (4, 128), "small": (3, 32)}

# The 16 components of a 7 x 7 cosine transform that FcaNet (Qin et al. 2021) ranks highest.
_DOWN = (0, 0, 6, 0, 0, 1, 1, 4, 5, 1, 3, 0, 0, 0, 3, 2)
_ACROSS = (0, 1, 0, 5, 2, 0, 2, 0, 0, 6, 0, 4, 6, 3, 5, 2)
_FINEST_SIDE = 56


def _cosines(components: tuple[int, ...], side: int) -> Tensor:
    """Rows of the orthonormal DCT-II matrix."""
    frequencies = torch.tensor(components)[:, None] * (side // 7)
    waves = torch.cos(math.pi * frequencies * (torch.arange(side) + 0.5) / side)
    return waves * torch.where(frequencies == 0, 1 / side, 2 / side).sqrt()


def _stretch(waves: Tensor, length: int) -> Tensor:
    """Filters for `length` values that equal adaptive average pooling followed by `waves`."""
    side = waves.shape[1]
    starts = torch.arange(side, device=waves.device)[:, None] * length
    positions = torch.arange(length, device=waves.device) * side
    covered = ((positions + side > starts) & (positions < starts + length)).float()
    return waves @ (covered / covered.sum(1, keepdim=True))


class _FrequencyAttention(nn.Module):
    """Squeeze-and-excitation that squeezes each group of channels to one frequency."""

    down: Tensor
    across: Tensor

    def __init__(self, width: int, side: int) -> None:
        super().__init__()
        self.register_buffer("down", _cosines(_DOWN, side), persistent=False)
        self.register_buffer("across", _cosines(_ACROSS, side), persistent=False)
        self.gate = nn.Sequential(
            nn.Linear(width, width // 16, bias=False),
            nn.ReLU(),
            nn.Linear(width // 16, width, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        filters = _stretch(self.down, height)[:, :, None] * _stretch(self.across, width)[:, None]
        groups = features.reshape(batch, len(_DOWN), -1, height, width)
        spectrum = (groups * filters[:, None]).sum((3, 4)).reshape(batch, channels)
        return features * self.gate(spectrum)[:, :, None, None]


class _Recovery(nn.Module):
    """Weighs the coarsest level by the spatial attention of a finer one."""

    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        summary = torch.stack([fine.mean(1), fine.amax(1)], dim=1)
        return coarse * resize(self.attend(summary).sigmoid(), coarse)


class DDLNet(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        stages, width = _STAGES_AND_WIDTH[size]
        self.encoder = ResNet("resnet18", pretrained, stages)
        self.frequency = nn.ModuleList(
            _FrequencyAttention(inputs, _FINEST_SIDE >> level)
            for level, inputs in enumerate(self.encoder.widths)
        )
        self.compare = nn.ModuleList(separable_conv(2 * w, width) for w in self.encoder.widths)
        self.recover = nn.ModuleList(_Recovery() for _ in range(stages - 1))
        self.merge_coarse = conv_norm_relu(stages * width, width)
        self.merge = conv_norm_relu(stages * width, width)
        self.classifier = nn.Conv2d(width, classes, 1)

    def _encode(self, image: Tensor) -> list[Tensor]:
        return per_level(self.frequency, self.encoder(image))

    def forward(self, before: Tensor, after: Tensor) -> Output:
        pairs = zip(*siamese(self._encode, before, after), strict=True)
        changes = [torch.cat([later - earlier, earlier], dim=1) for earlier, later in pairs]
        *finer, coarse = per_level(self.compare, changes)
        recovered = per_level(self.recover, finer, [coarse] * len(finer))
        coarse = self.merge_coarse(torch.cat([coarse, *recovered], dim=1))
        features = self.merge(stack_levels([*finer, coarse]))
        return Output(resize(self.classifier(features), after), features)
