"""What the shell offers as an option's value.

Options are plain strings that the API checks, in any letter case and with plug-ins, so Typer
does not know their choices.
"""

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from typer.core import TyperGroup, TyperOption

from groundlink.core.records import KINDS, MODALITIES, ROUTES, SETTINGS

_ENCODERS = "groundlink.encoders.registry:list_encoders"
_PAIR = "MODALITY=NAME"
_LABELS = ("type", "severity")
_HEADS = ("4t-mct", "concat", "xattn")  # Their registry imports torch, which takes seconds.

# By parameter, or by a command's first words and parameter. The longest match wins.
# A string names a collection, or a function that gives one, which is imported on use.
CHOICES: dict[str, str | Iterable[str]] = {
    "--absent": ("undefined", "bright"),
    "--by": ("group", "event", "place"),
    "--device": ("auto", "cpu", "cuda"),
    "--encoder": _ENCODERS,
    "--format": ("table", "csv", "json", "parquet", "geojson", "gpkg"),
    "--hazard": "groundlink.core.taxonomy:HAZARDS",
    "--inputs": ("both", "pre", "post", "optical-sar"),
    "--kind": KINDS,
    "--modality": MODALITIES,
    "--precision": ("auto", "fp32", "bf16", "int8"),
    "--preset": "groundlink.encoders.presets:PRESETS",
    "--protocol": ("standard", "geographic", "zero-shot", "one-shot"),
    "--queue": ("due", "doubts", "unusable", "all"),
    "--ranker": ("link", "paper"),
    "--recipe": "groundlink.imagery.training.settings:RECIPES",
    "--route": ROUTES,
    "--setting": SETTINGS,
    "--size": ("small", "paper"),
    "--split": ("test", "val"),
    "--strategy": "groundlink.imagery.training.settings:STRATEGIES",
    "--task": _LABELS,
    "change --method": "groundlink.imagery.change.methods:METHODS",
    "damage --method": "groundlink.imagery.change.methods:METHODS",
    "damage --model": "groundlink.imagery.networks.registry:list_networks",
    "evaluate --task": (*_LABELS, "retrieval"),
    "label doubts --task": (*_LABELS, "damage"),
    "match --method": "groundlink.imagery.matching.methods:METHODS",
    "models add name": ("spixvit", "ast"),
    "models fetch names": "groundlink.encoders.listing:list_models",
    "report --method": _HEADS,
    "train --method": _HEADS,
    "train --task": (*_LABELS, "link"),
    "transcribe --model": "groundlink.encoders.published:SPEECH_MODELS",
}


class CompletingGroup(TyperGroup):
    """The root command. It gives the commands under it their choices."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _equip(self, [])

    def get_params(self, ctx: Any) -> list[Any]:
        return _without_bool(super().get_params(ctx))


def _equip(command: Any, words: list[str]) -> None:
    for word, child in getattr(command, "commands", {}).items():
        _equip(child, [*words, word])
    if words:
        usual = command.get_params  # It makes --help.
        command.get_params = lambda ctx: _without_bool(usual(ctx))
    for parameter in command.params:
        keys = (" ".join([*words[:n], parameter.opts[0]]) for n in range(len(words), -1, -1))
        if parameter.metavar == _PAIR:
            parameter.shell_complete = partial(_offer, _pairs)
            for other in (command, *(p for p in command.params if not isinstance(p, TyperOption))):
                other.shell_complete = partial(_after_equals, other.shell_complete)
        elif key := next((key for key in keys if key in CHOICES), None):
            parameter.shell_complete = partial(_offer, partial(_resolved, CHOICES[key]))


def _without_bool(parameters: list[Any]) -> list[Any]:
    """Typer's help puts <bool> beside a flag, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_bool_flag:
            parameter.metavar = ""
    return parameters


def _resolved(choices: str | Iterable[str]) -> Iterable[str]:
    found = resolve_name(choices) if isinstance(choices, str) else choices
    return found() if callable(found) else found


def _pairs() -> list[str]:
    from groundlink.encoders.registry import find_encoder

    specs = map(find_encoder, _resolved(_ENCODERS))
    return [f"{modality}={spec.name}" for spec in specs for modality in spec.modalities]


def _offer(choices: Callable[[], Iterable[str]], ctx: Any, typed: str) -> list[Any]:
    # Typer's class for these is private.
    return [SimpleNamespace(value=c, help=None) for c in choices() if c.startswith(typed)]


def _after_equals(usual: Callable[[Any, str], list[Any]], ctx: Any, typed: str) -> list[Any]:
    """Bash cuts photo=clip into three words, so Typer takes the last for an argument."""
    words = os.environ.get("COMP_WORDS", "").split()[: int(os.environ.get("COMP_CWORD", 0)) + 1]
    if not (begun := re.search(rf"--encoder (\w+) = ?{re.escape(typed)}$", " ".join(words))):
        return usual(ctx, typed)
    pairs = (pair.partition("=") for pair in _pairs())
    return _offer(lambda: [name for modality, _, name in pairs if modality == begun[1]], ctx, typed)
