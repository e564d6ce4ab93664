"""Triage: people's decisions on suggested events, and searches that respect them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from groundlink.api.browsing import LISTED, Browsing, require_page_size
from groundlink.api.events import Events
from groundlink.api.searching import Searching
from groundlink.core.errors import UsageError

if TYPE_CHECKING:
    from groundlink.api.catalogue import Filters, Row
    from groundlink.retrieval.hits import SearchResults

Pairs = Sequence[tuple[str, str]]  # Of an asset and an event.

_SUGGESTED = pa.schema(
    {"id": pa.string(), "event": pa.string(), "probability": pa.float64(), "basis": pa.string()}
)
_QUEUE = """
    with refused as (select asset as id, list(event order by event) as events
                     from rejections group by asset)
    select id, s.event as suggestion, s.probability, s.basis,
           coalesce(r.events, []) as rejected
    from chosen
    left join suggested s using (id) left join refused r using (id)
    order by suggestion is null, s.probability desc nulls last, id
"""


@dataclass(frozen=True)
class Queue:
    assets: list[Row]
    total: int
    unencoded: int  # Candidates that have no features yet, and so no suggestion.
    snapshot: int


@dataclass(frozen=True)
class _Line:
    """All of a queue, from which its pages are cut."""

    rows: pa.Table
    unencoded: int
    nbytes: int


@dataclass(frozen=True)
class Decided:
    accepted: int
    rejected: int
    undone: int
    snapshot: int


class Triaging(Browsing, Searching, Events):
    def triage(self, filters: Filters | None = None, *, offset: int = 0, limit: int = 60) -> Queue:
        """Unassigned assets, the surest `suggestion` first. A rejected one is never made again."""
        require_page_size(limit)
        catalogue = self._catalogue()
        condition = (filters and filters.condition) or "true"

        def line_up() -> _Line:
            chosen = catalogue.ids_where(f"event is null and {condition}")
            found = self.suggest(where=chosen)
            suggested = pa.Table.from_pylist([vars(s) for s in found.suggestions], _SUGGESTED)
            rows = catalogue.snapshot.query(
                _QUEUE, chosen=pa.table({"id": chosen}), suggested=suggested
            )
            return _Line(rows, found.unencoded, rows.nbytes)

        line = catalogue.remembered(("triage", condition), line_up)
        queue = line.rows[offset : offset + limit]
        positions = [catalogue.position(id) for id in queue["id"].to_pylist()]
        listed = {row["id"]: row for row in catalogue.rows(positions, LISTED).to_pylist()}
        assets = [listed[row["id"]] | row for row in queue.to_pylist()]
        return Queue(assets, len(line.rows), line.unencoded, catalogue.snapshot.number)

    def decide(self, *, accept: Pairs = (), reject: Pairs = (), undo: Pairs = ()) -> Decided:
        """File assets under events, reject events for them, or undo either. Each takes pairs."""
        from groundlink.ingest.registry import Registry

        catalogue = self._catalogue()
        registry = Registry(catalogue.snapshot)
        # Every name is checked before the first commit.
        accept, reject, undo = (
            [(asset, registry.require(event)) for asset, event in pairs]
            for pairs in (accept, reject, undo)
        )
        for asset, _ in (*accept, *reject, *undo):
            catalogue.position(asset)

        undone = [catalogue.position(asset) for asset, _ in undo]
        filed = catalogue.rows(undone, ["id", "event", "event_route"]).to_pylist()
        assigned = {(row["id"], row["event"]) for row in filed if row["event_route"] == "assigned"}
        moves: dict[str | None, list[str]] = defaultdict(list)
        for asset, event in undo:
            if (asset, event) in assigned:
                moves[None].append(asset)
        for asset, event in accept:
            moves[event].append(asset)
        for target, ids in moves.items():
            self.assign(target, *ids)
        if reject or undo:
            with self._store().commit("triage") as commit:
                commit.end("rejections", [{"asset": a, "event": e} for a, e in undo])
                # An asset may have been withdrawn since it was checked.
                live = commit.base.read("assets", ["id"], matching=("id", [a for a, _ in reject]))
                standing = set(live["id"].to_pylist())
                rows = [{"asset": a, "event": e, "rejected_at": commit.time} for a, e in reject]
                commit.put("rejections", [row for row in rows if row["asset"] in standing])
        return Decided(len(accept), len(reject), len(undo), self.newest_snapshot())

    def search_within(self, filters: Filters, *, k: int = 10, **query: Any) -> SearchResults:
        """`search` under time-limited filters."""
        catalogue = self._catalogue()
        where = catalogue.bounded(filters)
        try:
            return self.search(k=k, where=where, **query)
        except UsageError:
            if query.get("id"):
                catalogue.require_query(query["id"])
            raise
