"""4T-MCT (DisasterScope 5.2): F-XAttn's network, taught by four frozen unimodal teachers."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from groundlink.fusion.distillation import TEACHERS, blend, condition_masks, objective, route
from groundlink.fusion.heads import CrossAttention, FusionHead, Unimodal, keeps_shapes
from groundlink.fusion.inputs import Batch, Examples, Inputs
from groundlink.fusion.masks import all_masks, mask_numbers
from groundlink.fusion.replay import replayable
from groundlink.fusion.settings import Settings
from groundlink.fusion.training import fit, in_batches, mean_surprise

_GAMMAS = [step / 10 for step in range(11)]
_UNVALIDATED_GAMMA = 0.5


@replayable
class MultiCondition(CrossAttention):
    reliability: Tensor  # Each teacher's validation macro-F1.
    gamma: Tensor  # For each mask, by its number.
    training_logits: Tensor  # The teachers', computed once: [bundles, teachers, classes].

    def __init__(self, widths: Sequence[int], classes: int, settings: Settings) -> None:
        super().__init__(widths, classes, settings)
        self.auxiliary = nn.ModuleList(nn.Linear(settings.width, classes) for _ in widths)
        self.teachers = nn.ModuleList(Unimodal([w], classes, settings) for w in widths[:TEACHERS])
        self.teachers.requires_grad_(False)
        self.register_buffer("reliability", torch.zeros(TEACHERS))
        self.register_buffer("gamma", torch.zeros(2 ** len(widths)))

    def before_training(self, training: Examples, validation: Examples) -> None:
        for m, teacher in enumerate(cast(Sequence[FusionHead], self.teachers)):
            # A modality that training lacks is masked from then on, so its teacher is never asked.
            if len(own := training.alone(m)):
                history = fit(teacher.requires_grad_(True), own, validation.alone(m))
                teacher.requires_grad_(False).zero_grad()
                self.reliability[m] = max(history.macro_f1s, default=0.0)
        self.training_logits = in_batches(self.teacher_logits, training.inputs)

    def teacher_logits(self, inputs: Inputs) -> Tensor:
        inputs = Inputs(inputs.vectors, inputs.mask)  # Streamed ones are read once for all four.
        logits = [teacher(inputs.alone(m)) for m, teacher in enumerate(self.teachers.eval())]
        return torch.stack(logits, dim=1)

    def forward(self, inputs: Inputs) -> Tensor:
        student = super().forward(inputs)
        if not self.gamma.any():
            return student
        routed = self._route(self.teacher_logits(inputs), inputs.mask)
        return blend(student, routed, self.gamma[mask_numbers(inputs.mask), None])

    def loss(self, batch: Batch) -> Tensor:
        tokens, masks = self.project(batch.inputs), condition_masks(batch.inputs.mask)
        return objective(
            self.condition_logits(tokens, masks),
            masks,
            self._route(self.training_logits[batch.rows], masks),
            masks[..., :TEACHERS].any(dim=2),
            torch.stack([f(t) for f, t in zip(self.auxiliary, tokens.unbind(1), strict=True)]),
            batch,
            self.settings,
        )

    def condition_logits(self, tokens: Tensor, masks: Tensor) -> Tensor:
        """The student's logits [conditions, n, classes], from one pass over the distinct views.

        Where a condition removes nothing from a bundle, or all of it, the full logits stand.
        """
        distinct = (masks != masks[0]).any(dim=2) & masks.any(dim=2)
        if keeps_shapes(tokens):
            shown = masks.where(distinct[..., None], masks[0]).flatten(0, 1)
            fused = self.fuse(tokens.repeat(len(masks), 1, 1), shown)
            logits = self.classifier(fused).unflatten(0, distinct.shape)
            return logits.where(distinct[..., None], logits[0])
        distinct[0] = True
        conditions, owners = distinct.nonzero().unbind(dim=1)
        logits = self.classifier(self.fuse_views(tokens, owners, masks[conditions, owners]))
        return logits[: len(tokens)].expand(len(masks), -1, -1).index_put((distinct,), logits)

    @torch.no_grad()
    def after_training(self, validation: Examples) -> None:
        """Choose gamma for each mask, on the validation bundles that hold all of its inputs."""
        for number, mask in enumerate(all_masks(len(self.projections), self.gamma.device)):
            if mask[:TEACHERS].any():
                holding = validation[(validation.inputs.mask >= mask).all(dim=1)]
                self.gamma[number] = self._best_gamma(holding.inputs.keeping(mask), holding.targets)

    def _best_gamma(self, inputs: Inputs, targets: Tensor) -> float:
        if not len(inputs):
            return _UNVALIDATED_GAMMA
        student = in_batches(super().forward, inputs)
        routed = self._route(in_batches(self.teacher_logits, inputs), inputs.mask)
        losses = [mean_surprise(blend(student, routed, gamma), targets) for gamma in _GAMMAS]
        return _GAMMAS[int(torch.stack(losses).argmin())]

    def _route(self, logits: Tensor, masks: Tensor) -> Tensor:
        return route(logits, masks[..., :TEACHERS], self.reliability, self.settings.rho_min)
