"""Which stored asset an entry is, when files move, or are reached by more than one source."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Failure, text_sha256
from groundlink.ingest.entries import Entry, Row, printable
from groundlink.ingest.files import Files
from groundlink.ingest.preparation import Prepared, fits_event
from groundlink.store.snapshot import Snapshot


def _whole(row: Row) -> str:
    return row["parent"] or row["id"]


def under_stored_ids(entries: Sequence[Entry], snapshot: Snapshot | None) -> list[Entry]:
    """An asset keeps its id when its file moves, so the old place no longer gives that id."""
    columns, where = ("id", "parent", "listed_as"), "listed_as is not null"
    rows = snapshot.read("assets", columns, where=where).to_pylist() if snapshot else []
    if not rows:
        return list(entries)
    stored = {row["listed_as"]: _whole(row) for row in rows}
    taken = set(stored.values())

    def id_for(derived: str) -> str:
        if derived in stored or derived not in taken:
            return stored.get(derived, derived)
        return next(id for n in count(2) if (id := f"{derived}-{n}") not in taken)

    settled = []
    for entry in entries:
        if entry.id_is_derived and (id := id_for(entry.id)) != entry.id:
            entry = replace(entry, id=id, listed_as=entry.id)
        if entry.replaces:
            others = (id for id in map(id_for, entry.replaces) if id != entry.id)
            entry = replace(entry, replaces=tuple(others))
        settled.append(entry)
    return settled


def held_otherwise(entries: Sequence[Entry], snapshot: Snapshot | None) -> dict[str, Failure]:
    """By id, the unlisted files that are already part of an asset which this run leaves alone."""
    unlisted = {printable(str(entry.path)): entry for entry in entries if entry.is_unlisted}
    if not (snapshot and unlisted):
        return {}
    # Only a new kind, or a new pairing, takes a stored asset apart.
    in_run = {id for entry in entries for id in entry.replaces}
    in_run |= {e.id for e in entries if e.kind == "photo" or not e.is_unlisted}
    holders: defaultdict[str, set[str]] = defaultdict(set)
    for column in ("path", "pre_path"):
        found = snapshot.read("assets", ("id", "parent", column), matching=(column, unlisted))
        for row in found.to_pylist():
            holders[row[column]].add(_whole(row))
    reason = "it is in the store as part of {!r}. Ingest that asset's source to update it."
    return {
        unlisted[path].id: Failure(path, reason.format(min(ids)))
        for path, ids in holders.items()
        if unlisted[path].id not in ids and ids.isdisjoint(in_run)
    }


def clashing_ids(
    entries: Sequence[Entry], families: Mapping[str, Sequence[Row]], files: Files
) -> dict[str, Failure]:
    """By id, the rows that would overwrite other evidence: colleagues all count from 1.

    So do catalogues, whose ids are unique only within a collection. A source is taken as a new
    version of another if half of the ids that they share agree.
    """
    shared: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if not entry.id_is_derived and entry.id in families:
            stored = families[entry.id][0]
            own, other = (
                (entry.manifest, stored["manifest"])
                if entry.manifest or stored["manifest"]
                else (entry.source, stored["source"])
            )
            if own and other and own != other:
                shared[own, other].append(entry)
    clashes: dict[str, Failure] = {}
    for (_, other), rows in shared.items():
        differing = [row for row in rows if not _same_evidence(row, families[row.id][0], files)]
        if 2 * len(differing) > len(rows):
            reason = (
                f"its id names other evidence, from {other}. "
                "Give it an id of its own, or make the change in that source."
            )
            clashes |= {row.id: Failure(row.listed_at, reason) for row in differing}
    return clashes


def _same_evidence(entry: Entry, stored: Row, files: Files) -> bool:
    if entry.path is None:
        return text_sha256(entry.text or "") == stored["sha256"]
    if str(entry.path) == stored["path"]:
        return True
    with suppress(EvidenceError):
        return isinstance(entry.path, Path) and files.open(entry.path).sha256() == stored["sha256"]
    return True  # It overwrites nothing, and fails for its own reason.


def with_moves(batch: Sequence[Prepared], base: Snapshot | None) -> list[Prepared]:
    """A newcomer that equals an asset whose file is gone is that asset, moved or renamed."""
    options = {prepared.content: prepared.event_option for prepared in batch if prepared.content}
    if not (base and options):
        return list(batch)
    columns = ("id", "parent", "path", "manifest", "content_digest", "source_event")
    exists = cache(os.path.lexists)
    gone: defaultdict[tuple[str | None, str | None], list[str]] = defaultdict(list)
    for row in base.read("assets", columns, matching=("content_digest", options)).to_pylist():
        content, place = row["content_digest"], row["path"] or row["manifest"]
        if not exists(place) and fits_event(row, options[content]):
            for name in (Path(place).name, None):
                gone[content, name].append(_whole(row))
    for ids in gone.values():
        ids.sort(reverse=True)

    settled, claimed = list(batch), set()
    for by_name in (True, False) if gone else ():  # Of equal files, each keeps its own id.
        for number, prepared in enumerate(settled):
            entry = prepared.entry
            name = Path(str(entry.path or entry.manifest)).name if by_name else None
            ids = gone.get((prepared.content, name), [])
            while ids and ids[-1] in claimed:
                ids.pop()
            if ids:
                claimed.add(ids[-1])
                settled[number] = _renamed(prepared, ids[-1])
    return settled


def _renamed(prepared: Prepared, id: str) -> Prepared:
    entry = prepared.entry
    rows = [
        row
        | {"id": id + row["id"].removeprefix(entry.id)}
        | {name: id for name in ("parent", "source_group") if row.get(name) == entry.id}
        for row in prepared.rows
    ]
    derived = entry.listed_as or entry.id
    entry = replace(entry, id=id, listed_as=None if derived == id else derived)
    return replace(prepared, entry=entry, rows=rows, content=None)
