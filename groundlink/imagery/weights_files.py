"""A damage model as one safetensors file, with its card in the header."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter

from groundlink.core.damage_classes import damage_taxonomies
from groundlink.core.errors import EvidenceError, ModelError, UsageError
from groundlink.imagery.examples import INPUTS
from groundlink.imagery.model import DamageModel, ModelCard
from groundlink.imagery.networks.registry import list_networks
from groundlink.imagery.runs import model_from
from groundlink.media.files import reading
from groundlink.media.info import Sensor
from groundlink.media.limits import require_within
from groundlink.store.runs import Weights

_CARD = "groundlink.damage_card"
_LONGEST_CARD = 1 << 18
_PIXEL_METRES = (1e-6, 1e7)
_DAMAGED = "its model card is damaged. Export the run again."


def write_weights_file(path: Path, card: ModelCard, weights: Weights) -> None:
    path.write_bytes(safetensors.numpy.save(weights, {_CARD: json.dumps(asdict(card))}))


def read_weights_file(path: Path) -> DamageModel:
    """A file that `write_weights_file` wrote, or a checkpoint of BRIGHT's. Nothing in it is run."""
    if path.suffix.lower() == ".safetensors":
        return _read_own(path)
    from groundlink.imagery.networks.bright_checkpoints import read_bright_checkpoint

    name, network = read_bright_checkpoint(path)
    classes = damage_taxonomies()["bright"].classes
    # A checkpoint says neither which events it learnt from, nor how it scored.
    card = ModelCard(name, "paper", "bright", classes, "both", sensors=("sar",))
    return DamageModel(network, card)


def _read_own(path: Path) -> DamageModel:
    with (
        reading(path, safetensors.SafetensorError, TypeError, AttributeError),
        safetensors.safe_open(path, "numpy") as file,
    ):
        card = _read_card(path, (file.metadata() or {}).get(_CARD))
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - no dict
    if unsound := [name for name, array in weights.items() if not np.isfinite(array).all()]:
        raise EvidenceError(path, f"{min(unsound)} holds NaN or infinity. Export the run again.")
    try:
        return model_from(card, weights)
    except (ModelError, UsageError) as error:
        raise EvidenceError(path, str(error)) from error


def _read_card(path: Path, text: str | None) -> ModelCard:
    if text is None:
        raise EvidenceError(path, "it has no model card. Give a file from `damage export`.")
    require_within(path, len(text), _LONGEST_CARD, "characters in its card", "Export it again.")
    try:
        card = TypeAdapter(ModelCard).validate_json(text)
        json.dumps(asdict(card), allow_nan=False)  # Each map repeats the card, in strict JSON.
    except ValueError as error:
        raise EvidenceError(path, _DAMAGED) from error
    finest, coarsest = card.pixel_metres or _PIXEL_METRES
    if not _PIXEL_METRES[0] <= finest <= coarsest <= _PIXEL_METRES[1]:
        raise EvidenceError(path, _DAMAGED)
    taxonomy = damage_taxonomies().get(card.taxonomy)
    if not (
        taxonomy
        and taxonomy.classes == card.classes
        and card.network in list_networks()
        and card.inputs in INPUTS
        and set(card.sensors) <= set(get_args(Sensor))
    ):
        raise EvidenceError(
            path, "this groundlink does not know its network, classes or inputs. Upgrade it."
        )
    return replace(card, run=None)
