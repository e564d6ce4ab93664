"""The training loop that every head goes through (DisasterScope 5.5 and 6.2)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from groundlink.core.errors import UsageError
from groundlink.core.metrics import macro_f1
from groundlink.core.progress import progress
from groundlink.fusion.heads import FusionHead
from groundlink.fusion.inputs import Batch, Examples, Inputs
from groundlink.fusion.masks import MaskBalancer
from groundlink.fusion.replay import Replayer, can_replay

_IMPROVEMENT = 1e-6
_INFERENCE_BATCH = 2048


@dataclass(frozen=True)
class History:
    epoch: int  # The one that was kept.
    losses: list[float]
    macro_f1s: list[float]  # On the validation split, if there is one.

    def curves(self) -> dict[str, list[float]]:
        return {"loss": self.losses, "macro_f1": self.macro_f1s}


class Step:
    """Moves a head's weights by one batch, and returns its loss."""

    def __init__(self, head: FusionHead) -> None:
        self._head, settings = head, head.settings
        self._parameters = [p for p in head.parameters() if p.requires_grad]
        self._optimiser = torch.optim.AdamW(
            self._parameters,
            settings.learning_rate,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=can_replay(head),
        )

    def __call__(self, batch: Batch) -> Tensor:
        self._optimiser.zero_grad(set_to_none=True)
        loss = self._head.loss(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._parameters, self._head.settings.gradient_clip)
        self._optimiser.step()
        return loss.detach()


class Trainer:
    def __init__(self, head: FusionHead, training: Examples) -> None:
        self._head, self._training = head, training
        targets = training.targets
        self._class_weights = targets.bincount().rsqrt()[targets]
        self._balancer = MaskBalancer(training.inputs.mask, targets, head.classes)
        step = Step(head)
        self._step = Replayer(step, targets.device) if can_replay(head) else step

    def epoch(self) -> float:
        """One pass over the training set. Returns the mean loss."""
        head, inputs, targets = self._head.train(), self._training.inputs, self._training.targets
        weights, losses = self._class_weights, []
        if head.settings.balance_masks:
            masks, balance = self._balancer.draw()
            inputs, weights = inputs.keeping(masks), weights * balance
        # Even batches: under Adam, a last batch of one would move the weights as far as any other.
        steps = math.ceil(len(inputs) / head.settings.batch_size)
        for rows in torch.randperm(len(inputs)).to(targets.device).tensor_split(steps):
            losses.append(self._step(Batch(inputs[rows], targets[rows], weights[rows], rows)))
        mean = torch.stack(losses).mean().item()
        if not math.isfinite(mean):
            raise UsageError(f"Training diverged: the loss is {mean}. Give a lower learning_rate.")
        return mean


def fit(head: FusionHead, training: Examples, validation: Examples) -> History:
    """Train, and keep the epoch with the best validation macro-F1, or with none the last.

    Among epochs of equal macro-F1, as a small validation set gives many, the lower loss wins.
    """
    head.before_training(training, validation)
    trainer, settings = Trainer(head, training), head.settings
    losses, scores = [], []
    best_f1, best_loss, improved, kept = -1.0, math.inf, 0, settings.epochs
    state = head.state_dict()
    with progress(f"Training {type(head).__name__}", settings.epochs) as advance:
        for epoch in range(1, settings.epochs + 1):
            losses.append(trainer.epoch())
            advance(1)
            if not len(validation):
                continue
            f1, surprise = judge(in_batches(head.eval(), validation.inputs), validation.targets)
            scores.append(f1)
            if f1 > best_f1 + _IMPROVEMENT:
                best_f1, best_loss, improved = f1, math.inf, epoch
            if f1 >= best_f1 - _IMPROVEMENT and surprise < best_loss:
                best_loss, kept = surprise, epoch
                state = {name: value.clone() for name, value in head.state_dict().items()}
            if epoch - improved >= settings.patience:
                break
    head.load_state_dict(state)
    head.eval().after_training(validation)
    return History(kept, losses, scores)


def judge(logits: Tensor, targets: Tensor) -> tuple[float, float]:
    """Macro-F1 and `mean_surprise`."""
    side = logits.shape[1] + 1  # The last class stands for those that the head does not have.
    cells = (targets % side * side + logits.argmax(dim=1)).cpu()
    counts = cells.bincount(minlength=side**2).view(side, side).numpy()
    return macro_f1(counts) or 0.0, mean_surprise(logits, targets).item()


def mean_surprise(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy. An example of a class that the head does not have counts as 0."""
    return functional.cross_entropy(logits, targets, ignore_index=-1, reduction="none").mean()


@torch.no_grad()
def in_batches(function: Callable[[Inputs], Tensor], inputs: Inputs) -> Tensor:
    starts = range(0, len(inputs), _INFERENCE_BATCH)
    return torch.cat([function(inputs[start : start + _INFERENCE_BATCH]) for start in starts])
