"""Chooses a tower's runtime, and keeps loaded models warm."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from groundlink.core.errors import ModelError
from groundlink.encoders.files import open_weights
from groundlink.encoders.runtimes.cpu import load_compiled
from groundlink.encoders.spec import EncoderSpec, FunctionTower, Medium, NetworkTower, Precision

GPU_BATCH = 128  # Each thread holds a batch of decoded inputs, twice over while it is pinned.

_loading = threading.Lock()
_calling_user_code = threading.RLock()  # Users' functions need not be safe under threads.


class Runtime(Protocol):
    batch_size: int

    def __call__(self, inputs: Sequence[Any]) -> np.ndarray:
        """One vector for each input. Any thread may call it. A network's inputs share a shape."""


class InputRefusedError(Exception):
    """A user's function raised on a batch."""


class FunctionRuntime:
    batch_size = 8

    def __init__(self, spec: EncoderSpec, tower: FunctionTower) -> None:
        self._spec = spec
        self._function = tower.function

    def __call__(self, inputs: Sequence[Any]) -> np.ndarray:
        name, expected = self._spec.name, (len(inputs), self._spec.dim)
        try:
            with _calling_user_code:
                vectors = np.array(self._function(list(inputs)), np.float32)
        except Exception as error:
            raise InputRefusedError(f"the encoder {name} raised {error!r} on it") from error
        if vectors.shape != expected:
            raise ModelError(
                f"The encoder {name} returned an array of shape {vectors.shape}, not {expected}. "
                "Return one row of `dim` numbers for each input."
            )
        return vectors


def load_runtime(spec: EncoderSpec, medium: Medium, precision: Precision, device: str) -> Runtime:
    tower = spec.towers[medium]
    if isinstance(tower, FunctionTower):
        return FunctionRuntime(spec, tower)
    with _loading:
        return _load_network(spec, medium, tower, precision, device)


@cache
def _load_network(
    spec: EncoderSpec, medium: Medium, tower: NetworkTower, precision: Precision, device: str
) -> Runtime:
    runtime: Runtime
    if device == "cpu" and precision != "bf16":
        runtime = load_compiled(spec, medium, tower, precision)
    else:
        from groundlink.encoders.runtimes.gpu import TorchRuntime

        runtime = TorchRuntime(tower, open_weights(spec, tower), precision, device)
    if not tower.batched:
        runtime.batch_size = 1
    return runtime
