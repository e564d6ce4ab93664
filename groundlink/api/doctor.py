"""What this machine offers groundlink, and what is amiss. It uses no network.

Nothing heavy is imported at the top, because this must run where those libraries are broken.
"""

import os
import platform
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from groundlink.api.libraries import Library, check_libraries
from groundlink.core.errors import GroundlinkError
from groundlink.core.records import Failure

if TYPE_CHECKING:
    from groundlink.encoders.listing import ModelSummary

_Found = TypeVar("_Found")

# Those that decide how fast int8 and bf16 run, as torch names them.
_CPU_FEATURES = (
    *("avx2", "fma3", "avx_vnni", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"),
    *("neon", "dot", "i8mm", "bf16", "sve"),
)
_LEAST_FREE_MEGABYTES = 2000  # The default models, or their compiled forms, with room to spare.


@dataclass(frozen=True)
class Hardware:
    cpu: str
    cores: int  # That this process may use.
    cpu_features: list[str]
    gpus: list[str]


@dataclass(frozen=True)
class Placement:
    """How a default encoder runs when precision and device are `auto`."""

    encoder: str
    device: str
    precision: str
    runtime: str


@dataclass(frozen=True)
class Folder:
    holds: str
    path: str
    variable: str  # That moves it.
    megabytes: int
    free_megabytes: int
    writable: bool


@dataclass(frozen=True)
class Diagnosis:
    """A part that could not be examined is empty, and `failed` says why."""

    version: str
    python: str
    system: str
    libraries: list[Library]
    hardware: Hardware | None
    placements: list[Placement]
    models: list["ModelSummary"]
    folders: list[Folder]
    notes: list[str]  # Nothing is wrong, but more can be had.
    failed: list[Failure]


def doctor() -> Diagnosis:
    """Examine the libraries, the hardware, the models and their folders."""
    libraries = check_libraries()
    failed = [Failure(library.name, library.problem) for library in libraries if library.problem]
    broken = {failure.source for failure in failed}

    def examine(part: str, find: Callable[[], _Found], *needs: str) -> _Found | None:
        if lacking := sorted(broken.intersection(needs)):
            failed.append(Failure(part, f"Not examined. Repair {' and '.join(lacking)} first."))
            return None
        try:
            return find()
        except GroundlinkError as error:
            failed.append(Failure(part, str(error)))
        except Exception as error:  # A bad driver or a library's own dependency raises anything.
            failed.append(Failure(part, f"{error!r}. `pip check` finds libraries that clash."))
        return None

    hardware = examine("hardware", _hardware, "torch", "numpy")
    placements = examine("runtimes", _placements, "torch", "numpy") or []
    models = examine("models", _models, "numpy", "huggingface-hub", "safetensors") or []
    folders = examine("folders", _folders, "numpy", "huggingface-hub", "platformdirs") or []
    return Diagnosis(
        metadata.version("groundlink"),
        platform.python_version(),
        platform.platform(),
        libraries,
        hardware,
        placements,
        models,
        folders,
        _notes(libraries, models, folders),
        failed,
    )


def _hardware() -> Hardware:
    import torch

    from groundlink.encoders.devices import core_count, gpu_count

    cpu = torch.cpu.get_capabilities()
    cards = (torch.cuda.get_device_properties(index) for index in range(gpu_count()))
    return Hardware(
        cpu.get("cpu_name") or platform.machine(),
        core_count(),
        [feature for feature in _CPU_FEATURES if cpu.get(feature)],
        [f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards],
    )


def _placements() -> list[Placement]:
    from groundlink.encoders.devices import place
    from groundlink.encoders.registry import DEFAULT_ENCODERS, get_encoder

    placed = {name: place(get_encoder(name), "auto", "auto") for name in DEFAULT_ENCODERS.values()}
    return [
        Placement(name, device, precision, "onnxruntime" if device == "cpu" else "torch")
        for name, (precision, device) in placed.items()
    ]


def _models() -> list["ModelSummary"]:
    from groundlink.encoders.listing import describe_models

    return describe_models()


def _folders() -> list[Folder]:
    from groundlink.encoders.built import cache_folder
    from groundlink.encoders.files import added_folder
    from groundlink.encoders.hub import hub_folder

    return [
        _folder("fetched models", hub_folder(), "HF_HUB_CACHE"),
        _folder("compiled models", cache_folder(), "GROUNDLINK_CACHE"),
        _folder("added models", added_folder(), "GROUNDLINK_WEIGHTS"),
    ]


def _folder(holds: str, path: Path, variable: str) -> Folder:
    path = path.absolute()
    nearest = next(place for place in (path, *path.parents) if os.path.exists(place))  # noqa: PTH110
    used = sum(file.lstat().st_size for file in path.rglob("*")) if nearest == path else 0
    free = shutil.disk_usage(nearest).free
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    return Folder(holds, str(path), variable, used // 10**6, free // 10**6, writable)


def _notes(
    libraries: list[Library], models: list["ModelSummary"], folders: list[Folder]
) -> list[str]:
    notes = []
    if absent := [m for m in models if "default" in m.presets and m.weights == "to fetch"]:
        notes.append(
            f"First use downloads {', '.join(model.name for model in absent)} (up to "
            f"{sum(model.megabytes or 0 for model in absent):,} MB). "
            "`groundlink models fetch` does so now."
        )
    for extra in dict.fromkeys(each.extra for each in libraries if each.extra and not each.version):
        notes.append(
            f"The optional extra {extra} is not installed. "
            f"To add it, install groundlink again as `groundlink[{extra}]`."
        )
    for folder in folders:
        if not folder.writable or folder.free_megabytes < _LEAST_FREE_MEGABYTES:
            state = "has little room" if folder.writable else "cannot be written"
            notes.append(
                f"{folder.path} {state}. If it must take more {folder.holds}, "
                f"set {folder.variable} to another folder."
            )
    return notes
