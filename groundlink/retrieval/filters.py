"""Which of a pool's candidates meet a condition on their assets, and lie near a place."""

import math
import re
import threading
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache

from groundlink.core.errors import UsageError
from groundlink.core.geo import EARTH_RADIUS_KM, distance_km
from groundlink.retrieval.pool import Pool, Selection

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Qualifying = tuple[Selection, np.ndarray]  # With the rows that would qualify if they were encoded.

_FILTERS_KEPT = 8
_REACHING = re.compile(r"[#;$\\]|--|/\*|\b(assets|columns|rowid|resident)\b", re.IGNORECASE)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
# With these, it may hold for other rows the next time.
_PASSING = re.compile(
    r"now|today|current_|localtime|transaction_|random|uuid|\bage\b|\bago\b", re.I
)


class Filters:
    """Many threads may share one."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._kept: LRUCache[tuple, Qualifying] = LRUCache(_FILTERS_KEPT)
        self._resident: _Resident | None = None

    def qualifying(
        self,
        where: str | pa.Array | None,
        near: tuple[float, float] | None = None,
        within_km: float | None = None,
    ) -> Qualifying:
        """`where` is SQL on `assets`, or the ids of assets."""
        pool = self._pool
        if (near is None) != (within_km is None):
            raise UsageError("Give both a place and a distance: --near LON,LAT --within-km N.")
        if where is not None and not isinstance(where, str):
            return self._placed(self._holding(where), near, within_km)
        if not (where or near):
            return pool.everything, pool.unencoded
        key = where, near and tuple(near), within_km
        with self._lock:
            if (kept := self._kept.get(key)) is not None:
                return kept
        sides = self._meeting(where) if where else [pool.everything.rows, pool.unencoded]
        found = self._placed(sides, near, within_km)
        if not _PASSING.search(where or ""):
            with self._lock:
                self._kept[key] = found
        return found

    def _placed(
        self, sides: list[np.ndarray], near: tuple[float, float] | None, km: float | None
    ) -> Qualifying:
        if near and km is not None:
            sides = [self._within(rows, *near, km) for rows in sides]
        return self._pool.select(sides[0]), sides[1]

    def _within(self, rows: np.ndarray, lon: float, lat: float, km: float) -> np.ndarray:
        if not (abs(lon) <= 180 and abs(lat) <= 90 and 0 <= km < math.inf):
            raise UsageError(
                "Give a longitude within 180, a latitude within 90 and a distance from 0."
            )
        numbers, band = self._pool.numbers, math.degrees(km / EARTH_RADIUS_KM) + 1e-9
        rows = rows[np.abs(numbers(rows, "lat") - lat) <= band]
        return rows[distance_km(lon, lat, numbers(rows, "lon"), numbers(rows, "lat")) <= km]

    def _meeting(self, where: str) -> list[np.ndarray]:
        """The first condition reads the store. A process that gives more keeps their columns."""
        pool = self._pool
        if self._resident is None:
            self._resident = _Resident(pool)
        elif _is_plain(where) and (found := self._resident.meeting(where)):
            return found
        return self._holding(pool.snapshot.database.assets_where(where))

    def _holding(self, assets: pa.Array) -> list[np.ndarray]:
        pool = self._pool
        held = pc.is_in(pool.column("asset"), assets.cast(pa.large_string())).to_numpy()
        return [rows[held[rows]] for rows in (pool.everything.rows, pool.unencoded)]


def _is_plain(where: str) -> bool:
    """Whether it surely reads just the columns that it names, and stays inside brackets."""
    brackets = re.findall(r"[()]", _QUOTED.sub("", where))
    depths = accumulate(1 if bracket == "(" else -1 for bracket in brackets)
    return not _REACHING.search(where) and min(depths, default=0) >= 0


class _Resident:
    """Columns of `assets` in DuckDB's own memory, with a row for each of a pool's, in order."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._loading = pool, threading.Lock()
        self._connection: DuckDBPyConnection | None = None
        self._columns: list[str] = []
        self._local = threading.local()  # A cursor takes as long to open as a condition to run.
        self._loaded: set[str] = set()

    def meeting(self, where: str) -> list[np.ndarray] | None:
        """None where the condition fails here, as it does if it reads another view."""
        import duckdb

        connection, local = self._loading_for(where.lower()), self._local
        try:
            if getattr(local, "connection", None) is not connection:
                local.cursor = connection.cursor().execute("begin transaction read only")
                local.connection = connection
            found = local.cursor.sql(f'select "#" from resident where ({where})').to_arrow_table()
        except duckdb.Error:
            local.connection = None  # Its transaction may be spoilt.
            return None
        # A condition that DuckDB runs as a join can lose the order. If not, this sort is linear.
        rows, end = np.sort(found["#"].to_numpy(), kind="stable"), self._pool.starts[-1]
        split = np.searchsorted(rows, np.int32(end))
        return [rows[:split], rows[split:] - end]

    def _loading_for(self, where: str) -> "DuckDBPyConnection":
        from groundlink.store.connection import sealed_connection

        with self._loading:
            if self._connection is None:
                self._columns = self._pool.snapshot.query("from assets limit 0").column_names
            named = {name for name in self._columns if name.lower() in where or '"' in name}
            if self._connection is None or not named <= self._loaded:
                connection = sealed_connection()
                connection.from_arrow(self._read(named | self._loaded)).create("resident")
                self._connection, self._loaded = connection, named | self._loaded
            return self._connection

    def _read(self, names: set[str]) -> pa.Table:
        """The unencoded are numbered after the rest."""
        from groundlink.store.connection import identifier

        pool, columns = self._pool, ", ".join(map(identifier, {"id", *names}))
        assets = pool.snapshot.query(f"select {columns} from assets")
        ready, unencoded = pool.everything.rows, pool.unencoded
        held = pc.index_in(pool.column("asset"), assets["id"].cast(pa.large_string()))
        rows = assets.select(list(names)).take(held.take(np.append(ready, unencoded)))
        numbers = np.append(ready, unencoded + pool.starts[-1]).astype(np.int32)
        return pa.table({"#": numbers} | {name: rows[name] for name in names})
