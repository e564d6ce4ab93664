"""Removing files that nothing needs. No row is touched, so no history is lost.

Callers hold the writers' lock. Readers and running jobs are known by their holds.
"""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.store.folder import CACHE, INDEXES, OBJECTS, TABLES_DIRECTORY, Folder
from groundlink.store.head import head_name, head_numbers, read_head
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import keep_only, open_table, values_in

# Other programs that read the tables hold nothing, so the last few heads stay for them.
_RECENT_HEADS = 8
_COMMITS_BETWEEN_TIDYING = 16
# For scratch files made without a hold, such as downloads.
_UNHELD_SECONDS = 24 * 3600.0
_FILE_CLOCK_SECONDS = 2.0  # FAT rounds times to this.
_SHA256 = "[0-9a-f]{64}"
_OBJECT = re.compile(rf"{OBJECTS}/../({_SHA256})(\.[0-9a-f]{{32}})?")  # Or a bucket's spare.


@dataclass(frozen=True)
class Tidied:
    orphans: int  # Objects that were removed because no row names them.
    held: list[int]  # Snapshots whose files were spared for a reader.


def tidy_if_due(newest: Snapshot) -> None:
    # Looking for orphans lists every object, so it waits for the sign of a job that died.
    died = any(name.startswith(OBJECTS) for name in newest.folder.clear_holds())
    if died:
        _remove_orphans(newest)
    if died or newest.number % _COMMITS_BETWEEN_TIDYING == 0:
        _remove_versions(newest, _RECENT_HEADS)
        newest.folder.clear_scratch(_UNHELD_SECONDS)
        _remove_superseded_indexes(newest)


def tidy(newest: Snapshot) -> Tidied:
    held = _remove_versions(newest, recent=1)
    newest.folder.clear_scratch(_UNHELD_SECONDS)
    _remove_superseded_indexes(newest)
    return Tidied(_remove_orphans(newest), held)


def scrub(newest: Snapshot) -> None:
    """Leave no file that may hold what the newest head does not, whoever is reading it."""
    empty_cache(newest)
    _keep_versions(newest.folder, [newest.number])
    newest.folder.clear_scratch(unheld_seconds=-math.inf)
    _remove_orphans(newest)
    newest.folder.renew_generation()  # So that no machine keeps what it fetched meanwhile.


def empty_cache(newest: Snapshot) -> None:
    """For good: a job that opened an earlier head can put nothing back."""
    folder = newest.folder
    folder.renew_generation()
    folder.remove(head_name(n) for n in head_numbers(folder) if n < newest.number)
    folder.remove([CACHE])


def _remove_versions(newest: Snapshot, recent: int) -> list[int]:
    folder = newest.folder
    numbers = head_numbers(folder)
    spared = folder.remove_unless_held([head_name(n) for n in numbers[:-recent]])
    held = [n for n in numbers if head_name(n) in spared]
    _keep_versions(folder, [*held, *numbers[-recent:]])
    return held


def _keep_versions(folder: Folder, snapshots: list[int]) -> None:
    needed = defaultdict(set)
    for number in snapshots:
        for table, version in read_head(folder, number).versions.items():
            needed[table].add(version)
    for name in folder.names(TABLES_DIRECTORY):
        if name != (table := name.removesuffix(".lance")):
            keep_only(folder, table, needed[table])


def _remove_orphans(newest: Snapshot) -> int:
    folder = newest.folder
    stored = [found for name in folder.files_under(OBJECTS) if (found := _OBJECT.fullmatch(name))]
    orphans = _unmentioned(newest, {found[1] for found in stored})
    since = folder.held_since(OBJECTS) - _FILE_CLOCK_SECONDS
    names = [found[0] for found in stored if found[1] in orphans]
    if since < math.inf:
        names = [name for name in names if folder.changed_at(name) < since]
    folder.remove(names)
    return len(names)


def _unmentioned(newest: Snapshot, hashes: set[str]) -> set[str]:
    """An object may be the only copy, so a mention anywhere keeps it: even in a column that
    was not declared to name objects, or in a table that only a newer groundlink knows.
    """
    others = []
    for table, version in newest.head.versions.items():
        dataset = open_table(newest.folder, table, version)
        ties = TABLES[table].ties if table in TABLES else None
        declared = [c for c in ties.objects if c in dataset.schema.names] if ties else []
        if declared:
            hashes = hashes - values_in(dataset.to_table(columns=declared), declared)
        ignored = (*ties.held, *ties.contents) if ties else ()
        others += [
            (dataset, field.name)
            for field in dataset.schema
            if field.type in (pa.string(), pa.list_(pa.string()))
            and field.name not in ignored
            and table != "withdrawals"
        ]
    for dataset, column in others:
        for batch in dataset.to_batches(columns=[column]) if hashes else ():
            cells = batch[0].flatten() if pa.types.is_list(batch[0].type) else batch[0]
            for cell in cells.filter(pc.match_substring_regex(cells, _SHA256)).to_pylist():
                hashes.difference_update(re.findall(_SHA256, cell))
    return hashes


def _remove_superseded_indexes(newest: Snapshot) -> None:
    """An index's name holds its run and its spaces. Searching with an old one works without."""
    if not (names := newest.folder.names(INDEXES)):
        return
    kind = ("task", "method", "setting")
    runs = newest.read("runs", ["id", *kind, "settings", "spaces", "weights", "added"])
    # A run that a report trained bears a mark among its settings, and supersedes only its like.
    latest_runs = {
        (*(run[name] for name in kind), *sorted(json.loads(run["settings"]))): run
        for run in runs.sort_by("added").to_pylist()
        if run["weights"]
    }.values()
    spaces = newest.read("spaces", ["space", "encoder", "modality", "added"]).sort_by("added")
    in_use = {
        *(run["id"] for run in latest_runs),
        *(space["id"] for run in latest_runs for space in json.loads(run["spaces"]).values()),
        *{(s["encoder"], s["modality"]): s["space"] for s in spaces.to_pylist()}.values(),
    }
    superseded = (values_in(runs, ["id"]) | values_in(spaces, ["space"])) - in_use
    newest.folder.remove(f"{INDEXES}/{n}" for n in names if any(old in n for old in superseded))
