"""The stat cache: what was learnt from each file, so that a rerun reads none of its bytes."""

import errno
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from groundlink.core.errors import EvidenceError, StoreError
from groundlink.ingest import web
from groundlink.ingest.entries import Location, Remote, Row, printable, require_unicode
from groundlink.media.files import reading
from groundlink.media.probe import MediaInfo, probe
from groundlink.store.objects import file_sha256
from groundlink.store.store import Store

_STORE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
_T = TypeVar("_T")


@dataclass
class _Facts:
    stamp: tuple[int, int]  # Size and time of change.
    sha256: str | None = None
    notes: dict[str, Any] = field(default_factory=dict)


class Files:
    """Threads may share this. `store` is None while there is none."""

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._facts: dict[str, _Facts] = {}
        self._asked: set[str] = set()
        self._unsaved: set[str] = set()

    def attach(self, store: Store) -> None:
        """For a store that was made after the sources were listed."""
        self._store = store

    def recall(self, locations: Iterable[Location]) -> None:
        """Fetch what the store knows of these files, in one scan."""
        paths = {printable(str(location)) for location in locations} - self._asked
        self._asked |= paths
        if self._store and paths:
            for row in self._store.snapshot().read("files", matching=("path", paths)).to_pylist():
                stamp = row["bytes"], row["mtime_ns"]
                self._facts[row["path"]] = _Facts(stamp, row["sha256"], json.loads(row["info"]))

    def open(self, location: Location) -> "File":
        require_unicode(str(location))
        if isinstance(location, Remote):
            return self._download(location)
        return File(self, str(location), location, self._current(location, _stamp(location)))

    def derived(self, name: str, content: bytes) -> "Derived":
        return Derived(self, name, content)

    def take_unsaved(self) -> list[Row]:
        rows = []
        for path in [self._unsaved.pop() for _ in range(len(self._unsaved))]:
            facts = self._facts[path]
            rows.append(
                {
                    "path": path,
                    "bytes": facts.stamp[0],
                    "mtime_ns": facts.stamp[1],
                    "sha256": facts.sha256,
                    "info": json.dumps(dict(facts.notes)),
                }
            )
        return rows

    def _current(self, location: Location, stamp: tuple[int, int]) -> _Facts:
        facts = self._facts.get(str(location))
        if facts is None or facts.stamp != stamp:
            facts = self._facts[str(location)] = _Facts(stamp)
        return facts

    def _download(self, remote: Remote) -> "File":
        store = self._writable()
        with web.get(remote) as response:
            facts = self._current(remote, web.stamp(response))
            if facts.sha256 and (kept := store.objects.path(facts.sha256)).exists():
                return File(self, str(remote), kept, facts)
            scratch = store.folder.path("scratch")
            scratch.mkdir(exist_ok=True)
            # It is removed with the File, and becomes an object only if it proves to be sound.
            folder = tempfile.TemporaryDirectory(dir=scratch)
            path = Path(folder.name) / f"download{web.suffix(remote.url)}"
            with path.open("wb") as copy:
                for chunk in web.chunks(remote, response, web.MAX_FILE_BYTES):
                    copy.write(chunk)
        return File(self, str(remote), path, facts, folder)

    def _writable(self) -> Store:
        if self._store is None:
            raise StoreError("There is no store to write to. Name one.")
        return self._store


@dataclass(frozen=True)
class File:
    """One version of one file. Each method reads it only the first time that it is ever called."""

    _files: Files
    name: str  # The path or address that the user knows it by.
    path: Path
    _facts: _Facts
    download: "tempfile.TemporaryDirectory[str] | None" = None

    @property
    def is_remote(self) -> bool:
        return self.name != str(self.path)

    def note(self, key: str, find_out: Callable[[Path], _T]) -> _T:
        """Something about the file that JSON can hold."""
        if key not in self._facts.notes:
            self._facts.notes[key] = find_out(self.path)
            self._files._unsaved.add(self.name)
        return self._facts.notes[key]

    def info(self) -> MediaInfo:
        return MediaInfo(**self.note("media", lambda path: asdict(probe(path))))

    def sha256(self) -> str:
        if self._facts.sha256:
            return self._facts.sha256
        with reading(self.path):
            return self._hashed(file_sha256(self.path))

    def keep(self) -> None:
        """Copy the file into the store, unless its bytes are there."""
        store = self._files._writable()
        if self._facts.sha256 and store.objects.has_all([self._facts.sha256]):
            return
        with reading(self.path):
            try:
                self._hashed(store.objects.put_file(self.path))
            except OSError as error:
                in_store = Path(error.filename or "").is_relative_to(store.folder.root)
                if error.errno in _STORE_FAULTS or in_store:
                    raise StoreError(
                        f"{store.folder.root}: cannot write to the store ({error.strerror}). "
                        "Put that right and run the command again: it resumes."
                    ) from error
                raise

    def _hashed(self, sha256: str) -> str:
        moved = not self.is_remote and _stamp(self.path) != self._facts.stamp
        if moved or self._facts.sha256 not in (None, sha256):
            self._facts.sha256, self._facts.notes = None, {}
            self._files._unsaved.add(self.name)
            raise EvidenceError(
                self.name, "the file changed while it was read. Ingest it once it is whole."
            )
        if self._facts.sha256 is None:
            self._facts.sha256 = sha256
            self._files._unsaved.add(self.name)
        return sha256


@dataclass(frozen=True)
class Derived:
    """Bytes that the store keeps in place of the file `name`, from which they were made."""

    _files: Files
    name: str
    _content: bytes

    def sha256(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def keep(self) -> None:
        objects = self._files._writable().objects
        if not objects.has_all([self.sha256()]):
            objects.put_bytes(self._content)


def _stamp(path: Path) -> tuple[int, int]:
    with reading(path):
        status = path.stat()
    if not path.is_file():
        raise EvidenceError(path, "this is not a regular file. Name a file instead.")
    return status.st_size, status.st_mtime_ns
