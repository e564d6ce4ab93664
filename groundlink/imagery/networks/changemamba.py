"""ChangeMamba (Chen et al. 2024): MambaBDA-Tiny as its authors adapted it for BRIGHT."""

import math
from collections.abc import Sequence

from timm.layers import DropPath, LayerNorm2d, Mlp, calculate_drop_path_rates
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import (
    TwoHeads,
    conv_norm_relu,
    per_level,
    residual_blocks,
    side_by_side,
    top_down,
)
from groundlink.imagery.networks.scan import FourWayScan, both_ways, raster_orders

# The encoder's widths and depths, the decoders' width, and how much a block widens for its scan.
_SHAPES = {
    "paper": ((96, 192, 384, 768), (2, 2, 4, 2), 128, 2),
    "small": ((16, 32, 64), (1, 1, 1), 16, 1),
}


class _StateSpaceBlock(nn.Module):
    """VMamba's block, with one state and no gate."""

    def __init__(self, width: int, expansion: int, drop_path: float = 0.1) -> None:
        super().__init__()
        inner = expansion * width
        self.norm = nn.LayerNorm(width)
        self.widen = nn.Linear(width, inner, bias=False)
        self.local = nn.Conv2d(inner, inner, 3, padding=1, groups=inner, bias=False)
        self.scan = FourWayScan(inner, math.ceil(width / 16), states=1)
        self.scan_norm = nn.LayerNorm(inner)
        self.narrow = nn.Linear(inner, width, bias=False)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)
        self.drop_path = DropPath(drop_path)

    def forward(self, features: Tensor) -> Tensor:
        grid = features.permute(0, 2, 3, 1)
        local = functional.silu(self.local(self.widen(self.norm(grid)).permute(0, 3, 1, 2)))
        orders = both_ways(raster_orders(grid.shape[1], grid.shape[2], grid.device))
        scanned = self.scan(local.flatten(2).mT, orders[None])
        grid = grid + self.drop_path(self.narrow(self.scan_norm(scanned)).view(grid.shape))
        grid = grid + self.drop_path(self.mlp(self.norm2(grid)))
        return grid.permute(0, 3, 1, 2)


def _halve(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), LayerNorm2d(outputs, eps=1e-5))


class _VMamba(nn.Module):
    def __init__(self, widths: Sequence[int], depths: Sequence[int], expansion: int) -> None:
        super().__init__()
        entering = [widths[0] // 2, *widths[:-1]]
        rates = calculate_drop_path_rates(0.2, list(depths), stagewise=True)
        self.stem = _halve(3, entering[0]).append(nn.GELU())
        self.halve = nn.ModuleList(map(_halve, entering, widths))
        self.stages = nn.ModuleList(
            nn.Sequential(*(_StateSpaceBlock(width, expansion, rate) for rate in stage_rates))
            for width, stage_rates in zip(widths, rates, strict=True)
        )
        self.norms = nn.ModuleList(LayerNorm2d(width, eps=1e-5) for width in widths)

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for halve, stage in zip(self.halve, self.stages, strict=True):
            levels.append(stage(halve(levels[-1])))
        return per_level(self.norms, levels[1:])


def _scanned(inputs: int, width: int, expansion: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, width, 1), _StateSpaceBlock(width, expansion))


class _BuildingDecoder(nn.Module):
    def __init__(self, widths: Sequence[int], width: int, expansion: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(conv_norm_relu(w, width, 1, bias=True) for w in widths[:-1])
        self.narrow.append(_scanned(widths[-1], width, expansion))
        self.finish, *smoothers = residual_blocks(width, len(widths))
        self.smooth = nn.ModuleList(
            nn.Sequential(smoother, _StateSpaceBlock(width, expansion)) for smoother in smoothers
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        return self.finish(top_down(per_level(self.narrow, levels), self.smooth))


class _DamageDecoder(nn.Module):
    def __init__(self, widths: Sequence[int], width: int, expansion: int) -> None:
        super().__init__()
        self.narrow = nn.ModuleList([conv_norm_relu(2 * widths[0], width, 1, bias=True)])
        self.narrow.extend(_scanned(2 * inputs, width, expansion) for inputs in widths[1:])
        self.fuse = nn.ModuleList(conv_norm_relu(width, width, 1, bias=True) for _ in widths)
        self.smooth = residual_blocks(width, len(widths) - 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        return top_down(per_level(self.fuse, per_level(self.narrow, levels)), self.smooth)


class ChangeMamba(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        widths, depths, width, expansion = _SHAPES[size]
        self.before = _VMamba(widths, depths, expansion)
        self.after = _VMamba(widths, depths, expansion)
        self.locate = _BuildingDecoder(widths, width, expansion)
        self.grade = _DamageDecoder(widths, width, expansion)
        self.heads = TwoHeads(width, classes)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        earlier, later = self.before(before), self.after(after)
        return self.heads(self.grade(side_by_side(earlier, later)), self.locate(earlier), after)
