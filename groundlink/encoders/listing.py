"""Listing the models, fetching them ahead of use, and adding the weights that no hub serves."""

import os
from dataclasses import dataclass
from pathlib import Path

from groundlink.core.errors import ModelError, UsageError, one_of
from groundlink.core.records import Failure, Modality
from groundlink.encoders.added import keep_weights, require_weights
from groundlink.encoders.hub import HubModel, encoder_model, hub_folder, missing_files, model_folder
from groundlink.encoders.presets import PRESETS
from groundlink.encoders.published import BACKBONES, NAME_FINDER, SPEECH_MODELS
from groundlink.encoders.registry import DEFAULT_ENCODERS, find_encoder, list_encoders
from groundlink.encoders.spec import LOCAL, NetworkTower

# All that a command needs when it is given no option.
DEFAULT_MODELS = (*dict.fromkeys(DEFAULT_ENCODERS.values()), BACKBONES["resnet18"].name)

_OTHER_MODELS = {
    model.name: (model, use)
    for use, models in (
        ("transcription", SPEECH_MODELS.values()),
        ("damage networks", BACKBONES.values()),
        ("removing names for served teachers", [NAME_FINDER]),
    )
    for model in models
}


@dataclass(frozen=True)
class ModelSummary:
    name: str
    uses: tuple[str, ...]
    modalities: tuple[Modality, ...]  # Those that it encodes.
    dim: int | None
    megabytes: int | None  # Of the published weights.
    licence: str | None
    weights: str
    presets: tuple[str, ...]
    source: str
    revision: str


@dataclass(frozen=True)
class FetchReport:
    fetched: list[str]
    unchanged: list[str]
    failed: list[Failure]
    folder: str  # Copy it to use the models on a machine with no network.


def list_models() -> list[str]:
    return sorted({*list_encoders(), *_OTHER_MODELS})


def describe_models() -> list[ModelSummary]:
    """Every model, and whether its weights are at hand. It downloads nothing."""
    return [_summarise(name) for name in list_models()]


def fetch_models(*names: str, all: bool = False) -> FetchReport:
    """Download the named models, the default ones, or `all`, so that no later run needs to."""
    known = list_models()
    chosen = [one_of(name, known, "model") for name in names]
    if chosen and all:
        raise UsageError("Name the models to fetch, or ask for all, but not both.")
    for name in set(chosen) - _OTHER_MODELS.keys():
        require_weights(find_encoder(name))
    report = FetchReport([], [], [], str(hub_folder()))
    for name in known if all else dict.fromkeys(chosen or DEFAULT_MODELS):
        try:
            model = _published(name)
            if model and missing_files(model):
                model_folder(model)
                report.fetched.append(name)
            elif model or not all:
                report.unchanged.append(name)
        except ModelError as error:
            report.failed.append(Failure(name, str(error)))
    return report


def add_model(name: str, path: str | os.PathLike[str]) -> ModelSummary:
    """Give `spixvit` a checkpoint of SuiT, or `ast` a transformers folder, on this machine."""
    keep_weights(name, Path(path).expanduser())
    return _summarise(name)


def _summarise(name: str) -> ModelSummary:
    sets = {"default": list(DEFAULT_MODELS)}
    sets |= {preset: list(encoders.values()) for preset, encoders in PRESETS.items()}
    presets = tuple(preset for preset, members in sets.items() if name in members)
    uses = (_OTHER_MODELS[name][1],) if name in _OTHER_MODELS else ()
    if name not in list_encoders():
        model = _OTHER_MODELS[name][0]
        facts = (model.megabytes, model.licence, _weights(name), presets)
        return ModelSummary(name, uses, (), None, *facts, model.repository, model.revision)
    spec = find_encoder(name)
    return ModelSummary(
        name,
        ("encoding", *uses),
        spec.modalities,
        spec.dim,
        spec.megabytes,
        spec.licence or None,
        _weights(name),
        presets,
        spec.model,
        spec.revision,
    )


def _published(name: str) -> HubModel | None:
    if name in _OTHER_MODELS:
        return _OTHER_MODELS[name][0]
    spec = find_encoder(name)
    pretrained = any(isinstance(tower, NetworkTower) for tower in spec.towers.values())
    return encoder_model(spec) if pretrained and spec.model != LOCAL else None


def _weights(name: str) -> str:
    if model := _published(name):
        return "to fetch" if missing_files(model) else "fetched"
    spec = find_encoder(name)
    if spec.model == LOCAL:
        return "added" if spec.revision else "to add"
    return "its own"
