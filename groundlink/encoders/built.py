"""The user's cache of what is built from models, such as compiled graphs.

A folder's name ends in the fingerprint of its recipe, and the rest names its family. A folder's
time is that of its last use. Versions go by that time and not by their recipe, since several
installs may share the cache.
"""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from groundlink.core.errors import ModelError

_VERSION = r"-[0-9a-f]{16}"
_MOST_VERSIONS = 3
# Seconds since a version's last use.
_IN_USE = 600
_ABANDONED = 7 * 86_400


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    chosen = os.environ.get("GROUNDLINK_CACHE")
    return Path(chosen).expanduser() if chosen else user_cache_path("groundlink", appauthor=False)


def built_once(name: str, build: Callable[[Path], object]) -> Path:
    """The cache folder `name`, which `build` fills if it is absent. It appears whole or never.

    No process removes it for the next five minutes, so open its files at once.
    """
    folder = cache_folder() / name
    with suppress(OSError):
        if _idle_seconds(folder) < _IN_USE / 2:
            return folder
    from filelock import FileLock

    family = re.sub(f"{_VERSION}$", "", name)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f"{family}.lock")):
            if not folder.is_dir():
                _publish(folder, build)
            os.utime(folder)
            _remove_superseded(folder.parent, family)
    except OSError as error:
        if not folder.is_dir():  # A cache that is read-only still serves what it holds.
            raise ModelError(
                f"{folder}: cannot write the model cache ({error}). "
                "Free some space, or set GROUNDLINK_CACHE to a folder that you can write."
            ) from error
    return folder


def _idle_seconds(folder: Path) -> float:
    return time.time() - folder.stat().st_mtime


def _draft(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.draft")


def _publish(folder: Path, build: Callable[[Path], object]) -> None:
    draft = _draft(folder)
    shutil.rmtree(draft, ignore_errors=True)  # Left by a process that was killed.
    draft.mkdir()
    try:
        build(draft)
        for path in draft.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_superseded(cache: Path, family: str) -> None:
    """Needs the family's lock, under which no draft is being written."""

    def named(ending: str) -> list[Path]:
        pattern = re.compile(re.escape(family) + _VERSION + ending)
        return [path for path in cache.iterdir() if pattern.fullmatch(path.name)]

    for rank, version in enumerate(sorted(named(""), key=_idle_seconds)):
        if _idle_seconds(version) > (_ABANDONED if rank < _MOST_VERSIONS else _IN_USE):
            # Renamed first, so that a kill leaves no half of it. Windows refuses if it is open.
            with suppress(OSError):
                version.rename(_draft(version))
    for draft in named(r"\.draft"):
        shutil.rmtree(draft, ignore_errors=True)
