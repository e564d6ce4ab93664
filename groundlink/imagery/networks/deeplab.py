"""DeepLabV3+ (Chen et al. 2018) as BRIGHT builds it, and DeepSiameseNet on the same decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    conv_norm_relu,
    double_conv,
    resize,
    siamese,
    side_by_side,
    stack_levels,
)

_DECODERS = {"paper": (256, 48, (6, 12, 18)), "small": (48, 24, (2, 4, 6))}


def _encoder(size: Size, pretrained: bool, bands: int) -> ResNet:
    """A ResNet whose last stage is at stride 16."""
    if size == "small":
        return ResNet("resnet18", pretrained, stages=3, in_chans=bands)
    encoder = ResNet("resnet50", pretrained, in_chans=bands)
    encoder.keep_resolution(4)
    return encoder


class _Decoder(nn.Module):
    """Atrous pyramid pooling of the coarsest level, joined to the finest."""

    def __init__(self, widths: Sequence[int], classes: int, size: Size) -> None:
        super().__init__()
        width, detail, rates = _DECODERS[size]
        self.branches = nn.ModuleList([conv_norm_relu(widths[-1], width, 1)])
        self.branches.extend(conv_norm_relu(widths[-1], width, dilation=rate) for rate in rates)
        self.whole = conv_norm_relu(widths[-1], width, 1)
        self.project = nn.Conv2d((len(rates) + 2) * width, width, 1, bias=False)
        self.detail = conv_norm_relu(widths[0], detail, 1)
        self.merge = double_conv(detail + width, width)
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, levels: Sequence[Tensor], image: Tensor) -> Output:
        fine, *_, coarse = levels
        pyramid = [branch(coarse) for branch in self.branches]
        pyramid.append(self.whole(coarse.mean((2, 3), keepdim=True)).expand_as(pyramid[0]))
        context = self.project(torch.cat(pyramid, dim=1))
        features = self.merge(stack_levels([self.detail(fine), context]))
        return Output(resize(self.classifier(features), image), features)


class DeepLabV3Plus(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        self.encoder = _encoder(size, pretrained, bands=6)
        self.decoder = _Decoder(self.encoder.widths, classes, size)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        return self.decoder(self.encoder(torch.cat([before, after], dim=1)), after)


class DeepSiameseNet(DamageNetwork):
    """After WD-CD's outline of Yang et al. 2021. The choice of layers is ours."""

    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        self.encoder = _encoder(size, pretrained, bands=3)
        self.decoder = _Decoder([2 * width for width in self.encoder.widths], classes, size)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        return self.decoder(side_by_side(*siamese(self.encoder, before, after)), after)
