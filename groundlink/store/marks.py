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


def changed_assets(snapshot: Snapshot, mark: Mark | None) -> set[str] | None:
    """The ids of the assets whose rows or segments came, changed or went since the mark.

    None stands for all: with no mark, or with so many changes that lookups would be slower.
    """
    if mark is None:
        return None
    assets = snapshot.changes("assets", mark.snapshot, ["id", "parent"])
    segments = snapshot.changes("segments", mark.snapshot, ["asset"])
    if len(assets) + len(segments) > max(5000, snapshot.count("assets") // 50):
        return None
    return values_in(assets, ["id", "parent"]) | values_in(segments, ["asset"])
