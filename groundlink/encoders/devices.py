"""Where an encoder runs, and at which precision."""

import ctypes
import os
import re
import sys
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, get_args

from groundlink.core.errors import UsageError
from groundlink.encoders.spec import EncoderSpec, FunctionTower, Precision

if TYPE_CHECKING:
    from groundlink.encoders.workers.cluster import Cluster

CLUSTER: "ContextVar[Cluster | None]" = ContextVar("cluster", default=None)  # See `on_cluster`.


def resolve_precision(
    spec: EncoderSpec, precision: str = "auto", device: str = "auto"
) -> Precision:
    """The precision that `encode_items` uses for the same arguments."""
    return place(spec, precision, device)[0]


def place(spec: EncoderSpec, precision: str, device: str) -> tuple[Precision, str]:
    """Settle `auto` for both, and refuse what cannot be run."""
    asked = next((known for known in get_args(Precision) if known == precision), None)
    if asked is None and precision != "auto":
        raise UsageError(f"Unknown precision {precision!r}. Choose auto, fp32, bf16 or int8.")
    _require_known(device)
    if any(isinstance(tower, FunctionTower) for tower in spec.towers.values()):
        if asked not in (None, "fp32"):
            raise UsageError(f"{spec.name} is a plain function: use precision auto or fp32.")
        return "fp32", "cpu"
    if asked == "int8" and spec.int8 == "fails":
        raise UsageError(f"int8 distorts the vectors of {spec.name}: use precision auto or fp32.")
    if asked == "int8" and device not in ("auto", "cpu"):
        raise UsageError("int8 runs on the CPU only. Use device cpu, or precision auto.")
    device = choose_devices("cpu" if asked == "int8" else device)
    if device == "cpu":
        return asked or spec.cpu_precision, device
    return asked or gpu_precision(device), device


def gpu_precision(device: str) -> Precision:
    """One for all the cards of a job, so that it does not matter which takes a batch."""
    cluster = CLUSTER.get()
    return "bf16" if (cluster.has_bf16 if cluster else has_bf16(device)) else "fp32"


def choose_devices(device: str) -> str:
    """Where workers run: `cpu`, `cuda:N`, or `cuda` for every card here or in the cluster."""
    _require_known(device)
    if (cluster := CLUSTER.get()) is None:
        return "cuda" if device in ("auto", "cuda") and gpu_count() > 1 else choose_device(device)
    if device == "cpu" or (device == "auto" and not cluster.gpu_count):
        return "cpu"
    if not cluster.gpu_count:
        raise UsageError("The Ray cluster has no GPUs. Use device auto or cpu.")
    if ":" in device:
        raise UsageError(f"Ray chooses the cards, so {device} names none. Use device auto or cuda.")
    return "cuda"


def cards(device: str) -> list[str]:
    """The devices of this machine that a result of `choose_devices` stands for."""
    return [f"cuda:{index}" for index in range(gpu_count())] if device == "cuda" else [device]


def choose_device(device: str) -> str:
    """One device of this machine: `cpu` or `cuda:N`. `auto` is the first GPU, if there is one."""
    _require_known(device)
    if device == "cpu" or (device == "auto" and not gpu_count()):
        return "cpu"
    index = int(device.partition(":")[2] or 0)
    if index >= gpu_count():
        raise UsageError(
            f"Device {device} is not available: torch sees {gpu_count()} CUDA GPUs. Use device cpu."
        )
    return f"cuda:{index}"


def _require_known(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise UsageError(f"Unknown device {device!r}. Choose auto, cpu, cuda or cuda:N.")


@cache
def gpu_count() -> int:
    """Importing torch takes seconds, so it is asked only where the driver finds a card."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    if driver.cuInit(0) != 0:
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def has_bf16(device: str) -> bool:
    import torch

    return all(torch.cuda.get_device_capability(card) >= (8, 0) for card in cards(device))


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
