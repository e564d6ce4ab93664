"""SiamCRNN (Chen et al. 2020), in the fully convolutional form that BRIGHT uses."""

import torch
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    TwoHeads,
    conv_norm_relu,
    per_level,
    residual_blocks,
    top_down,
)

_STAGES_AND_WIDTH = {"paper": (4, 128), "small": (3, 24)}


class _ConvLSTM(nn.Module):
    """Reads the two dates in turn, and returns its last hidden state."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.gates = nn.Conv2d(inputs + width, 4 * width, 3, padding=1)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        hidden = cell = before.new_zeros(before.shape[0], self.width, *before.shape[2:])
        for date in (before, after):
            admit, keep, emit, update = self.gates(torch.cat([date, hidden], dim=1)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
            hidden = emit.sigmoid() * cell.tanh()
        return hidden


class SiamCRNN(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        stages, width = _STAGES_AND_WIDTH[size]
        self.before = ResNet("resnet18", pretrained, stages)
        self.after = ResNet("resnet18", pretrained, stages)
        widths = self.before.widths
        self.recur = nn.ModuleList(_ConvLSTM(inputs, width) for inputs in widths)
        self.narrow = nn.ModuleList(conv_norm_relu(inputs, width, bias=True) for inputs in widths)
        self.smooth_damage = residual_blocks(width, stages - 1)
        self.smooth_buildings = residual_blocks(width, stages - 1)
        self.heads = TwoHeads(width, classes)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        earlier, later = self.before(before), self.after(after)
        damage = top_down(per_level(self.recur, earlier, later), self.smooth_damage)
        buildings = top_down(per_level(self.narrow, earlier), self.smooth_buildings)
        return self.heads(damage, buildings, after)
