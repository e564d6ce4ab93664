"""Running SQL on one snapshot: groundlink's own, and users' within limits."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from groundlink.core.errors import UsageError
from groundlink.core.limits import SQL_GIGABYTES
from groundlink.store.connection import Connection, words
from groundlink.store.schema import VIEWS

if TYPE_CHECKING:
    from groundlink.store.kept_files import KeptFile
    from groundlink.store.snapshot import Snapshot

_CATALOGUE = (
    *("show", "describe", "information_schema", "query"),
    *("duckdb_", "pg_", "pragma", "sqlite_"),
)
_LEAST_BUNDLES_KEPT = 10_000  # Below this, `provenance` is worked out in a moment.
_ROWS_IN_A_BATCH = 16_384


class Database:
    def __init__(self, snapshot: "Snapshot") -> None:
        self._snapshot = snapshot
        # DuckDB's memory limit is a whole database's, so there is one for each limit.
        self._connections: dict[tuple[float | None, bool], Connection] = {}
        self._connecting, self._keeping = threading.Lock(), threading.Lock()

    def query(
        self, sql: str, parameters: Sequence[Any], tables: Mapping[str, pa.Table]
    ) -> pa.Table:
        with self._connection(None).cursor(words(sql)) as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            return cursor.sql(sql, params=list(parameters) or None).to_arrow_table()

    def user_query(
        self, sql: str, gigabytes: float | None = SQL_GIGABYTES, most_rows: int | None = None
    ) -> pa.Table:
        """Run one reading statement that a user typed. Past any limit it is refused.

        `gigabytes` limits the query's working memory, and apart from that its result.
        """
        if gigabytes is not None and not 0.1 <= gigabytes <= 1e6:
            raise UsageError(f"The memory limit is {gigabytes} GB. Give 0.1 to a million.")
        try:
            with self._user_cursor(sql, gigabytes) as cursor:
                # Parsing can read files (IMPORT DATABASE), so it too needs the sealed connection.
                statements = cursor.extract_statements(sql)
                reading = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN)
                if len(statements) != 1 or statements[0].type not in reading:
                    raise UsageError(
                        "SQL here only reads. Give exactly one SELECT, DESCRIBE, SHOW or EXPLAIN."
                    )
                # DuckDB classes `WITH ... DELETE` as a SELECT.
                cursor.execute("begin transaction read only")
                result = cursor.sql(sql)
                names = _distinct(result.columns)
                if most_rows is not None:
                    result = result.limit(most_rows + 1)
                rows = _fetch(result, gigabytes).rename_columns(names)
        except duckdb.OutOfMemoryException as error:
            raise _too_large("needs", gigabytes) from error
        except duckdb.Error as error:
            raise UsageError(
                f"The query failed: {error}\nThe views are: {', '.join(VIEWS)}."
            ) from error
        if most_rows is not None and len(rows) > most_rows:
            raise UsageError(f"The query gives over {most_rows:,} rows. Add a LIMIT.")
        return rows

    def prepare(self, sql: str, gigabytes: float) -> None:
        """Define and cache the views that `user_query` would, and run none of the user's SQL."""
        self._user_cursor(sql, gigabytes).close()

    def assets_where(self, condition: str) -> pa.Array:
        """The ids of the assets that meet a user's SQL condition."""
        try:
            with self._user_cursor(f"assets {condition}", SQL_GIGABYTES) as cursor:
                cursor.execute("begin transaction read only")
                rows = cursor.view("assets").set_alias("assets").filter(condition)
                return rows.select("id").to_arrow_table()["id"].combine_chunks()
        except duckdb.OutOfMemoryException as error:
            raise UsageError(
                f"The condition {condition!r} needs over {SQL_GIGABYTES:g} GB of memory. "
                "Give a simpler one."
            ) from error
        except duckdb.Error as error:
            raise UsageError(
                f"The condition {condition!r} failed: {error}\n"
                "Give an SQL condition on the `assets` view, such as \"event = 'flood-1'\"."
            ) from error

    def _connection(self, gigabytes: float | None, kept: "KeptFile | None" = None) -> Connection:
        limit = {} if gigabytes is None else {"memory_limit": f"{gigabytes:f}GB"}
        with self._connecting:
            if (key := (gigabytes, kept is None)) not in self._connections:
                self._connections[key] = Connection(self._snapshot, kept, **limit).sealed()
            return self._connections[key]

    def _user_cursor(self, sql: str, gigabytes: float | None) -> duckdb.DuckDBPyConnection:
        """A user's SQL may read any word of it, and all views if it may list or build names."""
        names, kept = re.findall(r"\w+", sql.lower()), None
        if "provenance" in names and names[0] != "describe":
            with self._keeping:
                kept = self._provenance
        listing = any(name.startswith(_CATALOGUE) for name in names)
        return self._connection(gigabytes, kept).cursor([*VIEWS, *names] if listing else names)

    @cached_property
    def _provenance(self) -> "KeptFile | None":
        # Other snapshots' tables are made anew in memory, so no file would be found again.
        lasting = self._snapshot.is_whole and not self._snapshot.captured_by
        bundles = self._snapshot.dataset("bundles") if lasting else None
        if bundles is None or bundles.count_rows() < _LEAST_BUNDLES_KEPT:
            return None
        from groundlink.store.kept_views import kept_view

        return kept_view(self._snapshot, "provenance")


def _fetch(result: duckdb.DuckDBPyRelation, gigabytes: float | None) -> pa.Table:
    """DuckDB's limit does not count what it has handed over."""
    if gigabytes is None:
        return result.to_arrow_table()
    batches, size = [], 0
    with result.to_arrow_reader(_ROWS_IN_A_BATCH) as reader:
        try:
            for batch in reader:
                batches.append(batch)
                if (size := size + batch.get_total_buffer_size()) > gigabytes * 1e9:
                    raise _too_large("gives", gigabytes)
        except OSError as error:  # An Arrow stream carries only the text of an error.
            is_memory = str(error).startswith("Out of Memory Error")
            raise (duckdb.OutOfMemoryException if is_memory else duckdb.Error)(error) from error
        return pa.Table.from_batches(batches, reader.schema)


def _too_large(verb: str, gigabytes: float | None) -> UsageError:
    amount = "more memory than there is" if gigabytes is None else f"over {gigabytes:g} GB"
    return UsageError(
        f"The query {verb} {amount}. Ask for fewer rows or columns, "
        "or allow more memory with `groundlink sql --gigabytes N`."
    )


def _distinct(names: Sequence[str]) -> list[str]:
    """A repeated name gains a number, as in `id`, `id_1`: JSON would keep only one of them."""
    given: list[str] = []
    for name in names:
        free = (n for i in count(1) if (n := f"{name}_{i}") not in names and n not in given)
        given.append(next(free) if name in given else name)
    return given
