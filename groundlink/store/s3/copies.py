"""This machine's copies of a bucket's objects and indexes, kept within a size."""

import hashlib
import math
import os
import random
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from platformdirs import user_cache_path

from groundlink.core.errors import EvidenceError, StoreError, UsageError
from groundlink.store.folder import CACHE, HEADS, INDEXES, OBJECTS, Folder, file_sha256
from groundlink.store.s3.client import Client

IN_USE_SECONDS = 60.0  # Whoever was given a path has this long to open it.

_DEFAULT_GB = 10.0
_SLACK = 0.05  # About this share of the limit is added between two trimmings.
_GENERATION = "generation"


class Copies:
    """`disk` has the store's layout. Every process of this user shares it."""

    def __init__(self, client: Client) -> None:
        self._client, self._limit = client, _limit()
        self._turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._guard = threading.Lock()
        home = os.environ.get("GROUNDLINK_CACHE") or user_cache_path("groundlink") / "stores"
        key = hashlib.sha256(f"{client.endpoint} {client.address}".encode()).hexdigest()[:24]
        self.disk = Folder(Path(home, key))
        try:
            self.disk.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"{home}: cannot keep the cache of {client.address} here ({error.strerror}). "
                "Set GROUNDLINK_CACHE to a folder that you can write."
            ) from error

    def follow(self, marks: Collection[str]) -> None:
        """Drop everything if the store's marks have changed, as they do at a purge."""
        if self._generation() == (generation := " ".join(["of", *sorted(marks)])):
            return
        with self.disk.lock():
            if self._generation() != generation:
                # The first two make whatever is being cached now drop itself.
                self.disk.remove([_GENERATION, HEADS, CACHE, OBJECTS])
                self.disk.clear_scratch(unheld_seconds=-math.inf)
                self.disk.create(_GENERATION, generation.encode())

    def has(self, name: str) -> bool:
        """Asking counts as a use."""
        try:
            os.utime(self.disk.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def download(self, name: str, source: str) -> None:
        """Raises FileNotFoundError if the bucket has no `source`."""
        with self._guard:
            turn = self._turns.setdefault(name, threading.Lock())
        with turn:  # Threads that want the same recording fetch it once.
            if not self.has(name):
                self._download(name, source)

    def keep(self, scratch: Path, name: str) -> None:
        size = scratch.stat().st_size
        self.disk.publish(scratch, name)
        # By chance, so that many short commands trim as often as one long one, with no tally.
        if size > random.random() * _SLACK * self._limit:
            self._trim()

    def _download(self, name: str, source: str) -> None:
        generation = self._generation()
        with self.disk.scratch() as scratch:
            self._client.download(source, scratch)
            if name.startswith(OBJECTS) and file_sha256(scratch) != Path(name).name:
                raise EvidenceError(
                    f"{self._client.address}/{source}",
                    "these are not the bytes that were stored. Restore the object from a copy.",
                )
            self.keep(scratch, name)
        if self._generation() != generation:  # A purge came between, and may have erased it.
            self.disk.remove([name])
            self._download(name, source)

    def _trim(self) -> None:
        self.disk.clear_scratch(unheld_seconds=math.inf)  # Downloads that were killed.
        files = []
        for name in self.disk.files_under(OBJECTS) | self.disk.files_under(INDEXES):
            with suppress(FileNotFoundError):
                status = self.disk.path(name).stat()
                files.append((status.st_mtime, status.st_size, name))
        excess = sum(size for _, size, _ in files) - self._limit
        for _, size, name in sorted(files):
            if excess <= 0 or self.disk.changed_at(name) > time.time() - IN_USE_SECONDS:
                continue
            with suppress(OSError):  # Windows keeps a file that is open.
                self.disk.path(name).unlink()
            excess -= size

    def _generation(self) -> str | None:
        with suppress(FileNotFoundError):
            return self.disk.path(_GENERATION).read_text()
        return None


def _limit() -> float:
    given = os.environ.get("GROUNDLINK_CACHE_GB") or _DEFAULT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise UsageError(f"GROUNDLINK_CACHE_GB is {given!r}. Set it to a number, such as 50.")
