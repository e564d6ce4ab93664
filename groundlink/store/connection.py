"""A DuckDB in memory, in which a snapshot's views are defined as queries come to name them."""

import re
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import duckdb

from groundlink.core.limits import SQL_GIGABYTES
from groundlink.store.schema import TABLES, VIEWS
from groundlink.store.snapshot import literal

if TYPE_CHECKING:
    from groundlink.store.kept_files import KeptFile
    from groundlink.store.snapshot import Snapshot

_SETTINGS: dict[str, Any] = {
    "temp_directory": "",  # A folder to spill into would stay open to queries.
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_SEAL = "set enable_external_access = false; set lock_configuration = true"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def words(sql: str) -> list[str]:
    """The names that groundlink's own SQL may read."""
    # A view's name after `as`, a dot or a quote is a column or a string, not the view.
    return re.findall(r"(?<![.'\w])(?<!as )\w+", sql.lower())


def _connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_SETTINGS | settings).execute("set global TimeZone = 'UTC'")


def sealed_connection() -> duckdb.DuckDBPyConnection:
    """With no views, for a user's SQL on Arrow tables."""
    return _connect(memory_limit=f"{SQL_GIGABYTES}GB").execute(_SEAL)


class Connection:
    """A `kept` file stands in for the definition of its view."""

    def __init__(
        self, snapshot: "Snapshot", kept: "KeptFile | None" = None, **settings: Any
    ) -> None:
        self._snapshot = snapshot
        self._connection = _connect(**settings)
        self._defined: set[str] = set()
        self._defining = threading.Lock()
        if kept is not None:
            self._connection.register_filesystem(kept)
            address = literal(kept.address)
            self._connection.execute(
                f"set allowed_paths = [{address}]; create view {kept.view} as from {address}"
            )
            self._defined.add(kept.view)

    def sealed(self) -> Self:
        """From now on it can reach no file and change no setting."""
        self._connection.execute(_SEAL)
        return self

    def cursor(self, names: Iterable[str]) -> duckdb.DuckDBPyConnection:
        # Binding a view takes milliseconds, so each is defined when a query first names it.
        with self._defining:
            for name in names:
                self._define(name)
            return self._connection.cursor()

    def close(self) -> None:
        self._connection.close()

    def _define(self, name: str, within: tuple[str, ...] = ()) -> None:
        """A view's words can include its own name, or that of a view `within` which it is used."""
        if name in self._defined or name in within:
            return
        if name in VIEWS:
            for word in words(VIEWS[name]):
                self._define(word, (*within, name))
            sql = VIEWS[name]
            if name == "assets":
                sql = sql.format(extra_columns=self._extra_columns())
            self._connection.execute(f"create view {name} as {sql}")
        elif name.startswith("_") and (table := TABLES.get(name[1:])):
            dataset = self._snapshot.dataset(table.name)
            if dataset is None:
                # Told that a table is empty, the planner also drops all that is joined to it.
                rows = self._connection.from_arrow(table.schema.empty_table()).filter("false")
            else:
                # The unfiltered table gets no name, so no query reaches withdrawn or later rows.
                rows = self._connection.from_arrow(dataset).filter(self._snapshot.visible)
            rows.select(", ".join(map(identifier, table.columns))).create_view(name)
        else:
            return
        self._defined.add(name)  # Only now, so that one which failed is tried again.

    def _extra_columns(self) -> str:
        columns = self._snapshot.read("extra_columns").sort_by("name").to_pylist()
        return "".join(
            f", try_cast(extra ->> {literal(_json_pointer(column['name']))} "
            f"as {duckdb.sqltype(column['type'])}) as {identifier(column['name'])}"
            for column in columns
        )


def _json_pointer(key: str) -> str:
    return "/" + key.replace("~", "~0").replace("/", "~1")
