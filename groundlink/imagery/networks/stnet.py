"""STNet (Ma et al. 2023): gated fusion of the dates, then attention across scales."""

import torch
from timm.layers.cbam import ChannelAttn
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    conv_norm_relu,
    per_level,
    refuse_onnx,
    resize,
    separable_conv,
    siamese,
    stack_levels,
)

_STAGES_AND_WIDTH = {"paper": (4, 128), "small": (3, 32)}


class _TemporalFusion(nn.Module):
    """Gates each date by how it differs from the other."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gates = nn.ModuleList(
            nn.Sequential(separable_conv(2 * inputs, inputs), nn.Conv2d(inputs, 1, 1), nn.Sigmoid())
            for _ in ("before", "after")
        )
        self.merge = separable_conv(2 * inputs, width)

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        difference = before - after
        gated = [
            date * gate(torch.cat([difference, date], dim=1))
            for gate, date in zip(self.gates, (before, after), strict=True)
        ]
        return self.merge(torch.cat(gated, dim=1))


class _SpatialFusion(nn.Module):
    """Self-attention over a fine level, steered by the coarsest."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.coarse = conv_norm_relu(width, width, 1)
        self.fine = conv_norm_relu(width, width, 1)
        self.query = conv_norm_relu(width, half, 1) + conv_norm_relu(half, half, 1)
        self.key = conv_norm_relu(width, half, 1) + conv_norm_relu(half, half, 1)
        self.value = conv_norm_relu(width, half, 1)
        self.widen = conv_norm_relu(half, width, 1)
        self.merge = conv_norm_relu(2 * width, width)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        refuse_onnx("ONNX Runtime would hold the attention between all pairs of positions.")
        guide = self.coarse(resize(coarse, fine)) + self.fine(fine)
        # The kernel that never holds the whole attention matrix needs contiguous channels.
        query, key, value = (
            grid.flatten(2).mT[:, None].contiguous()
            for grid in (self.query(guide), self.key(guide), self.value(fine))
        )
        context = functional.scaled_dot_product_attention(query, key, value)
        context = context[:, 0].mT.unflatten(2, fine.shape[2:])
        return self.merge(torch.cat([self.widen(context), fine], dim=1))


class STNet(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        stages, width = _STAGES_AND_WIDTH[size]
        self.encoder = ResNet("resnet18", pretrained, stages)
        self.temporal = nn.ModuleList(_TemporalFusion(w, width) for w in self.encoder.widths)
        self.spatial = nn.ModuleList(_SpatialFusion(width) for _ in range(stages - 1))
        self.merge = nn.Sequential(
            ChannelAttn(stages * width), conv_norm_relu(stages * width, width)
        )
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        *finer, coarse = per_level(self.temporal, *siamese(self.encoder, before, after))
        finer = per_level(self.spatial, finer, [coarse] * len(finer))
        features = self.merge(stack_levels([*finer, coarse]))
        return Output(resize(self.classifier(features), after), features)
