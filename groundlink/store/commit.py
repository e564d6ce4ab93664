"""Writing: changes to several tables that become one snapshot, or nothing."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeAlias

import lance
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import StoreError
from groundlink.store.drafts import Drafts
from groundlink.store.head import Head, head_name, publish_head
from groundlink.store.schema import TABLES
from groundlink.store.schema.table import Ties
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import (
    index_if_due,
    merge,
    merge_if_due,
    scan_matching,
    update_rows,
    values_in,
)
from groundlink.store.withdrawn import Withdrawn, still_held

Rows: TypeAlias = pa.Table | Sequence[Mapping[str, Any]]


class Commit:
    """Made by `Store.commit`, under the writers' lock. `base` is the snapshot that it follows."""

    def __init__(self, base: Snapshot, operation: str) -> None:
        self.base = base
        self.number = base.number + 1
        self.time = datetime.now(UTC)
        self.settled: set[str] = set()  # The objects that it names or discards.
        self._operation = operation
        self._datasets: dict[str, lance.LanceDataset] = {}
        self._drafts = Drafts(base.folder, base.head.versions)
        self._merged: set[str] = set()

    @cached_property
    def withdrawn(self) -> Withdrawn:
        return Withdrawn.of(self.base)

    def put(self, table: str, rows: Rows) -> None:
        """Add rows, ending those that they replace. Of rows with one key, the last counts.

        Rows tied to withdrawn evidence are dropped, so no job brings any of it back.
        """
        if len(rows) == 0:
            return
        declared = TABLES[table]
        rows = declared.as_stored(_as_table(rows, declared.schema), self.number)
        rows = _last_of_each_key(rows, declared.key)
        if declared.ties:
            rows = self._not_withdrawn(declared.ties, rows)
            self.settled |= values_in(rows, declared.ties.objects)
        if len(rows) == 0:
            return
        self.end(table, rows.select(declared.key))
        self.dataset(table).insert(rows)

    def end(self, table: str, matches: Rows) -> None:
        """End the live rows that equal one of `matches` in the columns that it has."""
        if len(matches) == 0 or (current := self.current(table)) is None:
            return
        if not isinstance(matches, pa.Table):
            matches = pa.Table.from_pylist(list(matches))
        names = matches.column_names
        values = matches[names[0]].unique().drop_null().to_pylist()
        live = scan_matching(current, "ended is null", names[0], values, names, with_row_id=True)
        if len(live) == 0:
            return
        matches = matches.cast(live.select(names).schema)
        if len(live := live.join(matches, names, join_type="left semi")):
            update_rows(self.dataset(table), live, {"ended": str(self.number)})

    def require_objects(self, hashes: Collection[str]) -> None:
        """A job may count on an object that it found in place, and a purge may then remove it."""
        if not self.base.objects.has_all(hashes):
            raise StoreError(
                f"{self.base.folder.address}: a purge or compaction removed a file that this job "
                "was about to record. Run the command again: it resumes."
            )

    def discard(self, hashes: Collection[str]) -> None:
        """Delete those of these objects that no row names, in any snapshot."""
        unnamed = set(hashes) - still_held(self.current, hashes, "true")
        self.base.folder.remove(map(self.base.objects.name, unnamed))
        self.settled.update(hashes)

    def merge(self, table: str) -> None:
        """Have the table rewritten, once all is in it, in few files that hold no deleted row."""
        self.dataset(table)
        self._merged.add(table)

    def current(self, table: str) -> lance.LanceDataset | None:
        """The table with this commit's changes so far, to read. Its row ids fit `dataset`."""
        return self._datasets[table] if table in self._datasets else self.base.dataset(table)

    def dataset(self, table: str) -> lance.LanceDataset:
        """The Lance table to write to, rid of whatever a failed commit left in it."""
        if table not in self._datasets:
            declared = TABLES[table]
            dataset = self._drafts.open(table, declared.stored_schema)
            if missing := declared.missing_from(dataset.schema):
                dataset.add_columns(missing)
            self._datasets[table] = dataset
        return self._datasets[table]

    def publish(self, objects: set[str]) -> bool:
        """Sync what was written, and `objects`, then make it the store's newest snapshot."""
        for table in self._merged:
            merge(self._datasets[table])
        if self._versions() == self.base.head.versions:
            return False
        record = {"snapshot": self.number, "committed_at": self.time, "operation": self._operation}
        self.put("snapshots", [record])
        if self._merged:
            merge(self._datasets["snapshots"])
        for table, dataset in self._datasets.items():
            merge_if_due(dataset)
            index_if_due(dataset, TABLES[table].key[0])
        folder = self.base.folder
        folder.sync(objects | self._drafts.unsynced())
        publish_head(folder, Head(self.number, self._versions()))
        return True

    def abandon(self) -> None:
        """Give back the room that a failed commit took."""
        self._drafts.abandon(head_name(self.number))

    def _versions(self) -> dict[str, int]:
        return self.base.head.versions | {t: d.version for t, d in self._datasets.items()}

    def _not_withdrawn(self, ties: Ties, rows: pa.Table) -> pa.Table:
        if not self.withdrawn.all:
            return rows
        lost = self.withdrawn.lost(self.current, values_in(rows, ties.contents))
        return rows.filter(pc.invert(self.withdrawn.reach(ties, rows, lost)))


def _as_table(rows: Rows, schema: pa.Schema) -> pa.Table:
    given = rows.column_names if isinstance(rows, pa.Table) else rows[0]
    if unknown := set(given) - set(schema.names):
        raise KeyError(f"no such columns: {sorted(unknown)}")
    return rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(list(rows), schema)


def _last_of_each_key(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    if any(rows[column].null_count for column in key):
        raise ValueError(f"a row has no value for its key {key}")
    if len(rows) == 1:
        return rows
    numbered = rows.select(key).append_column("position", pa.arange(0, len(rows)))
    last = numbered.group_by(key).aggregate([("position", "max")])["position_max"]
    return rows if len(last) == len(rows) else rows.take(last.sort())
