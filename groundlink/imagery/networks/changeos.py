"""ChangeOS (Zheng et al. 2021), with BRIGHT's separate encoder for each date."""

from collections.abc import Sequence

import torch
from timm.layers import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import TwoHeads, conv_norm, conv_norm_relu, per_level

_STAGES_AND_WIDTH = {"paper": (4, 256), "small": (3, 32)}


def _to_finest(width: int, doublings: int) -> nn.Sequential:
    layers = conv_norm_relu(width, width)
    for doubling in range(doublings):
        if doubling:
            layers += conv_norm_relu(width, width)
        layers.append(nn.UpsamplingBilinear2d(scale_factor=2))
    return layers


class _Decoder(nn.Module):
    """A feature pyramid whose levels are brought to the finest resolution and averaged."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(conv_norm(inputs, width, 1) for inputs in widths)
        self.enlarge = nn.ModuleList(
            conv_norm(width, width) + _to_finest(width, level) for level in range(len(widths))
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        pyramid = per_level(self.narrow, levels)
        for level in reversed(range(len(pyramid) - 1)):
            coarser = functional.interpolate(pyramid[level + 1], scale_factor=2)
            pyramid[level] = pyramid[level] + coarser
        return torch.stack(per_level(self.enlarge, pyramid)).mean(0)


class _Excited(nn.Module):
    """A residual branch that ends in squeeze-and-excitation."""

    def __init__(self, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers, SqueezeExcite(width, 1 / 16))

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.branch(features))


def _bottleneck(width: int) -> _Excited:
    return _Excited(
        width,
        conv_norm_relu(width, width // 2, 1, bias=True),
        conv_norm(width // 2, width // 2, bias=True),
        conv_norm(width // 2, width, 1, bias=True),
    )


class ChangeOS(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        stages, width = _STAGES_AND_WIDTH[size]
        self.before = ResNet("resnet18", pretrained, stages)
        self.after = ResNet("resnet18", pretrained, stages)
        self.decode_before = _Decoder(self.before.widths, width)
        self.decode_after = _Decoder(self.after.widths, width)
        self.fuse = conv_norm_relu(2 * width, width, 1, bias=True).append(_Excited(width))
        self.grade = _bottleneck(width)
        self.locate = _bottleneck(width)
        self.heads = TwoHeads(width, classes)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        earlier = self.decode_before(self.before(before))
        later = self.decode_after(self.after(after))
        damage = self.grade(self.fuse(torch.cat([earlier, later], dim=1)))
        return self.heads(damage, self.locate(earlier), after)
