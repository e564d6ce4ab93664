"""Weights that the user adds from a local checkpoint, kept under the encoder's name.

They are copied, so a store can be queried after the checkpoint has moved. The hash of what was
read is their revision, so vectors of different checkpoints never meet.
"""

import argparse
import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from groundlink.core.errors import ModelError, UsageError
from groundlink.encoders.files import Checkpoint, added_file
from groundlink.encoders.layers import Weights
from groundlink.encoders.models.ast import AST, PREFIX, Ast
from groundlink.encoders.models.spixvit import SPIXVIT
from groundlink.encoders.spec import (
    LOCAL,
    SAMPLE_RATE,
    EncoderSpec,
    Medium,
    NetworkTower,
    fingerprint,
)

# SuiT's variants that DisasterScope does not describe. Some of them load without complaint.
_SUIT_SETTINGS = {
    "aggregate": ["max", "avg"],
    "pe_type": "ff",
    "pe_injection": "concat",
    "downsample": 2,
    "input_size": 224,
}
_AST_SETTINGS = {"hidden_act": "gelu", "do_normalize": True, "sampling_rate": SAMPLE_RATE}


@dataclass(frozen=True)
class _Found:
    weights: Weights
    revision: str
    settings: dict[str, Any]


def _read_suit(path: Path) -> _Found:
    import torch

    with torch.serialization.safe_globals([argparse.Namespace]):  # Training saves its arguments.
        saved = torch.load(path, map_location="cpu", weights_only=True)
    for name, expected in _SUIT_SETTINGS.items():
        if (used := getattr(saved.get("args"), name, expected)) != expected:
            raise ValueError(f"it was trained with {name} {used}, not {expected}")
    weights = {name: tensor.float().numpy() for name, tensor in saved["model"].items()}
    return _Found(weights, _sha256(path), {"dim": len(weights["norm.weight"])})


def _read_ast(folder: Path) -> _Found:
    from safetensors.torch import load_file  # NumPy has no bf16.

    config = json.loads((folder / "config.json").read_bytes())
    config |= json.loads((folder / "preprocessor_config.json").read_bytes())
    for name, expected in _AST_SETTINGS.items():
        if config[name] != expected:
            raise ValueError(f"its {name} is {config[name]}, not {expected}")
    settings = asdict(Ast(**{field.name: config[field.name] for field in fields(Ast)}))
    path = folder / "model.safetensors"
    # A classifier's checkpoint has the prefix, and a bare ASTModel's lacks it.
    weights = {
        PREFIX + name.removeprefix(PREFIX): tensor.float().numpy()
        for name, tensor in load_file(path).items()
    }
    return _Found(weights, f"{_sha256(path)}-{fingerprint(settings)}", settings)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_READERS: dict[str, tuple[Callable[[Path], _Found], str]] = {
    SPIXVIT.name: (_read_suit, "a checkpoint of SuiT, such as suit_base_224.pth"),
    AST.name: (_read_ast, "a folder that holds a transformers AST model and its feature extractor"),
}


def keep_weights(name: str, source: Path) -> None:
    """Keep the checkpoint as this encoder's weights, in place of any that it had."""
    if name not in _READERS:
        raise UsageError(f"Weights can be added for {' and '.join(_READERS)}, not for {name!r}.")
    read, wanted = _READERS[name]
    try:
        found = read(source)
        settings = json.dumps(found.settings)
        _try_out(_spec(name, found.revision, settings), found.weights)
    except Exception as error:  # Unpickling, and torch on a wrong shape, raise errors of any kind.
        cause = f"{type(error).__name__}: {error}".splitlines()[0].split(". ")[0]
        raise ModelError(f"{source}: not usable as {name} ({cause}). Give {wanted}.") from error
    _save(found.weights, {"revision": found.revision, "settings": settings}, added_file(name))


def with_added_weights(spec: EncoderSpec) -> EncoderSpec:
    """A built-in encoder with the weights that were added for it, or else as it is."""
    if spec.name not in _READERS or not (path := added_file(spec.name)).exists():
        return spec
    metadata = Checkpoint(path).metadata
    if "settings" not in metadata:
        raise ModelError(f"{path}: `groundlink models add` did not write this file. Move it.")
    return _spec(spec.name, metadata["revision"], metadata["settings"])


def require_weights(spec: EncoderSpec) -> EncoderSpec:
    if spec.model == LOCAL and not spec.revision:
        raise ModelError(
            f"The encoder {spec.name} has no weights on this machine. Download "
            f"{_READERS[spec.name][1]} (see github.com/jangsoohyuk/SuiT), and run "
            f"`groundlink models add {spec.name} PATH`. Or choose another encoder: "
            "`groundlink models list` names them."
        )
    return spec


@cache  # The same tower each time, so that its loaded model is found again.
def _spec(name: str, revision: str, settings: str) -> EncoderSpec:
    if name == SPIXVIT.name:
        return replace(SPIXVIT, revision=revision, dim=json.loads(settings)["dim"])
    ast = Ast(**json.loads(settings))
    towers: dict[Medium, NetworkTower] = {"audio": ast.tower()}
    return EncoderSpec(name, LOCAL, revision, ast.hidden_size, AST.preprocessing, towers)


def _try_out(spec: EncoderSpec, weights: Weights) -> None:
    """Encode a blank input, so that a missing or misshapen layer is found now."""
    from PIL import Image

    from groundlink.encoders.runtimes.gpu import TorchRuntime

    blanks = {"image": Image.new("RGB", (8, 8)), "audio": np.zeros(SAMPLE_RATE, np.float32)}
    for medium, tower in spec.towers.items():
        if isinstance(tower, NetworkTower):
            blank = next(iter(tower.prepare(blanks[medium])))
            if not np.isfinite(TorchRuntime(tower, weights, "fp32", "cpu")([blank])).all():
                raise ValueError("its vectors are not finite")


def _save(weights: Weights, metadata: dict[str, str], path: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / path.name
            save_file(
                {name: np.ascontiguousarray(x) for name, x in weights.items()}, draft, metadata
            )
            draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(
            f"{path}: cannot write the weights ({error}). "
            "Free some space, or set GROUNDLINK_WEIGHTS to a folder that you can write."
        ) from error
