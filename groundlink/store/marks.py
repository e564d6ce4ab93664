"""A stage's note of the last snapshot that it dealt with, so that it need look only at changes.

Marks are a cache. Without one that holds, a stage looks at everything, and comes to the same.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from groundlink.core.errors import StoreError
from groundlink.store.folder import CACHE
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import values_in

DIRECTORY = f"{CACHE}/marks"

_ALWAYS_FEW, _ROWS_PER_CHANGE = 5000, 40


@dataclass(frozen=True)
class Mark:
    snapshot: int
    facts: dict[str, Any]


def read_mark(snapshot: Snapshot, name: str) -> Mark | None:
    try:
        kept = json.loads(snapshot.folder.path(f"{DIRECTORY}/{name}.json").read_bytes())
        number = snapshot.follows(kept["stamp"])
    except (OSError, ValueError, KeyError):
        return None
    return None if number is None else Mark(number, kept["facts"])


def leave_mark(snapshot: Snapshot, name: str, **facts: Any) -> None:
    folder = snapshot.folder
    with suppress(OSError, StoreError), folder.scratch() as scratch:  # The disk may be read-only.
        scratch.write_text(json.dumps({"stamp": snapshot.stamp, "facts": facts}))
        folder.publish(scratch, f"{DIRECTORY}/{name}.json")


def are_few(snapshot: Snapshot, changes: int) -> bool:
    """Whether looking up this many changes is quicker than looking at everything."""
    return changes <= _ALWAYS_FEW or changes * _ROWS_PER_CHANGE <= snapshot.count("assets")


def changed_assets(snapshot: Snapshot, mark: Mark | None, where: str = "true") -> set[str] | None:
    """The assets whose rows, parts or segments came, changed or went since the mark.

    None stands for all of them: there is no mark, or the changes are many.
    """
    if mark is None:
        return None
    assets = snapshot.changes("assets", mark.snapshot, ["id", "parent"], where)
    segments = snapshot.changes("segments", mark.snapshot, ["asset"])
    ids = values_in(assets, ["id", "parent"]) | values_in(segments, ["asset"])
    return ids if are_few(snapshot, len(ids)) else None
