"""What all fusion heads share, and the controls F-Concat and F-XAttn (DisasterScope Eq. 16-18)."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from groundlink.fusion.inputs import Batch, Examples, Inputs
from groundlink.fusion.packed import TableDropout, encode_views
from groundlink.fusion.replay import replayable
from groundlink.fusion.settings import Settings


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Over the last axis; 0 where nothing has any weight."""
    return (values * weights).sum(dim=-1) / weights.sum(dim=-1).clamp(min=1e-12)


def keeps_shapes(tensor: Tensor) -> bool:
    """A CPU gains by skipping what is absent. A GPU loses: the host waits to learn the shape."""
    return tensor.device.type != "cpu"


def _mlp(inputs: int, settings: Settings) -> nn.Module:
    """Eq. 17."""
    return nn.Sequential(
        nn.LayerNorm(inputs),
        nn.Linear(inputs, 2 * settings.width),
        nn.GELU(),
        nn.Dropout(settings.dropout),
        nn.Linear(2 * settings.width, settings.width),
        nn.LayerNorm(settings.width),
    )


class FusionHead(nn.Module):
    """Projects each modality to a token, fuses the tokens, and classifies the result.

    A head of your own overrides `fuse`; a loss of your own overrides `loss`.
    """

    def __init__(self, widths: Sequence[int], classes: int, settings: Settings) -> None:
        super().__init__()
        self.classes, self.settings = classes, settings
        self.projections = nn.ModuleList(_mlp(width, settings) for width in widths)
        self.classifier = nn.Linear(settings.width, classes)

    def project(self, inputs: Inputs) -> Tensor:
        """Tokens [n, modalities, width]. Absent inputs are never read, and their tokens are 0."""
        tokens = []
        for m, projection in enumerate(self.projections):
            if keeps_shapes(inputs.mask):
                held = inputs.mask[:, m, None]
                tokens.append(projection(inputs.vectors[m].where(held, 0)).where(held, 0))
                continue
            rows = inputs.mask[:, m].nonzero().squeeze(1)
            present = projection(inputs.vectors[m].index_select(0, rows))
            absent = present.new_zeros(len(inputs), self.settings.width)
            tokens.append(absent.index_copy(0, rows, present))
        return torch.stack(tokens, dim=1)

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """The representation [n, width]. Every row of `mask` has a modality left."""
        raise NotImplementedError

    def represent(self, inputs: Inputs) -> Tensor:
        return self.fuse(self.project(inputs), inputs.mask)

    def forward(self, inputs: Inputs) -> Tensor:
        return self.classifier(self.represent(inputs))

    def loss(self, batch: Batch) -> Tensor:
        losses = functional.cross_entropy(self(batch.inputs), batch.targets, reduction="none")
        return weighted_mean(losses, batch.weights)

    def before_training(self, training: Examples, validation: Examples) -> None:
        """Fit what stays frozen afterwards. `validation` may be empty."""

    def after_training(self, validation: Examples) -> None:
        """Choose what is left to choose, once the best epoch is restored."""


@replayable
class Unimodal(FusionHead):
    """One modality's projection and a linear layer: a teacher, or the probe of an encoder."""

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return tokens[:, 0]


@replayable
class Concat(FusionHead):
    """F-Concat (Eq. 18): an MLP over the masked tokens and the mask itself."""

    def __init__(self, widths: Sequence[int], classes: int, settings: Settings) -> None:
        super().__init__(widths, classes, settings)
        self.mlp = _mlp(len(widths) * (settings.width + 1), settings)

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        weights = mask.to(tokens.dtype)
        return self.mlp(torch.cat([(tokens * weights[..., None]).flatten(1), weights], dim=1))


@replayable
class CrossAttention(FusionHead):
    """F-XAttn: a Transformer over the available tokens, which are then averaged."""

    def __init__(self, widths: Sequence[int], classes: int, settings: Settings) -> None:
        super().__init__(widths, classes, settings)
        self.modality_embeddings = nn.Parameter(0.02 * torch.randn(len(widths), settings.width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                settings.width,
                settings.attention_heads,
                4 * settings.width,
                settings.dropout,
                activation="gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(settings.layers)
        )
        self.layers[-1].dropout2 = nn.Identity()  # What leaves the last layer feeds the task head.
        self.norm = nn.LayerNorm(settings.width)
        self._dropout = TableDropout(settings.dropout)

    def fuse(self, tokens: Tensor, mask: Tensor) -> Tensor:
        tokens = tokens + self.modality_embeddings
        for layer in self.layers:
            tokens = layer(tokens, src_key_padding_mask=~mask)
        weights = mask[..., None].to(tokens.dtype)
        return self.norm((tokens * weights).sum(dim=1) / weights.sum(dim=1))

    def fuse_views(self, tokens: Tensor, owners: Tensor, masks: Tensor) -> Tensor:
        """`fuse(tokens[owners], masks)`, sharing the work that views of one bundle repeat."""
        layers = cast(Sequence[nn.TransformerEncoderLayer], self.layers)
        dropout = self._dropout if self.training else TableDropout(0)
        tokens = tokens + self.modality_embeddings
        return self.norm(encode_views(layers, dropout, tokens, owners, masks))
