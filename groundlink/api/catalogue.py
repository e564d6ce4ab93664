"""A snapshot's assets in the order of their ids, so that a page costs the same in any store."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import LRUCache, cached

from groundlink.api.confined_sql import ConfinedSql, Limits
from groundlink.api.listing import no_asset
from groundlink.core.records import Interval
from groundlink.store.snapshot import Snapshot, literal

Row = dict[str, Any]

FACETS = ("event", "kind", "source", "licence")
CONDITION_LIMITS = Limits(seconds=5, gigabytes=1.5, answer_bytes=512 << 20)

_MOST_FACET_VALUES = 200
_REMEMBERED_BYTES = 256 << 20
_USUAL_BYTES = 4 << 20  # What an answer counts for, at least.

_T = TypeVar("_T")


@dataclass(frozen=True)
class Filters:
    """All that are given must hold. `since` and `until` are days in UTC, both included."""

    event: str | None = None
    kind: str | None = None
    source: str | None = None
    licence: str | None = None
    since: date | None = None
    until: date | None = None
    where: str | None = None

    @property
    def condition(self) -> str | None:
        """As SQL on the `assets` view."""
        terms = [f"{name} = {literal(value)}" for name in FACETS if (value := getattr(self, name))]
        if self.since:
            terms.append(f"captured_at >= '{self.since}'")
        if self.until:
            terms.append(f"captured_at < date '{self.until}' + 1")
        if self.where and self.where.strip():
            terms.append(f"({self.where}\n)")  # The line break ends a trailing comment.
        return " and ".join(terms) or None


class Catalogue:
    """Each part is read when it is first needed. Many threads may share one."""

    def __init__(self, snapshot: Snapshot, confined: ConfinedSql) -> None:
        self.snapshot, self._confined = snapshot, confined
        answers: LRUCache[Hashable, Any] = LRUCache(
            _REMEMBERED_BYTES, getsizeof=lambda kept: max(_USUAL_BYTES, getattr(kept, "nbytes", 0))
        )
        once = cached(answers, key=lambda name, _: name, condition=threading.Condition())
        self._remembered = once(lambda _, make: make())

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, id: str) -> bool:
        position = self.start_after(range(len(self)), id) - 1
        return position >= 0 and self._id_at(position) == id

    def remembered(self, name: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` gave for this name before. Threads that ask together share one call."""
        answer: _T = self._remembered(name, make)
        return answer

    def position(self, id: str) -> int:
        if id not in self:
            raise no_asset(id)
        return self.start_after(range(len(self)), id) - 1

    def require_query(self, id: str) -> None:
        """A query is an asset, a segment, or a scene or report that was cut into assets."""
        cut = self.snapshot.read("assets", ["id"], matching=("parent", [id]))
        if not len(cut) and id not in self._segments:
            self.position(id)

    def ids_where(self, filters: Filters) -> pa.Array:
        return self._ids.take(self.select(filters)) if filters.condition else self._ids

    def select(self, filters: Filters) -> np.ndarray | range:
        """The rising positions of the assets that pass the filters."""
        if (condition := filters.condition) is None:
            return range(len(self))

        def find() -> np.ndarray:
            query = f"select id from assets where {condition}"
            if filters.where:
                found = self._confined.run(query, self.snapshot.number, CONDITION_LIMITS)
            else:
                found = self.snapshot.database.user_query(query)
            return np.flatnonzero(pc.is_in(self._ids, found[0].cast(pa.string()).combine_chunks()))

        return self.remembered(("select", condition), find)

    def start_after(self, positions: np.ndarray | range, id: str | None) -> int:
        """Where in `positions` the ids above `id` begin."""
        if id is None:
            return 0
        return bisect_right(range(len(positions)), id, key=lambda i: self._id_at(positions[i]))

    def rows(self, positions: Sequence[int] | np.ndarray, columns: Sequence[str]) -> pa.Table:
        """In the order of their ids. Lance fetches rows by `_rowid` with no scan."""
        row_ids = self._listed["_rowid"].take(np.asarray(positions, int)).to_pylist()
        return self.snapshot.read("assets", columns, matching=("_rowid", row_ids)).sort_by("id")

    def observation(self, id: str, columns: Sequence[str]) -> tuple[Row, Interval | None]:
        """An asset's row; or for a segment's id, its recording's row and its interval."""
        interval = None
        if id not in self and id in self._segments:
            id, interval = self._segments[id]
        return self.rows([self.position(id)], columns).to_pylist()[0], interval

    @cached_property
    def facets(self) -> dict[str, list[Row]]:
        """The commonest values of each of `FACETS`, with their counts. Null is a value too."""
        assets = self.snapshot.read("assets", FACETS)
        return {
            name: assets.group_by(name)
            .aggregate([([], "count_all")])
            .rename_columns({name: "value", "count_all": "assets"})
            .sort_by([("assets", "descending"), ("value", "ascending")])
            .slice(0, _MOST_FACET_VALUES)
            .to_pylist()
            for name in FACETS
        }

    @cached_property
    def _segments(self) -> dict[str, tuple[str, Interval]]:
        rows = self.snapshot.query("select id, asset, start_s, end_s from segments").to_pylist()
        return {row["id"]: (row["asset"], Interval(row["start_s"], row["end_s"])) for row in rows}

    @cached_property
    def _listed(self) -> pa.Table:
        if self.snapshot.dataset("assets") is None:
            return pa.schema({"id": pa.string(), "_rowid": pa.uint64()}).empty_table()
        return self.snapshot.read("assets", ["id", "_rowid"]).sort_by("id").combine_chunks()

    @cached_property
    def _ids(self) -> pa.Array:
        return self._listed["id"].combine_chunks()

    def _id_at(self, position: int) -> str:
        return self._ids[position].as_py()
