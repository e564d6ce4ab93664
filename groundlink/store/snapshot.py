"""Reading: the store as it stood at one commit."""

import copy
import uuid
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import lance
import pyarrow as pa

from groundlink.core.errors import StoreError
from groundlink.store.folder import Folder
from groundlink.store.head import Head, hold_newest, still_stands
from groundlink.store.holds import Hold
from groundlink.store.horizon import Horizon
from groundlink.store.objects import Objects
from groundlink.store.schema import TABLES
from groundlink.store.tables import (
    in_memory,
    literal,
    membership,
    open_table,
    scan_matching,
    table_directory,
    values_in,
)

if TYPE_CHECKING:
    from groundlink.store.database import Database

__all__ = ["Snapshot", "literal", "membership", "scan_matching", "table_directory"]

_T = TypeVar("_T")


def visible_in(n: int) -> str:
    return f"added <= {n} and (ended is null or ended > {n}) and not withdrawn"


class Snapshot:
    """Old snapshots are read from the newest head, because history lives in the rows.

    So `number` alone does not say what is seen: a cache of rows must go by `identity`.
    With `captured_by`, only evidence captured by then is seen, and what derives from it alone.
    """

    def __init__(
        self,
        folder: Folder,
        head: Head,
        hold: Hold,
        number: int | None = None,
        captured_by: datetime | None = None,
    ) -> None:
        self.folder = folder.caching_while(hold.stands)
        self.number = head.snapshot if number is None else number
        self.captured_by = captured_by
        self.objects = Objects(folder)
        self._narrowed: dict[str, lance.LanceDataset] = {}
        self._attach(head, hold)

    def _attach(self, head: Head, hold: Hold) -> None:
        self.head, self.hold = head, hold
        self._datasets: dict[str, lance.LanceDataset] = {}
        for derived in ("database", "_horizon", "stamp"):
            self.__dict__.pop(derived, None)

    @property
    def identity(self) -> str:
        """Equal for two snapshots of a store only if they show the same rows. Fit for a name."""
        clock = f"-{self.captured_by.timestamp():.6f}" if self.captured_by else ""
        part = "" if self.is_whole else f"-{self._narrowing}"
        return f"{self.head.snapshot}-{self.number}{clock}{part}"

    @property
    def is_whole(self) -> bool:
        return not self._narrowed

    @cached_property
    def stamp(self) -> str:
        """What a cache keeps, to ask a later snapshot whether it `follows` this one."""
        if self.captured_by or not self.is_whole:
            return ""
        return f"{self.number} {self.head.snapshot} {self.committed_at(self.head.snapshot)}"

    def follows(self, stamp: str) -> int | None:
        """The stamped snapshot's number, if the `changes` since are all that sets this one apart.

        They are not after a withdrawal, which hides rows in place, or in a store that was put back
        to an earlier state and has used the number again.
        """
        if not (stamp and self.stamp):
            return None
        number, head, time = stamp.split(" ", 2)
        if stamp != self.stamp and (
            int(number) > self.number
            or time != self.committed_at(int(head))
            or self.history("withdrawals", ["id"], where=f"added > {head} or ended > {head}")
        ):
            return None
        return int(number)

    def changes(
        self, table: str, since: int, columns: Sequence[str] | None = None, where: str = "true"
    ) -> pa.Table:
        """The rows that are in this snapshot or in the earlier one `since`, and not in both."""
        n = self.number
        came = f"added > {since} and added <= {n} and (ended is null or ended > {n})"
        went = f"added <= {since} and ended > {since} and ended <= {n}"
        return self.history(
            table, columns, where=f"(({came}) or ({went})) and not withdrawn and ({where})"
        )

    def count(self, table: str, where: str = "true") -> int:
        def count() -> int:
            dataset = self.dataset(table)
            return 0 if dataset is None else dataset.count_rows(f"{self.visible} and ({where})")

        return self.reading(count)

    def narrowed(self, **rows: pa.Table) -> "Snapshot":
        """This snapshot with only these rows in the named tables, so that its views cost little.

        Columns that the rows leave out read as null.
        """
        narrow = Snapshot(self.folder, self.head, self.hold, self.number, self.captured_by)
        narrow._datasets, narrow._narrowed = dict(self._datasets), dict(self._narrowed)
        for name, given in rows.items():
            stored = TABLES[name].as_stored(given, added=0)
            narrow._narrowed[name] = lance.write_dataset(stored, "memory://")
        return narrow

    def about(self, ids: Collection[str], columns: Sequence[str] | None = None) -> "Snapshot":
        """Narrowed to the assets that have these ids or segments, and to all of their segments.

        `columns` are those of the assets that will be needed.
        """
        owners = {
            *ids,
            *values_in(self.read("segments", ["asset"], matching=("id", ids)), ["asset"]),
        }
        return self.narrowed(
            assets=self.read("assets", columns, matching=("id", owners)),
            segments=self.read("segments", matching=("asset", owners)),
        )

    @property
    def visible(self) -> str:
        """The SQL condition that picks this snapshot's rows from a table."""
        return visible_in(self.number)

    def dataset(self, table: str) -> lance.LanceDataset | None:
        """The Lance table, with all of its history; None if it was never written."""
        if table in self._narrowed:
            return self._narrowed[table]
        if table in self.head.versions and table not in self._datasets:
            self.reading(lambda: self._datasets.update({table: self._open(table)}))
        return self._datasets.get(table)

    def read(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        *,
        where: str = "true",
        matching: tuple[str, Collection[Any]] | None = None,
    ) -> pa.Table:
        """A table's rows, in no set order. `matching` is a column and the values to keep."""
        return self.history(
            table, columns, where=f"{self.visible} and ({where})", matching=matching
        )

    def history(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        *,
        where: str = "not withdrawn",
        matching: tuple[str, Collection[Any]] | None = None,
    ) -> pa.Table:
        """As `read`, but each version of a row: ended ones, and those added after this snapshot."""
        names = list(columns or TABLES[table].columns)

        def scan() -> pa.Table:
            dataset = self.dataset(table)
            if dataset is None:
                return TABLES[table].stored_schema.empty_table().select(names)
            if matching is None:
                return dataset.to_table(columns=names, filter=where)
            return scan_matching(dataset, where, *matching, names)

        return self.reading(scan)

    @cached_property
    def database(self) -> "Database":
        from groundlink.store.database import Database

        # With a copy there is no cycle, so the hold ends as soon as the snapshot is dropped.
        return Database(copy.copy(self))

    def query(self, sql: str, parameters: Sequence[Any] = (), **tables: pa.Table) -> pa.Table:
        """Run groundlink's own SQL on the views, and on any Arrow `tables` given by name."""
        return self.reading(lambda: self.database.query(sql, parameters, tables))

    def committed_at(self, number: int) -> str:
        """As a token, which tells that snapshot from another history's of the same number."""
        rows = self.history("snapshots", ["committed_at"], where=f"snapshot = {number}")
        return str(rows[0].cast(pa.int64()).to_pylist())

    @cached_property
    def _narrowing(self) -> str:
        return uuid.uuid4().hex

    def _open(self, table: str) -> lance.LanceDataset:
        dataset = open_table(self.folder, table, self.head.versions[table])
        missing = TABLES[table].missing_from(dataset.schema)
        if missing or self.captured_by:
            dataset = in_memory(dataset)
        if missing:
            dataset.add_columns(missing)
        if self._horizon:
            self._horizon.cut(TABLES[table], dataset)
        return dataset

    @cached_property
    def _horizon(self) -> Horizon | None:
        if self.captured_by is None:
            return None
        return Horizon(Snapshot(self.folder, self.head, self.hold, self.number), self.captured_by)

    def reading(self, read: Callable[[], _T]) -> _T:
        """A purge spares no reader's files. The newest head shows the same, less what it erased."""
        while True:
            hold = self.hold
            try:
                return read()
            except StoreError:
                raise
            except Exception as error:
                if not still_stands(self.folder, hold):
                    self._attach(*hold_newest(self.folder))
                elif fault := self.folder.table_fault(error):
                    raise fault from None
                else:
                    raise
