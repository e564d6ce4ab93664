"""The event registry, and filing evidence under events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import pyarrow as pa

from groundlink.api.base import At, Base
from groundlink.api.listing import no_asset
from groundlink.core.errors import UsageError


@dataclass(frozen=True)
class Decided:
    accepted: int
    rejected: int
    undone: int
    snapshot: int


class Events(Base):
    def events(self, *, snapshot: At = None) -> pa.Table:
        """The registered events, each with its number of assets."""
        return self._snapshot(snapshot).query("""
            select e.*, coalesce(n, 0) as assets from events e
            left join (select event, count(*) as n from assets group by event) using (event)
            order by event
        """)

    def add_event(
        self,
        event: str,
        hazard: str | None = None,
        *,
        name: str | None = None,
        aliases: Sequence[str] = (),
        start: str | date | None = None,
        end: str | date | None = None,
        lon: float | None = None,
        lat: float | None = None,
        radius_km: float | None = None,
    ) -> str:
        """Register an event, or add to what is known of it, and return its id."""
        from groundlink.ingest.events import add_event, stated_facts

        stated = stated_facts(
            event,
            hazard,
            name=name,
            aliases=aliases,
            start=start,
            end=end,
            lon=lon,
            lat=lat,
            radius_km=radius_km,
        )
        return add_event(self._store(create=True), stated)

    def alias_event(self, event: str, *aliases: str) -> str:
        """Give an event more names, and return its id."""
        from groundlink.ingest.events import alias_event

        return alias_event(self._store(), event, aliases)

    def merge_events(self, *events: str, into: str) -> int:
        """Make `events` other names of `into`, and return how many assets moved."""
        from groundlink.ingest.events import merge_events

        return merge_events(self._store(), events, into)

    def assign(self, event: str | None, *ids: str, where: str | None = None) -> int:
        """File assets under an event, or under none, and return how many changed."""
        from groundlink.ingest.events import assign

        if bool(ids) == bool(where):
            raise UsageError("Name the assets either by their ids or by a condition.")
        chosen: Sequence[str] = ids
        if where:
            chosen = self._snapshot().database.assets_where(where).to_pylist()
        return assign(self._store(), chosen, event)

    def unassign(self, *ids: str, where: str | None = None) -> int:
        """File assets under no event, and return how many changed."""
        return self.assign(None, *ids, where=where)

    def decide(
        self,
        *,
        accept: Sequence[tuple[str, str]] = (),
        reject: Sequence[tuple[str, str]] = (),
        undo: Sequence[tuple[str, str]] = (),
    ) -> Decided:
        """Accept or reject suggestions, or undo either. Each takes (asset, event) pairs.

        A rejected event is not suggested for the asset again, nor is the asset a hit for it.
        """
        from groundlink.ingest.registry import Registry

        at = self._snapshot()
        registry = Registry(at)
        # Every name is checked before the first commit.
        accept, reject, undo = (
            [(asset, registry.require(event)) for asset, event in pairs]
            for pairs in (accept, reject, undo)
        )
        named = {asset for asset, _ in (*accept, *reject, *undo)}
        filed = at.read("assets", ["id", "event", "event_route"], matching=("id", named))
        if unknown := named - set(filed["id"].to_pylist()):
            raise no_asset(min(unknown))

        assigned = {
            (r["id"], r["event"]) for r in filed.to_pylist() if r["event_route"] == "assigned"
        }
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
        return Decided(len(accept), len(reject), len(undo), self._snapshot().number)

    def event_history(self, event: str, *, snapshot: At = None) -> pa.Table:
        """Each snapshot that changed an event or its evidence, oldest first."""
        from groundlink.ingest.events import event_history

        return event_history(self._snapshot(snapshot), event)
