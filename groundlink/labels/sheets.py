"""Review in a spreadsheet: a queue as rows, and the rows as decisions."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from groundlink.core.errors import UsageError, one_of
from groundlink.core.records import Failure
from groundlink.core.taxonomy import mapping_key, words_of
from groundlink.ingest.tables import read_table
from groundlink.labels.review import TASKS, Decision
from groundlink.store.snapshot import Snapshot

_COLUMNS = ("asset", "task", "current", "decision", "note", "reviewer", "key")
_SYNONYMS = {"id": "asset", "label": "decision"}
_AGREEING = (["ok"], ["okay"], ["yes"], ["y"], ["confirm"], ["confirmed"], ["accept"], ["agree"])
_LONGEST_TEXT = 1000
_NOTHING_SEEN = "-0"  # The version of any file, before any decision.

# Spreadsheets turn ids such as 007 or 1-2 into numbers and dates, so a row is known by its key:
# a digest of the asset's id, the task, the version that was shown, and the label that was shown.
_KEY = re.compile(r"k([0-9a-f]{16})\.(type|severity)\.([0-9a-f]+-\d+)\.(.*)")


@dataclass
class Sheet:
    decisions: list[Decision] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # Of each decision.
    untouched: int = 0
    failed: list[Failure] = field(default_factory=list)


def as_sheet(queue: pa.Table) -> pa.Table:
    """A queue, with empty cells for the reviewer."""
    rows, blank = queue.to_pylist(), pa.nulls(len(queue), pa.string())
    columns = {
        **{name: queue[name] for name in ("asset", "task")},
        "current": queue["label"],
        "decision": blank,
        "note": blank,
        "reviewer": blank,
        "route": queue["route"],
        "confidence": [row["confidence"] and round(row["confidence"], 2) for row in rows],
        **{name: queue[name] for name in ("why", "suggested", "kind", "event", "split", "path")},
        "text": [row["text"] and row["text"][:_LONGEST_TEXT] for row in rows],
        "key": [
            f"k{_digest(row['asset'])}.{row['task']}.{row['version']}.{row['label'] or ''}"
            for row in rows
        ],
    }
    return pa.table(columns)


def read_sheet(snapshot: Snapshot, path: Path, task: str | None, overwrite: bool) -> Sheet:
    """`task` is that of the rows that name none. `overwrite` lets them outrank newer decisions."""
    table = read_table(path, _COLUMNS, ["decision"], _SYNONYMS)
    ids = {_digest(id_): id_ for id_ in snapshot.read("assets", ["id"])["id"].to_pylist()}
    sheet = Sheet(failed=table.failed)
    for row in table.rows:
        place = table.name_row(row, row.cells.get("asset"))
        try:
            decision = _decision(row.cells, ids, task, overwrite)
        except UsageError as error:
            sheet.failed.append(Failure(place, str(error)))
            continue
        if decision:
            sheet.decisions.append(decision)
            sheet.places.append(place)
        else:
            sheet.untouched += 1
    return sheet


def _decision(
    cells: dict[str, str], ids: dict[str, str], task: str | None, overwrite: bool
) -> Decision | None:
    answer, named = cells.get("decision"), cells.get("asset")
    agrees = answer is not None and "?" not in answer and words_of(answer) in _AGREEING
    key = _KEY.fullmatch(cells.get("key", "").strip().lower())
    edited = key and mapping_key("", cells.get("current", key[4])) != mapping_key("", key[4])
    if edited and (answer is None or agrees):
        raise UsageError("`current` was edited. Write the new label under `decision`.")
    if answer is None:
        return None
    if key:
        digest, task, version, shown = key.groups()
        if (asset := ids.get(digest)) is None:
            raise UsageError("The asset is not in this store, or has been withdrawn.")
        if named and ids.get(_digest(named), asset) != asset and not _same_number(named, asset):
            raise UsageError(f"The row's key is that of {asset!r}. Clear the key, or mend the id.")
    elif "key" in cells:
        raise UsageError("The row's key is damaged. Export the sheet again, or clear the key.")
    else:
        task, version, shown = cells.get("task", task), _NOTHING_SEEN, cells.get("current")
        if named is None or task is None:
            raise UsageError("The row needs an asset and a task. Add the columns, or give --task.")
        asset = named if _digest(named) in ids else named.strip()
    if agrees and not shown:
        raise UsageError(f"The row shows no label for {answer!r} to confirm. Write the label.")
    return Decision(
        asset,
        one_of(task, TASKS, "task"),
        shown if agrees else answer,
        cells.get("note"),
        version.partition("-")[0] if overwrite else version,
        cells.get("reviewer"),
    )


def _same_number(one: str, other: str) -> bool:
    return one.lstrip("0") == other.lstrip("0")


def _digest(asset: str) -> str:
    return hashlib.sha256(asset.encode()).hexdigest()[:16]
