"""Finding an asset's bytes, whether they were copied into the store or linked."""

import os
from collections.abc import Iterable
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.store.objects import file_sha256
from groundlink.store.snapshot import Snapshot


class Locator:
    """Checks each linked file once, so make a new one for each job."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._hashes: dict[str, str | None] = {}

    def locate(self, sha256: str, path: str, linked: bool) -> Path:
        """A file that holds exactly these bytes."""
        if not linked or self._hashes.get(path) != sha256:
            copy = self._snapshot.objects.path(sha256)
            if not linked or copy.exists():
                return copy
        if path not in self._hashes:
            self._hashes[path] = self._hash(path)
        if self._hashes[path] != sha256:
            raise EvidenceError(
                path, "this linked file has moved or changed. Put it back, or ingest it again."
            )
        return Path(path)

    def refer(self, sha256: str, path: str, linked: bool) -> os.PathLike[str]:
        """As `locate`, but fit to pickle, and a bucket's object is fetched only where and when
        the result is used as a path.
        """
        return self.locate(sha256, path, linked) if linked else self._snapshot.objects.refer(sha256)

    def fetch(self, hashes: Iterable[str]) -> None:
        """Have these at hand for `locate`, sooner than one by one."""
        self._snapshot.objects.fetch(hashes)

    def _hash(self, path: str) -> str | None:
        try:
            status = Path(path).stat()
            for seen in self._snapshot.read("files", matching=("path", [path])).to_pylist():
                if (seen["bytes"], seen["mtime_ns"]) == (status.st_size, status.st_mtime_ns):
                    return seen["sha256"]
            return file_sha256(Path(path))
        except OSError:
            return None
