"""Files kept under the SHA-256 of their bytes."""

import hashlib
import io
import os
import threading
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from groundlink.store.folder import OBJECTS, Folder, file_sha256
from groundlink.store.holds import Hold

__all__ = ["Objects", "file_sha256"]

_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class _Unfetched:
    folder: Folder
    name: str

    def __fspath__(self) -> str:
        return str(self.folder.path(self.name))

    def __str__(self) -> str:
        return self.folder.uri(self.name)


class Objects:
    """Writing needs no lock: an object counts only once a committed row names it.

    Until then a hold makes clean-up spare every object that is younger than the hold.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.unsynced: set[str] = set()  # Names that the next commit must make durable.
        self._unnamed: set[str] = set()  # Hashes, and the scratch files that are to get one.
        self._hold: Hold | None = None
        self._guard = threading.Lock()

    @staticmethod
    def name(sha256: str) -> str:
        return f"{OBJECTS}/{sha256[:2]}/{sha256}"

    def path(self, sha256: str) -> Path:
        """A file of this machine, which does not exist if the store lacks the object."""
        return self._folder.path(self.name(sha256))

    def refer(self, sha256: str) -> os.PathLike[str]:
        """As `path`, but fit to pickle, and fetched only where and when it is used as a path."""
        if self._folder.is_remote:
            return _Unfetched(self._folder, self.name(sha256))
        return self.path(sha256)

    def fetch(self, hashes: Iterable[str]) -> None:
        """Have many objects at hand for `path`, sooner than one by one."""
        self._folder.fetch(map(self.name, hashes))

    def has_all(self, hashes: Collection[str]) -> bool:
        return not self._folder.missing([self.name(sha256) for sha256 in hashes])

    def put_file(self, source: Path) -> str:
        """Copy a file in, reading it once. The hash is that of the copy."""
        with source.open("rb") as file:
            return self._put(file)

    def put_bytes(self, content: bytes) -> str:
        return self._put(io.BytesIO(content))

    def settle(self, hashes: Iterable[str]) -> None:
        """These objects need no more sparing."""
        with self._guard:
            self._unnamed.difference_update(hashes)
            if self._hold and not self._unnamed:
                self._hold.release()
                self._hold = None

    def _await(self, key: str) -> None:
        with self._guard:
            self._hold = self._hold or self._folder.hold(f"{OBJECTS}-")
            self._unnamed.add(key)

    def _put(self, stream: BinaryIO) -> str:
        digest = hashlib.sha256()
        with self._folder.scratch() as scratch:
            self._await(scratch.name)
            try:
                with scratch.open("wb") as copy:
                    while chunk := stream.read(_CHUNK_BYTES):
                        digest.update(chunk)
                        copy.write(chunk)
                sha256 = digest.hexdigest()
                self._await(sha256)
                # Replacing an object that exists mends one that has rotted.
                self._folder.publish(scratch, self.name(sha256))
            finally:
                self.settle([scratch.name])
        self.unsynced.add(self.name(sha256))
        return sha256
