"""The store's one way to its files. Callers name them by relative path."""

import copy
import errno
import hashlib
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from groundlink.core.errors import StoreError
from groundlink.store.holds import Hold, remove_unless_held

CACHE = "cache"
INDEXES = f"{CACHE}/indexes"
HEADS = "snapshots"
GENERATION = "generation-"  # Starts the name of a mark among the heads.
HOLDS = "holds"
LEASE = "writer.lease"
OBJECTS = "objects"
SCRATCH = "scratch"
TABLES_DIRECTORY = "tables"

_WRITE_FAULTS = [
    os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    """`root` is a directory of this machine. `address` names the store, and opens it again."""

    # In a bucket, files must be fetched, and a writer can lose its turn and go on unaware.
    is_remote = False

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().resolve()
        self.address = str(self.root)
        self._may_cache: Callable[[], bool] = lambda: True

    def caching_while(self, condition: Callable[[], bool]) -> "Folder":
        """This folder, but dropping what is published to the cache once `condition` fails."""
        folder = copy.copy(self)
        folder._may_cache = condition
        return folder

    def path(self, name: str) -> Path:
        """Where to read a file on this machine. Lance's tables go by `uri` instead."""
        return self.root / name

    def uri(self, name: str) -> str:
        return str(self.root / name)

    def storage_options(self) -> dict[str, str] | None:
        """What Lance needs to reach a `uri`. It holds secrets."""
        return None

    def missing(self, names: Collection[str]) -> set[str]:
        return {name for name in names if not self.path(name).exists()}

    def fetch(self, names: Iterable[str]) -> None:
        """Get ready, all at once, to give the paths of these files."""

    def sha256(self, name: str) -> str | None:
        """Of the store's own file, never of a copy. None if it cannot be read."""
        with suppress(OSError):
            return file_sha256(self.path(name))
        return None

    def names(self, directory: str) -> list[str]:
        try:
            return os.listdir(self.path(directory))  # noqa: PTH208 - builds no Path per entry
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files_under(self, directory: str) -> set[str]:
        return {
            f"{relative}/{name}".removeprefix("./")
            for parent, _, names in os.walk(self.root / directory)
            for relative in [Path(parent).relative_to(self.root).as_posix()]
            for name in names
        }

    def changed_at(self, name: str) -> float:
        with suppress(FileNotFoundError):
            return (self.root / name).lstat().st_mtime
        return math.inf

    def size(self) -> int:
        total = 0
        for name in self.files_under(""):
            with suppress(FileNotFoundError):
                total += self.path(name).stat().st_size
        return total

    def sync(self, names: Iterable[str]) -> None:
        """Make files durable, with the directory entries that lead to them."""
        files = [self.path(name) for name in names]
        parents = {p for file in files for p in file.parents if p.is_relative_to(self.root)}
        for path in (*files, *parents):
            with suppress(FileNotFoundError):  # Then its going is what must last.
                _sync(path)

    def remove(self, names: Iterable[str]) -> None:
        """Delete files and directories durably."""
        paths = [self.path(name) for name in names]
        for path in paths:
            with suppress(FileNotFoundError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
        self.sync({str(path.parent) for path in paths})

    def remove_unless_held(self, names: Collection[str]) -> set[str]:
        """Those that are held, and stay."""
        return {name for name in names if not remove_unless_held(self.root / name)}

    def hold_file(self, name: str) -> Hold:
        return Hold(self.path(name))

    def hold(self, prefix: str = "") -> Hold:
        """Tell clean-up, through a new file, that this process has work in hand."""
        self.path(HOLDS).mkdir(exist_ok=True)
        while True:
            with suppress(FileNotFoundError):  # Clean-up came between making it and holding it.
                return Hold(self.path(f"{HOLDS}/{prefix}{uuid.uuid4().hex}"), create=True)
            self.path(HOLDS).stat()

    def clear_holds(self) -> set[str]:
        """Remove the holds of jobs that have ended, and return their names."""
        return {n for n in self.names(HOLDS) if remove_unless_held(self.root / HOLDS / n)}

    def held_since(self, prefix: str) -> float:
        """When the oldest such hold was taken, by the clock of `changed_at`."""
        self.clear_holds()
        holds = (f"{HOLDS}/{name}" for name in self.names(HOLDS) if name.startswith(prefix))
        return min(map(self.changed_at, holds), default=math.inf)

    def clear_scratch(self, unheld_seconds: float) -> None:
        """A file made without a hold, such as a download, stays for `unheld_seconds`."""
        names = set(self.names(SCRATCH))  # Listed first, as a hold is made before its file.
        self.clear_holds()
        self.remove(
            f"{SCRATCH}/{name}"
            for name in names - set(self.names(HOLDS))
            if re.fullmatch("[0-9a-f]{32}", name)
            or self.changed_at(f"{SCRATCH}/{name}") < time.time() - unheld_seconds
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A path to write at before `publish`. It is gone afterwards."""
        with self.writing():
            hold = self.hold()
            path = self.path(f"{SCRATCH}/{hold.path.name}")
            try:
                path.parent.mkdir(exist_ok=True)
                yield path
            finally:
                path.unlink(missing_ok=True)
                hold.release()

    def publish(self, scratch: Path, name: str) -> None:
        """Give a finished file its name, so that nobody sees half of it, even after a power cut."""
        target = self.path(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        _sync(scratch)
        scratch.replace(target)
        # Asked afterwards: a purge makes the condition fail, and only then empties the cache.
        if name.startswith(f"{CACHE}/") and not self._may_cache():
            target.unlink(missing_ok=True)

    def create(self, name: str, content: bytes) -> None:
        """Write a file durably, or raise FileExistsError. The caller holds the lock."""
        # Hard links would make this one step, but the exFAT drives used in the field have none.
        if self.path(name).exists():
            raise FileExistsError(name)
        with self.scratch() as scratch:
            scratch.write_bytes(content)
            self.publish(scratch, name)
        self.sync([name])

    def renew_generation(self) -> None:
        """Make every machine that reads this store from a bucket drop its copies."""
        marks = [f"{HEADS}/{name}" for name in self.names(HEADS) if name.startswith(GENERATION)]
        self.create(f"{HEADS}/{GENERATION}{uuid.uuid4().hex}", b"")
        self.remove(marks)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The writers' lock. The system frees it when its holder dies."""
        with self.writing(), FileLock(self.path("writer.lock")):
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Report a disk that is full or read-only as that, whichever library met it."""
        try:
            yield
        except (OSError, RuntimeError, ValueError) as error:
            faults = _WRITE_FAULTS
            if str(self.root) in str(error):
                faults = [*faults, os.strerror(errno.EACCES)]
            if fault := next((fault for fault in faults if fault in str(error)), None):
                raise StoreError(
                    f"{self.root}: cannot write to the store ({fault}). Its last snapshot is "
                    "whole. Put that right and run the command again: it resumes."
                ) from error
            raise

    def table_fault(self, error: Exception) -> StoreError | None:
        """What to tell the user, if Lance's error is about this store's files."""
        if self.address.lstrip("/") not in str(error):
            return None
        return StoreError(
            f"{self.address}: a table's file is missing or damaged ({error}). "
            "Restore it from a copy of the store."
        )
