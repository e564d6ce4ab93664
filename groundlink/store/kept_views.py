"""Keeping a costly view's rows in the cache, as Parquet.

A file is named by all that its rows depend on, so one that is found is never stale.
"""

import hashlib
import json
from contextlib import closing, suppress
from typing import TYPE_CHECKING

import duckdb

from groundlink.core.errors import StoreError
from groundlink.core.progress import log
from groundlink.store.connection import Connection, words
from groundlink.store.folder import CACHE, Folder
from groundlink.store.kept_files import KeptFile
from groundlink.store.schema import TABLES, VIEWS
from groundlink.store.snapshot import literal

if TYPE_CHECKING:
    from groundlink.store.snapshot import Snapshot

DIRECTORY = f"{CACHE}/views"

_FILES_KEPT = 2  # So that a look back leaves the present's in place.
_WRITING_MEMORY = "1.6GB"  # The rest spills to the store's scratch folder.


def kept_view(snapshot: "Snapshot", view: str) -> KeptFile | None:
    """The view's rows, which are written if need be. None where they cannot be."""
    name = f"{DIRECTORY}/{view}-{_fingerprint(snapshot, view)}.parquet"
    try:
        if not _is_whole(snapshot.folder, name):
            _write(snapshot, view, name)
        return KeptFile(view, snapshot.folder.path(name))
    except (StoreError, OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        log.info(f"`{view}` cannot be cached, so each query works it out anew: {error}")
        return None


def _fingerprint(snapshot: "Snapshot", view: str) -> str:
    names = [view]
    for name in names:
        names += sorted(set(words(VIEWS.get(name, ""))) - set(names))
    tables = (snapshot.dataset(n[1:]) for n in names if n.startswith("_") and n[1:] in TABLES)
    inputs = [
        # The newest snapshot shows all that has not ended, whatever its number.
        None if snapshot.number == snapshot.head.snapshot else snapshot.number,
        [VIEWS[name] for name in names if name in VIEWS],
        # Files have random names. A version's number comes again if a store is taken back.
        [[] if t is None else [f.metadata.to_json() for f in t.get_fragments()] for t in tables],
    ]
    return hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()[:32]


def _is_whole(folder: Folder, name: str) -> bool:
    """A copy of the store may have been cut short."""
    with suppress(OSError), folder.path(name).open("rb") as file:
        file.seek(-4, 2)
        return file.read() == b"PAR1"
    return False


def _write(snapshot: "Snapshot", view: str, name: str) -> None:
    folder = snapshot.folder
    with folder.scratch() as draft, folder.scratch() as spill:
        log.info(f"Caching `{view}`, as is done once after each change to its tables")
        connection = Connection(
            snapshot,
            temp_directory=str(spill),  # DuckDB makes it, and removes it as it closes.
            memory_limit=_WRITING_MEMORY,
            preserve_insertion_order=False,
            # DuckDB takes each Lance table for one row, so the order as written is the better plan.
            disabled_optimizers="join_order,build_side_probe_side",
        )
        with closing(connection), connection.cursor([view]) as cursor:
            cursor.execute(f"copy (from {view}) to {literal(str(draft))} (format parquet)")
        earlier = [f"{DIRECTORY}/{other}" for other in folder.names(DIRECTORY)]
        with suppress(OSError):  # Another process may be removing them too.
            earlier.sort(key=lambda other: folder.path(other).stat().st_mtime, reverse=True)
            folder.remove(earlier[_FILES_KEPT - 1 :])
        folder.publish(draft, name)
