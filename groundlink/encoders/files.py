"""An encoder's files: its weights, published or added, and the small files beside them."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from groundlink.core.errors import ModelError
from groundlink.encoders.built import built_once
from groundlink.encoders.hub import encoder_model, model_file
from groundlink.encoders.spec import LOCAL, EncoderSpec, NetworkTower, fingerprint


def added_folder() -> Path:
    """Where weights that the user added are kept. Unlike the cache, they cannot be fetched anew."""
    from platformdirs import user_data_path

    chosen = os.environ.get("GROUNDLINK_WEIGHTS")
    return Path(chosen).expanduser() if chosen else user_data_path("groundlink", appauthor=False)


def added_file(name: str) -> Path:
    return added_folder() / f"{name}.safetensors"


def hub_file(spec: EncoderSpec, filename: str) -> Path:
    """A file of the encoder's pinned revision, downloaded unless the hub's cache holds it."""
    return model_file(encoder_model(spec, filename), filename)


def companion_file(spec: EncoderSpec, filename: str) -> Path:
    """A small hub file, copied into our cache so that later processes skip the hub's client."""
    name = f"{spec.name}-{Path(filename).stem}-{fingerprint(spec.model, spec.revision)}"
    folder = built_once(name, lambda draft: shutil.copy(hub_file(spec, filename), draft / filename))
    return folder / filename


class Checkpoint(Mapping[str, np.ndarray]):
    """A safetensors file, read one float32 tensor at a time."""

    def __init__(self, path: Path) -> None:
        from safetensors import SafetensorError, safe_open

        try:
            self._file = safe_open(path, framework="numpy")
        except SafetensorError as error:
            raise ModelError(
                f"{path.resolve()}: the weights are damaged ({error}). "
                "Delete the file, and download or add it again."
            ) from error
        self._names = frozenset(self._file.keys())
        self.metadata: dict[str, str] = self._file.metadata() or {}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name).astype(np.float32, copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def open_weights(spec: EncoderSpec, tower: NetworkTower) -> Checkpoint:
    if spec.model != LOCAL:
        return Checkpoint(hub_file(spec, tower.weights_file))
    path = added_file(spec.name)
    if path.exists() and (weights := Checkpoint(path)).metadata.get("revision") == spec.revision:
        return weights
    raise ModelError(
        f"{path}: these are no longer the weights of revision {spec.revision}. "
        f"Add those again with `groundlink models add {spec.name} PATH`."
    )
