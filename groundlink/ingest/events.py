"""Changing the registry, and which event evidence belongs to. Each change is one snapshot."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime

import pyarrow as pa

from groundlink.core.errors import UsageError
from groundlink.ingest.admission import read_families, without_chosen_split
from groundlink.ingest.entries import EventFacts
from groundlink.ingest.registry import Registry, checked, name_key, require_in_order
from groundlink.ingest.values import parse_position, parse_time
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

When = str | date | datetime | None

_SPAN = ("added", "ended")


def stated_facts(
    event: str,
    hazard: str | None = None,
    *,
    name: str | None = None,
    aliases: Sequence[str] = (),
    start: When = None,
    end: When = None,
    lon: float | None = None,
    lat: float | None = None,
    radius_km: float | None = None,
) -> EventFacts:
    """What a user says of an event, checked before any store is touched."""
    with _refusing(event):
        parse_position(*(None if angle is None else str(angle) for angle in (lon, lat)))
        if radius_km is not None and not 0 < radius_km < float("inf"):
            raise ValueError("the radius is not a distance. Give kilometres above 0.")
        facts = EventFacts(
            event,
            "command",
            name,
            hazard,
            tuple(map(str.strip, [aliases] if isinstance(aliases, str) else aliases)),
            starts_at=parse_time(str(start)) if start else None,
            ends_at=parse_time(str(end), is_end=True) if end else None,
            lon=lon,
            lat=lat,
            radius_km=radius_km,
        )
        return checked(facts)


@contextmanager
def _refusing(event: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"Event {event!r}: {error}") from error


def add_event(store: Store, facts: EventFacts) -> str:
    """Register an event, or set the given facts of one that is known. Returns its id."""
    with store.commit("event add") as commit:
        registry = Registry(commit.base)
        if known := registry.find(facts.event):
            facts = replace(facts, event=known, source=registry.rows[known]["source"])
        event = registry.update(facts)
        with _refusing(event):
            require_in_order(registry.rows[event]["starts_at"], registry.rows[event]["ends_at"])
        _require_free(registry, event, facts.aliases)
        registry.save(commit)
    return event


def alias_event(store: Store, event: str, aliases: Sequence[str]) -> str:
    """Give a known event more names. Returns its id."""
    with store.commit("event alias") as commit:
        registry = Registry(commit.base)
        event = registry.require(event)
        _require_free(registry, event, aliases)
        source = registry.rows[event]["source"]
        registry.update(EventFacts(event, source, aliases=tuple(a.strip() for a in aliases)))
        registry.save(commit)
    return event


def _require_free(registry: Registry, event: str, aliases: Iterable[str]) -> None:
    for alias in aliases:
        if (other := registry.with_id(alias)) not in (None, event):
            raise UsageError(
                f"{alias!r} is the id of the event {other}. Merge the two if they are one event."
            )


def merge_events(store: Store, events: Sequence[str], into: str) -> int:
    """Make `events` other names of `into`. Returns the number of assets that moved."""
    with store.commit("event merge") as commit:
        registry = Registry(commit.base)
        into = registry.require(into)
        absorbed = [e for e in dict.fromkeys(map(registry.require, events)) if e != into]
        for event in absorbed:
            registry.merge(event, into)
        registry.save(commit)
        rows = commit.base.read("assets", matching=("event", absorbed)).to_pylist()
        commit.put("assets", [without_chosen_split(row) | {"event": into} for row in rows])
    return len(rows)


def assign(store: Store, ids: Sequence[str], event: str | None) -> int:
    """Tie assets, with all that was cut from them, to a known event or to none.

    Returns the number of assets that changed.
    """
    with store.commit("assign") as commit:
        event = None if event is None else Registry(commit.base).require(event)
        families = read_families(commit.base, ids)
        if unknown := [id for id in ids if id not in families]:
            raise UsageError(
                f"There is no asset {', '.join(map(repr, unknown[:5]))}, so nothing was assigned. "
                "Look the ids up in the `assets` view."
            )
        rows = {row["id"]: row for family in families.values() for row in family}
        changed = [
            (row if row["event"] == event else without_chosen_split(row))
            | {"event": event, "event_route": "assigned"}
            for row in rows.values()
            if (row["event"], row["event_route"]) != (event, "assigned")
        ]
        commit.put("assets", changed)
    return len(changed)


def event_history(snapshot: Snapshot, event: str) -> pa.Table:
    """Each snapshot that changed an event, or one since merged into it, oldest first.

    A row tells the `change`, how many assets `joined` and `left`, and the event as it then was.
    """
    known = f"added <= {snapshot.number} and not withdrawn"
    registry = Registry(snapshot)
    current = registry.rows[registry.require(event)]
    merged = {name_key(alias) for alias in current["aliases"]} - set(map(name_key, registry.rows))
    everyone = snapshot.history(
        "events", [*TABLES["events"].columns, *_SPAN], where=known
    ).to_pylist()
    versions = [
        row
        for row in everyone
        if row["event"] == current["event"] or name_key(row["event"]) in merged
    ]
    members = snapshot.history(
        "assets",
        ["id", "event", *_SPAN],
        where=known,
        matching=("event", {row["event"] for row in versions}),
    ).to_pylist()
    starts, ends = ({(m["event"], m[at], m["id"]) for m in members if m[at]} for at in _SPAN)
    joined, left = (Counter(key[:2] for key in side) for side in (starts - ends, ends - starts))

    changes = []
    for version in versions:
        name, first, last = version["event"], version["added"], version["ended"]
        kin = [other["added"] for other in versions if other["event"] == name]
        moves = {n for e, n in joined + left if e == name and first < n < (last or n + 1)}
        steps = dict.fromkeys(moves, "evidence") | {
            first: "edited" if min(kin) < first else "added"
        }
        if last and last not in kin:
            steps[last] = "merged"
        changes += [
            version
            | {"snapshot": n, "change": change, "joined": joined[name, n], "left": left[name, n]}
            for n, change in steps.items()
        ]
    counts = {
        "snapshot": pa.int64(),
        "change": pa.string(),
        "joined": pa.int64(),
        "left": pa.int64(),
    }
    table = pa.Table.from_pylist(changes, pa.schema(counts | TABLES["events"].columns))
    return snapshot.query(
        """select snapshot, committed_at, operation, changes.* exclude (snapshot, statements)
           from changes join snapshots using (snapshot) order by snapshot, event""",
        changes=table,
    )
