"""ChangeFormer (Bandara and Patel 2022), version 6, on timm's pyramid transformer."""

from timm.models.pvt_v2 import OverlapPatchEmbed, PyramidVisionTransformerV2
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    conv_norm,
    per_level,
    resize,
    siamese,
    side_by_side,
    stack_levels,
)

# The encoder's widths, depths, later patch side and dropout, then the decoder's width.
_SHAPES = {
    "paper": ((64, 128, 320, 512), (3, 3, 4, 3), 7, 0.1, 256),
    "small": ((16, 32, 64, 128), (1, 1, 1, 1), 3, 0.0, 16),
}


def _difference(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(2 * width, width, 3, padding=1),
        nn.ReLU(),
        nn.BatchNorm2d(width),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(),
    )


class _Doubling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(width, width, 4, 2, 1)
        self.refine = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.enlarge(features)
        return features + 0.1 * self.refine(features)


class ChangeFormer(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        widths, depths, patch, dropout, width = _SHAPES[size]
        self.encoder = PyramidVisionTransformerV2(
            num_classes=0,
            depths=depths,
            embed_dims=widths,
            num_heads=(1, 2, 4, 8),
            mlp_ratios=(4, 4, 4, 4),
            proj_drop_rate=dropout,
            attn_drop_rate=dropout,
            drop_path_rate=dropout,
        )
        for stage in range(1, len(widths)):
            embed = OverlapPatchEmbed(patch, 2, widths[stage - 1], widths[stage])
            self.encoder.stages[stage].downsample = embed
        self.narrow = nn.ModuleList(nn.Conv2d(inputs, width, 1) for inputs in widths)
        self.compare = nn.ModuleList(_difference(width) for _ in widths)
        self.merge = conv_norm(len(widths) * width, width, 1, bias=True)
        self.enlarge = nn.Sequential(_Doubling(width), _Doubling(width))
        self.classifier = nn.Conv2d(width, classes, 3, padding=1)

    def _encode(self, image: Tensor) -> list[Tensor]:
        levels = self.encoder.forward_intermediates(image, intermediates_only=True)
        return per_level(self.narrow, levels)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        levels = per_level(self.compare, side_by_side(*siamese(self._encode, before, after)))
        for level in reversed(range(len(levels) - 1)):
            levels[level] = levels[level] + resize(levels[level + 1], levels[level])
        features = self.enlarge(self.merge(stack_levels(levels)))
        return Output(self.classifier(features), features)
