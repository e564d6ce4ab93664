"""The settings of a damage run, and the recipes that they choose from."""

from dataclasses import dataclass, replace
from typing import Literal

from groundlink.core.errors import UsageError, one_of
from groundlink.imagery.model import SIZES, Size
from groundlink.imagery.networks.registry import DEFAULT_NETWORK
from groundlink.imagery.tiles import SIDE_MULTIPLE

USUAL_MINUTES = 20.0

_LARGEST_CROP, _LARGEST_BATCH = 4096, 4096
_MOST_BATCH_PIXELS = 1 << 27  # Twenty of BRIGHT's batches.
_MOST_STEPS, _MOST_MINUTES, _HIGHEST_RATE = 10**9, 10**6, 100
_FROM_RECIPE = ("batch", "crop", "learning_rate", "balance")


@dataclass(frozen=True)
class Recipe:
    optimiser: Literal["adamw", "sgd"]
    learning_rate: float
    weight_decay: float
    schedule: Literal["constant", "poly", "cosine"]
    loss: Literal["cross-entropy", "lovasz", "factored"]
    batch: int
    crop: int
    quarter_turns: bool = False
    blur: bool = False
    jitter: bool = False  # Of scale, colour, and the two images' registration.
    balance: bool = False  # Crops are centred on labelled pixels, and favour rare classes.
    checks: int = 0  # The best of this many validation scores is kept. With none, the last weights.


RECIPES = {
    "quick": Recipe(
        "adamw", 7e-4, 5e-2, "cosine", "factored", 6, 160, True, jitter=True, balance=True
    ),
    "bright": Recipe("adamw", 1e-4, 5e-3, "constant", "lovasz", 16, 640, True, checks=10),
    "wd-cd": Recipe("sgd", 1e-2, 5e-4, "poly", "cross-entropy", 8, 256, blur=True, checks=10),
}

# Each is "module:Class" in this package.
STRATEGIES = {
    "supervised": "strategy:Strategy",
    "adaptseg": "adversarial:AdaptSeg",
    "advent": "adversarial:AdvEnt",
    "clan": "adversarial:Clan",
    "pycda": "adaptation:PyCda",
    "fda": "adaptation:Fda",
    "mean-teacher": "consistency:MeanTeacher",
    "cct": "consistency:Cct",
    "gct": "co_training:Gct",
    "cps": "co_training:Cps",
}


@dataclass(frozen=True)
class TrainingSettings:
    """What is left as None comes from the recipe. Training stops at the first budget spent."""

    network: str = DEFAULT_NETWORK
    size: Size = "small"
    recipe: str | None = None
    strategy: str = "supervised"
    minutes: float | None = None
    steps: int | None = None
    seed: int = 0
    device: str = "auto"
    pretrained: bool = True
    batch: int | None = None
    crop: int | None = None
    learning_rate: float | None = None
    balance: bool | None = None


def settle(settings: TrainingSettings) -> TrainingSettings:
    """The same settings, checked, with every default filled in."""
    size = one_of(str(settings.size), SIZES, "size")
    usual = "quick" if size == "small" or settings.network == DEFAULT_NETWORK else "bright"
    name = one_of(usual if settings.recipe is None else str(settings.recipe), RECIPES, "recipe")
    unset = {
        field: getattr(RECIPES[name], field)
        for field in _FROM_RECIPE
        if getattr(settings, field) is None
    }
    if settings.minutes is None and settings.steps is None:
        unset["minutes"] = USUAL_MINUTES
    strategy = one_of(str(settings.strategy), STRATEGIES, "strategy")
    settled = replace(settings, size=size, recipe=name, strategy=strategy, **unset)
    _check(settled)
    return settled


def recipe_of(settings: TrainingSettings) -> Recipe:
    """The recipe that settled settings follow."""
    own = {name: getattr(settings, name) for name in _FROM_RECIPE}
    return replace(RECIPES[str(settings.recipe)], **own)


def _check(settings: TrainingSettings) -> None:
    def require(name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise UsageError(f"The setting {name} is {getattr(settings, name)!r}. Give {wanted}.")

    def whole(value: object, least: int, most: int) -> bool:
        return type(value) is int and least <= value <= most

    for name, most in ("minutes", _MOST_MINUTES), ("learning_rate", _HIGHEST_RATE):
        value = getattr(settings, name)
        positive = type(value) in (int, float) and 0 < value <= most
        require(name, value is None or positive, f"a number above 0, up to {most:,}")
    for name in ("balance", "pretrained"):
        require(name, isinstance(getattr(settings, name), bool), "true or false")
    steps, crop = settings.steps, settings.crop
    require("steps", steps is None or whole(steps, 1, _MOST_STEPS), f"1 to {_MOST_STEPS:,}")
    require("seed", whole(settings.seed, 0, 2**32 - 1), "a whole number from 0 to 4294967295")
    require("batch", whole(settings.batch, 2, _LARGEST_BATCH), f"2 to {_LARGEST_BATCH}")
    require(
        "crop",
        whole(crop, SIDE_MULTIPLE, _LARGEST_CROP) and (crop or 0) % SIDE_MULTIPLE == 0,
        f"a multiple of {SIDE_MULTIPLE}, up to {_LARGEST_CROP}",
    )
    recipe = recipe_of(settings)
    most = _MOST_BATCH_PIXELS // recipe.crop**2
    require("batch", recipe.batch <= most, f"at most {most} with crops of {crop}")
