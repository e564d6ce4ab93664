"""DamageFormer (Chen et al. 2022), with BRIGHT's two Swin-T encoders."""

import torch
from timm.models.resnet import BasicBlock
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import Swin
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import TwoHeads, resize

_DEPTHS_AND_WIDTH = {"paper": ((2, 2, 6, 2), 256), "small": ((2, 2), 32)}


def _narrowing_block(inputs: int, width: int) -> nn.Module:
    return BasicBlock(inputs, width, downsample=nn.Conv2d(inputs, width, 1))


def _coarsest_first(levels: list[Tensor]) -> Tensor:
    return torch.cat([resize(level, levels[0]) for level in reversed(levels)], dim=1)


class DamageFormer(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        depths, width = _DEPTHS_AND_WIDTH[size]
        self.before = Swin(depths, pretrained)
        self.after = Swin(depths, pretrained)
        self.merge_before = _narrowing_block(sum(self.before.widths), width)
        self.merge_after = _narrowing_block(sum(self.after.widths), width)
        self.fuse = _narrowing_block(2 * width, width)
        self.heads = TwoHeads(width, classes)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        earlier = self.merge_before(_coarsest_first(self.before(before)))
        later = self.merge_after(_coarsest_first(self.after(after)))
        return self.heads(self.fuse(torch.cat([earlier, later], dim=1)), earlier, after)
