"""CD-Lamba (Wu et al. 2025): scans that keep changed regions together and alternate the dates."""

import math

import torch
from timm.layers import LayerNorm2d, Mlp
from torch import Tensor, nn
from torch.nn import functional

from groundlink.imagery.model import Size
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import resize, separable_conv, stack_levels
from groundlink.imagery.networks.scan import FourWayScan, both_ways, raster_orders
from groundlink.imagery.networks.seaformer import Stage, seaformer_stages

_STAGES = {
    "paper": (
        Stage(64, 3, 2),
        Stage(128, 5, 2),
        Stage(192, 3, 2, transformer_blocks=3, key_width=16, mlp_ratio=2),
        Stage(256, 5, 1, transformer_blocks=3, key_width=20, mlp_ratio=4),
    ),
    "small": (
        Stage(16, 3, 1),
        Stage(32, 5, 1),
        Stage(48, 3, 1, transformer_blocks=1, key_width=4, mlp_ratio=2),
    ),
}
# Each stage has one scan for each shift of its windows, in eighths of the height and the width.
_SHIFTS = {"paper": ((0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)), "small": ((0, 0), (1, 1))}
_EXPANSION_AND_STATES = {"paper": (2, 16), "small": (1, 1)}

_ADAPTIVE_STAGES = 2
_WINDOWS = 4  # Along each side.
_CHOSEN_WINDOWS = 6


def changed_regions(scores: Tensor) -> Tensor:
    """Numbers each group of touching windows among the best-scored, from 1. The rest are 0."""
    flat = scores.flatten(1)
    best = flat.topk(_CHOSEN_WINDOWS).indices
    chosen = torch.zeros_like(flat).scatter(1, best, 1.0).view_as(scores)
    countdown = torch.arange(flat.shape[1], 0, -1, device=scores.device).view(scores.shape[1:])
    spread = chosen * countdown
    for _ in range(_CHOSEN_WINDOWS - 1):
        down = functional.max_pool2d(spread, (3, 1), 1, (1, 0))
        across = functional.max_pool2d(spread, (1, 3), 1, (0, 1))
        spread = chosen * torch.maximum(down, across)
    return (chosen * (flat.shape[1] + 1 - spread)).long()


class _CrossTemporalScan(nn.Module):
    """Takes both dates side by side in channels. With no `shift`, it scans in raster order."""

    def __init__(self, width: int, size: Size, shift: tuple[int, int] | None) -> None:
        super().__init__()
        expansion, states = _EXPANSION_AND_STATES[size]
        inner = 2 * expansion * width
        self.shift = shift
        self.widen = nn.Sequential(
            nn.Conv2d(2 * width, inner, 1, bias=False),
            nn.Conv2d(inner, inner, 3, padding=1, groups=inner),
            nn.SiLU(),
        )
        self.scan = FourWayScan(inner // 2, math.ceil(width / 16), states)
        self.narrow = nn.Sequential(
            LayerNorm2d(inner, eps=1e-5), nn.Conv2d(inner, 2 * width, 1, bias=False)
        )

    def _orders(self, dates: Tensor) -> Tensor:
        """Positions in the unchanged windows first, then those of each changed region."""
        height, width = dates.shape[2:]
        orders = raster_orders(height, width, dates.device)
        if self.shift is None:
            return orders[None]
        positions = orders[0].view(height, width)
        offsets = (self.shift[0] * (height // 8), self.shift[1] * (width // 8))
        shifted = positions.roll(offsets, (0, 1)).flatten()
        before, after = dates.detach().float().chunk(2, dim=1)
        change = (before - after).abs().mean(1, keepdim=True).roll(offsets, (2, 3))
        window = (height // _WINDOWS, width // _WINDOWS)
        scores = functional.avg_pool2d(change, window)
        if self.training:  # Gumbel noise on the logarithm: windows are drawn by their scores.
            scores = scores / torch.empty_like(scores).exponential_()
        regions = changed_regions(scores).repeat_interleave(window[0], 2)
        regions = regions.repeat_interleave(window[1], 3).flatten(1)
        ranks = (regions[:, orders] * len(shifted) + orders[0]).argsort()
        return shifted[orders.expand_as(ranks).gather(2, ranks)]

    def forward(self, dates: Tensor) -> Tensor:
        dates = self.widen(dates)
        batch, channels, height, width = dates.shape
        # Token 2p is position p before the event, and token 2p + 1 the same position after it.
        tokens = dates.permute(0, 2, 3, 1).reshape(batch, -1, channels // 2)
        orders = 2 * both_ways(self._orders(dates))
        scanned = self.scan(tokens, torch.stack([orders, orders + 1], dim=-1).flatten(2))
        return self.narrow(scanned.reshape(batch, height, width, channels).permute(0, 3, 1, 2))


class _Exchange(nn.Module):
    def __init__(self, width: int, size: Size, adaptive: bool) -> None:
        super().__init__()
        self.scans = nn.ModuleList(
            _CrossTemporalScan(width, size, shift if adaptive else None) for shift in _SHIFTS[size]
        )
        groups = min(32, width // 2)
        self.mix = nn.Sequential(
            nn.Conv2d(2 * width, 2 * width, 1), nn.GroupNorm(groups, 2 * width)
        )

    def forward(self, dates: Tensor) -> Tensor:
        return self.mix(sum(scan(dates) for scan in self.scans))


class CDLamba(DamageNetwork):
    def __init__(self, classes: int, size: Size, pretrained: bool) -> None:
        super().__init__()
        widths = [stage.width for stage in _STAGES[size]]
        self.stages = seaformer_stages(_STAGES[size])
        self.exchanges = nn.ModuleList(
            _Exchange(width, size, level < _ADAPTIVE_STAGES) for level, width in enumerate(widths)
        )
        width = sum(widths)
        self.merge = Mlp(width, use_conv=True)
        self.local = separable_conv(width, width)
        self.finish = nn.Sequential(nn.Conv2d(width, width, 1), nn.GELU())
        self.classifier = nn.Conv2d(width, classes, 1)

    def forward(self, before: Tensor, after: Tensor) -> Output:
        both = torch.cat([before, after])
        changes = []
        for stage, exchange in zip(self.stages, self.exchanges, strict=True):
            both = stage(both)
            earlier, later = exchange(torch.cat(both.chunk(2), dim=1)).chunk(2, dim=1)
            changes.append(earlier - later)
            both = both + torch.cat([earlier, later])
        merged = self.merge(stack_levels(changes))
        features = self.finish(merged + self.local(merged))
        return Output(resize(self.classifier(features), after), features)
