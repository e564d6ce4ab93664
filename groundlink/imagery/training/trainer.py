"""Trains any damage network, by any recipe and strategy, within a budget of minutes or steps."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from groundlink.core.errors import ModelError, NothingToTrainError, UsageError
from groundlink.core.progress import log, progress
from groundlink.encoders.devices import choose_device, has_bf16
from groundlink.imagery.inference import decide, tile_probabilities
from groundlink.imagery.networks.base import DamageNetwork, as_input
from groundlink.imagery.networks.registry import build_network
from groundlink.imagery.scores import Confusion, confusion_of, scores_of
from groundlink.imagery.tiles import Tile
from groundlink.imagery.training import checkpoints
from groundlink.imagery.training.losses import LOSSES
from groundlink.imagery.training.sampling import Crops, Sampler
from groundlink.imagery.training.settings import Recipe, TrainingSettings, recipe_of, settle
from groundlink.imagery.training.strategy import (
    Context,
    Pair,
    Strategy,
    UnlabelledStrategy,
    strategy_named,
)

_CHECKPOINT_SECONDS = 60
_WARM_UP, _POLY_POWER, _MOMENTUM = 0.03, 0.9, 0.9


@dataclass(frozen=True)
class Trained:
    network: DamageNetwork  # On the CPU, ready to predict.
    steps: int
    seconds: float
    used: TrainingSettings


def train(
    settings: TrainingSettings,
    classes: int,
    training: Sequence[Tile],
    validation: Sequence[Tile],
    unlabelled: Sequence[Tile] = (),
    checkpoint: Path | None = None,
) -> Trained:
    """Goes on from `checkpoint` if that exists, and writes it every minute and on Ctrl-C."""
    started = time.monotonic()
    settings = settle(settings)
    recipe = recipe_of(settings)
    device = torch.device(choose_device(settings.device))
    if not len(training):
        raise NothingToTrainError("There are no training tiles. Ingest pairs with their masks.")
    torch.manual_seed(settings.seed)
    samplers = [Sampler(training, classes, recipe, settings.seed)]
    strategy = _strategy(settings, recipe, samplers[0].shares(), len(unlabelled))
    strategy.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(strategy, recipe)
    at = checkpoints.Progress()
    if checkpoint and checkpoint.exists():
        at = checkpoints.restore(checkpoint, strategy, optimiser)
        log.info("Going on from step %d of the interrupted run.", at.step)
        started -= at.seconds
    if isinstance(strategy, UnlabelledStrategy):
        plain = replace(recipe, balance=False)  # Balancing would read the target's labels.
        samplers.append(Sampler(unlabelled, classes, plain, settings.seed + 1))

    def spent() -> float:
        at.seconds = time.monotonic() - started
        by_time = at.seconds / (60 * settings.minutes) if settings.minutes else 0.0
        return min(1.0, max(by_time, at.step / settings.steps if settings.steps else 0.0))

    def save() -> None:
        if checkpoint:
            checkpoints.save(checkpoint, strategy, optimiser, at)

    def check(done: float) -> None:
        """It counts only once it is made, so one that is interrupted is made on resuming."""
        if len(validation) and done > strategy.starts_at and int(done * recipe.checks) > at.checks:
            _keep_if_best(strategy.network, classes, validation, at)
            at.checks = int(done * recipe.checks)

    saved, shown, is_whole = time.monotonic(), 0, True
    try:
        with progress(f"Training {settings.network}", 100) as advance:
            done = spent() if at.step else 0.0
            for crops in _ahead(lambda step: [s.crops(step) for s in samplers], at.step):
                check(done)
                if done == 1:
                    break
                if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    save()
                    saved = time.monotonic()
                torch.default_generator.manual_seed(hash((settings.seed, at.step)))
                with checkpoints.holding_interrupt():
                    is_whole = False
                    _step(strategy, optimiser, recipe, crops, spent(), device)
                    at.step, is_whole = at.step + 1, True
                done = spent()
                advance(int(100 * done) - shown)
                shown = int(100 * done)
    except KeyboardInterrupt:
        if is_whole:  # Half a step would be taken twice. The last checkpoint serves instead.
            save()
        raise
    if at.best_weights:
        strategy.network.load_state_dict(at.best_weights)
    return Trained(strategy.network.cpu().eval(), at.step, at.seconds, settings)


def _strategy(
    settings: TrainingSettings, recipe: Recipe, shares: np.ndarray, unlabelled: int
) -> Strategy:
    classes = len(shares)

    def build() -> DamageNetwork:
        return build_network(settings.network, classes, settings.size, settings.pretrained)

    kind = strategy_named(settings.strategy)
    if issubclass(kind, UnlabelledStrategy) and not unlabelled:
        raise UsageError(
            f"The strategy {settings.strategy} learns from an event's unlabelled images, and "
            "there are none. Name that event with --hold-out."
        )
    return kind(Context(build(), classes, build, LOSSES[recipe.loss], torch.tensor(shares).float()))


def _optimiser(strategy: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    learnt = [parameter for parameter in strategy.parameters() if parameter.requires_grad]
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(learnt, rate, _MOMENTUM, weight_decay=decay)
    return torch.optim.AdamW(learnt, rate, weight_decay=decay, fused=True)


def learning_rate(recipe: Recipe, done: float) -> float:
    share = {
        "constant": 1.0,
        "poly": (1 - done) ** _POLY_POWER,
        "cosine": min(1.0, 0.1 + done / _WARM_UP) * (1 + math.cos(math.pi * done)) / 2,
    }
    return recipe.learning_rate * share[recipe.schedule]


def _ahead(make: Callable[[int], list[Crops]], step: int) -> Iterator[list[Crops]]:
    """Each step's crops, cut while the step before it runs."""
    with ThreadPoolExecutor(1) as cutter:
        coming = cutter.submit(make, step)
        while True:
            step += 1
            ready, coming = coming.result(), cutter.submit(make, step)
            yield ready


def _step(
    strategy: Strategy,
    optimiser: torch.optim.Optimizer,
    recipe: Recipe,
    crops: list[Crops],
    done: float,
    device: torch.device,
) -> None:
    def on_device(array: object) -> Tensor:
        return torch.as_tensor(array).to(device)

    pairs = [Pair(as_input(on_device(c.before)), as_input(on_device(c.after))) for c in crops]
    masks = on_device(crops[0].masks).long()
    for group in optimiser.param_groups:
        group["lr"] = learning_rate(recipe, done)
    mixed = device.type == "cuda" and has_bf16(str(device))
    strategy.train()
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
        loss = strategy.loss(pairs[0], masks, pairs[1] if len(pairs) > 1 else None, done)
    if not loss.isfinite():
        raise ModelError("Training diverged: its loss is not finite. Lower the learning_rate.")
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    strategy.after_step()


def _keep_if_best(
    network: DamageNetwork, classes: int, validation: Sequence[Tile], at: checkpoints.Progress
) -> None:
    confusion = np.zeros((classes, classes), np.int64)
    for tile in validation:
        if tile.mask is not None:
            predicted = decide(tile_probabilities([network], tile.before, tile.after))
            confusion += confusion_of(tile.mask, predicted, classes)
    if (score := merit(confusion)) > at.best_score:
        at.best_score, at.best_weights = score, copy.deepcopy(network.state_dict())


def merit(confusion: Confusion) -> float:
    """What chooses among a run's validations."""
    scores = scores_of(confusion, [str(id_) for id_ in range(len(confusion))])
    # While a class is never found the harmonic mean is 0, and the mean IoU still shows progress.
    # With one class, the overall F1 overlooks most false alarms.
    f1 = scores.f1_overall if len(confusion) > 2 else scores.f1_macro
    return (f1 or 0.0) + (scores.miou or 0.0)
