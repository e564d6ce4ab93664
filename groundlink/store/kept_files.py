"""Letting a sealed DuckDB read one Parquet file, and nothing else on the disk.

A path that DuckDB is allowed to read, it may also write. And a file that is mapped stays readable
after another process has cleared the cache.
"""

import mmap
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem


class KeptFile(AbstractFileSystem):
    """A file system in which every name leads to the one file."""

    protocol = "kept"
    cachable = False  # Or fsspec would keep every instance, and its file, for ever.

    def __init__(self, view: str, path: Path) -> None:
        super().__init__()
        self.view, self.address = view, f"{self.protocol}://views/{view}.parquet"
        with path.open("rb") as file:
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._opened_at = datetime.now(UTC)

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": len(self._content), "type": "file"}

    def modified(self, path: str) -> datetime:
        return self._opened_at

    def _open(self, path: str, mode: str = "rb", **_: Any) -> "_Reader":
        if mode != "rb":
            raise PermissionError("SQL here only reads.")
        return _Reader(self._content)


class _Reader(threading.local):
    """DuckDB's threads share a handle, and each seeks before it reads."""

    def __init__(self, content: mmap.mmap) -> None:
        self._content, self._position = content, 0

    def seek(self, position: int) -> None:
        self._position = position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        piece = self._content[self._position : self._position + size]
        self._position += len(piece)
        return piece

    def close(self) -> None:
        """The content outlives its readers."""
