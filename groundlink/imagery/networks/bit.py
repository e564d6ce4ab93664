"""BIT, the bitemporal image transformer (Chen et al. 2021)."""

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import conv_norm_relu, resize

# ResNet stages, the width of a token, decoder layers, and the encoder's width for each head.
_SHAPES = {"paper": (3, 32, 8, 64), "small": (2, 16, 2, 8)}
_TOKENS = 4
_HEADS = 8
_DECODER_HEAD_WIDTH = 8


class _Layer(nn.Module):
    """A pre-norm transformer layer whose heads need not divide its width."""

    def __init__(self, width: int, head_width: int) -> None:
        super().__init__()
        self.scale = width**-0.5
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (
            nn.Linear(width, _HEADS * head_width, bias=False) for _ in range(3)
        )
        self.narrow = nn.Linear(_HEADS * head_width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), Mlp(width, 2 * width))

    def forward(self, targets: Tensor, sources: Tensor) -> Tensor:
        sources = self.norm(sources)
        query, key, value = (
            projected.unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for projected in (
                self.query(self.norm(targets)),
                self.key(sources),
                self.value(sources),
            )
        )
        context = functional.scaled_dot_product_attention(query, key, value, scale=self.scale)
        targets = targets + self.narrow(context.transpose(1, 2).flatten(2))
        return targets + self.mlp(targets)


class BIT(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        stages, width, depth, head_width = _SHAPES[size]
        self.backbone = ResNet("resnet18", pretrained, stages)
        for stage in range(3, stages + 1):
            self.backbone.keep_resolution(stage)
        self.narrow = nn.Conv2d(self.backbone.widths[-1], width, 3, padding=1)
        self.tokenise = nn.Linear(width, _TOKENS, bias=False)
        self.positions = nn.Parameter(torch.randn(1, 2 * _TOKENS, width))
        self.encoder = _Layer(width, head_width)
        self.decoder = nn.ModuleList(_Layer(width, _DECODER_HEAD_WIDTH) for _ in range(depth))
        self.merge = conv_norm_relu(width, width)
        self.classifier = nn.Conv2d(width, classes, 3, padding=1)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        coarse = self.backbone(torch.cat([before, after]))[-1]
        grid = self.narrow(functional.interpolate(coarse, scale_factor=2))
        pixels = grid.flatten(2).transpose(1, 2)
        tokens = self.tokenise(pixels).softmax(1).transpose(1, 2) @ pixels
        both_dates = torch.cat(tokens.chunk(2), dim=1) + self.positions
        tokens = torch.cat(self.encoder(both_dates, both_dates).chunk(2, dim=1))
        for layer in self.decoder:
            pixels = layer(pixels, tokens)
        earlier, later = pixels.transpose(1, 2).unflatten(2, grid.shape[2:]).chunk(2)
        features = self.merge(resize((earlier - later).abs(), after))
        return Output(self.classifier(features), features)
