"""U-Net (Ronneberger et al. 2015) and SiamAttnUNet (Adriano et al. 2021), as BRIGHT builds them."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import double_conv, per_level, side_by_side

_WIDTHS = {"paper": (64, 128, 256, 512, 1024), "small": (8, 16, 32, 64, 128)}


class _Encoder(nn.ModuleList):
    def __init__(self, bands: int, widths: tuple[int, ...]) -> None:
        super().__init__(double_conv(*step, bias=True) for step in pairwise((bands, *widths)))

    def forward(self, image: Tensor) -> list[Tensor]:
        levels: list[Tensor] = []
        for stage in self:
            levels.append(stage(functional.max_pool2d(levels[-1], 2) if levels else image))
        return levels


class UNet(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        widths = _WIDTHS[size]
        self.encoder = _Encoder(6, widths)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[:-1])
        self.decoder = nn.ModuleList(double_conv(2 * w, w, bias=True) for w in widths[:-1])
        self.classifier = nn.Conv2d(widths[0], classes, 1)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        *skips, features = self.encoder(torch.cat([before, after], dim=1))
        for level in reversed(range(len(skips))):
            enlarged = self.enlarge[level](features)
            features = self.decoder[level](torch.cat([enlarged, skips[level]], dim=1))
        return Output(self.classifier(features), features)


class _SkipAttention(nn.Module):
    """Weighs a skip connection's channels by what the decoder has found so far."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(width // 8, 4)
        self.gates = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, hidden, 1, bias=False),
                nn.ReLU(),
                nn.Conv2d(hidden, width, 1, bias=False),
                nn.Sigmoid(),
            )
            for _ in ("mean", "peak")
        )

    def forward(self, skip: Tensor, decoded: Tensor) -> Tensor:
        mean, peak = decoded.mean((2, 3), keepdim=True), decoded.amax((2, 3), keepdim=True)
        return skip * (1 + self.gates[0](mean) + self.gates[1](peak))


class SiamAttnUNet(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        widths = _WIDTHS[size]
        self.before = _Encoder(3, widths)
        self.after = _Encoder(3, widths)
        self.fuse = nn.ModuleList(nn.Conv2d(2 * width, width, 1) for width in widths)
        # Every stage but the deepest reads a skip connection beside the decoder's own channels.
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose2d(min(4 * width, widths[-1]), width, 4, 2, 1) for width in widths[:-1]
        )
        self.decoder = nn.ModuleList(double_conv(w, w, bias=True) for w in widths[:-1])
        self.attention = nn.ModuleList(_SkipAttention(width) for width in widths[:-1])
        self.merge = double_conv(2 * widths[0], widths[0], bias=True)
        self.classifier = nn.Conv2d(widths[0], classes, 1)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        levels = side_by_side(self.before(before), self.after(after))
        *skips, features = per_level(self.fuse, levels)
        for level in reversed(range(len(skips))):
            decoded = self.decoder[level](self.enlarge[level](features))
            features = torch.cat([decoded, self.attention[level](skips[level], decoded)], dim=1)
        features = self.merge(features)
        return Output(self.classifier(features), features)
