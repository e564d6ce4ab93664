"""The store's snapshots: listing, tagging, comparing and compacting them."""

import gc
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.api.base import At, Base
from groundlink.core.errors import UsageError
from groundlink.store.moments import TAG
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.tables import is_merged
from groundlink.store.upkeep import Tidied, tidy


@dataclass(frozen=True)
class Tag:
    tag: str
    snapshot: int


@dataclass(frozen=True)
class TableChange:
    table: str
    added: int
    removed: int
    changed: int


@dataclass(frozen=True)
class Difference:
    before: int
    after: int
    tables: list[TableChange]  # Only those that differ.
    added: list[str]  # Ids of assets, as are the next two.
    removed: list[str]
    changed: list[str]


@dataclass(frozen=True)
class CompactReport:
    bytes_before: int
    bytes_after: int
    orphans: int  # Objects that no row named, now removed.
    held: list[int]  # Snapshots whose files were spared because a reader has them open.
    snapshot: int


class History(Base):
    def newest_snapshot(self) -> int:
        """The number of the snapshot that calls now read."""
        return self._snapshot().number

    def snapshots(self) -> pa.Table:
        """Every snapshot, oldest first, with its time, operation and tags."""
        return self._snapshot().query("""
            select snapshot, committed_at, operation, coalesce(names, []) as tags from snapshots
            left join (select snapshot, list(tag order by tag) as names from tags group by all)
            using (snapshot) order by snapshot
        """)

    def tag(self, name: str, *, snapshot: At = None) -> Tag:
        """Name a snapshot, by default the newest. A tag never moves until it is removed."""
        if not TAG.fullmatch(name):
            raise UsageError(
                f"{name!r} cannot be a tag. Start with a letter, and go on with up to 99 letters, "
                "digits, dots, dashes or underscores."
            )
        with self._store().commit("tag") as commit:
            target, known = self._snapshot(snapshot), _tagged(commit.base, name)
            if target.captured_by:
                raise UsageError("A capture time is no snapshot. Tag a number or an ingest time.")
            if known is None:
                commit.put("tags", [{"tag": name, "snapshot": target.number}])
            elif known != target.number:
                raise UsageError(
                    f"The tag {name!r} already names snapshot {known}. Choose another name, or "
                    f"first run `groundlink snapshots untag STORE {name}`."
                )
        return Tag(name, target.number)

    def untag(self, name: str) -> Tag:
        """Remove a tag. Its snapshot stays."""
        with self._store().commit("untag") as commit:
            if (known := _tagged(commit.base, name)) is None:
                raise UsageError(f"There is no tag {name!r}. `snapshots list` shows them all.")
            commit.end("tags", [{"tag": name}])
        return Tag(name, known)

    def diff(self, before: At, after: At = None) -> Difference:
        """The rows that were added, removed or changed between two moments."""
        old, new = self._snapshot(before), self._snapshot(after)
        keys = {name: _changed_keys(old, new, name) for name in TABLES if name != "snapshots"}
        tables = [
            TableChange(name, *map(len, sets)) for name, sets in keys.items() if any(map(len, sets))
        ]
        added, removed, changed = (sorted(rows["id"].to_pylist()) for rows in keys["assets"])
        return Difference(old.number, new.number, tables, added, removed, changed)

    def compact(self) -> CompactReport:
        """Merge each table's files and remove those that nothing needs. No history is lost."""
        store = self._store()
        size = store.folder.size()
        orphans = self._tidy().orphans  # First, as merging needs room.
        _merge_tables(store)
        tidied = self._tidy()
        return CompactReport(
            size,
            store.folder.size(),
            orphans + tidied.orphans,
            tidied.held,
            store.snapshot().number,
        )

    def _tidy(self) -> Tidied:
        with self._store().folder.lock():
            newest = self._snapshot()
            self._warm = self._warm_earlier = None
            gc.collect()  # A snapshot that is garbage holds its files until it is collected.
            return tidy(newest)


def _tagged(snapshot: Snapshot, name: str) -> int | None:
    return next(iter(snapshot.read("tags", matching=("tag", [name]))["snapshot"].to_pylist()), None)


def _changed_keys(old: Snapshot, new: Snapshot, table: str) -> list[pa.Table]:
    """The keys that were added, removed and changed."""
    key = list(TABLES[table].key)
    was, now = (
        side.read(table, [*key, "added"]).rename_columns({"added": name})
        for side, name in ((old, "_was"), (new, "_now"))
    )
    both = was.join(now, key, join_type="full outer")
    was_at, now_at = pc.field("_was"), pc.field("_now")
    return [both.filter(test) for test in (was_at.is_null(), now_at.is_null(), was_at != now_at)]


def _merge_tables(store: Store) -> None:
    with store.commit("compact") as commit:
        for table in TABLES:
            if (dataset := commit.base.dataset(table)) is not None and not is_merged(dataset):
                commit.merge(table)
