"""Whether the libraries that groundlink declares are installed, new enough, and load."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement

_MODULES = {
    "faiss-cpu": "faiss",
    "faiss-gpu": "faiss",
    "opencv-python-headless": "cv2",
    "pillow": "PIL.Image",
    "pylance": "lance",
    "python-dateutil": "dateutil",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
}
_MARK = "imported:"
_IMPORTER = f"""
import importlib, sys
for module in sys.argv[1:]:
    try:
        importlib.import_module(module)
        fault = ""
    except Exception as error:
        fault = " ".join(f"{{type(error).__name__}}: {{error}}".split())[:300]
    print("\\n{_MARK}" + fault, flush=True)
"""
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Library:
    name: str
    version: str | None  # None if it is not installed.
    extra: str | None  # The optional extra that brings it.
    problem: str | None  # With its remedy. An extra that is not installed is no problem.


def check_libraries() -> list[Library]:
    declared = [(need, extra, _version(need.name)) for need, extra in _declared()]
    present = [need.name for need, _, version in declared if version]
    modules = [_MODULES.get(name, name.replace("-", "_")) for name in present]
    faults = dict(zip(present, import_faults(modules), strict=True))
    libraries = []
    for need, extra, version in declared:
        wanted = f'"{need.name}{need.specifier}"'
        if version is None:
            problem = None if extra else f"It is not installed. Run `pip install {wanted}`."
        elif not need.specifier.contains(version, prereleases=True):
            problem = f"Version {version} does not fit. Run `pip install {wanted}`."
        elif fault := faults[need.name]:
            problem = (
                f"It does not load ({fault}). If the fault is its own and not that of another "
                f"library listed here, run `pip install --force-reinstall {wanted}`."
            )
        else:
            problem = None
        libraries.append(Library(need.name, version, extra, problem))
    return libraries


def import_faults(modules: Sequence[str]) -> list[str]:
    """Why each module fails to load, or "". A child imports them, since an import can crash."""
    faults: list[str] = []
    while left := modules[len(faults) :]:
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-c", _IMPORTER, *left],
                capture_output=True,
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
                timeout=_PATIENCE_SECONDS,
            )
            output, ending = done.stdout, f"it ends Python with status {done.returncode}"
        except subprocess.TimeoutExpired as expired:
            output, ending = expired.stdout or b"", "its import hangs"
        lines = output.decode(errors="replace").splitlines()
        told = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
        faults += [*told, ending][: len(left)]
    return faults


def _declared() -> Iterator[tuple[Requirement, str | None]]:
    package = metadata.distribution("groundlink")
    extras = [extra for extra in package.metadata.get_all("Provides-Extra", []) if extra != "dev"]
    for need in map(Requirement, package.requires or ()):
        for extra in ("", *extras):
            if need.marker is None or need.marker.evaluate({"extra": extra}):
                yield need, extra or None
                break


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
