"""The commands of the event registry."""

from typing import Annotated

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, show_rows

app = Typer(help="Keep the registry of events, and file evidence under them.", no_args_is_help=True)

Event = Annotated[str, Argument(help="An event's id, name or alias.")]
Ids = Annotated[list[str] | None, Argument(help="Assets' ids.")]

_FACTS = ("hazard", "aliases", "starts_at", "ends_at", "lon", "lat", "radius_km")


@app.command("list")
def list_(store: opt.Store, snapshot: opt.Snapshot = None, as_json: opt.Json = False) -> None:
    """List the events."""
    events = groundlink.open(store).events(snapshot=snapshot)
    columns = ("event", "name", *_FACTS, "assets")
    finish({"events": events}, as_json, lambda document: show_rows(document["events"], columns))


@app.command()
def add(
    store: opt.Store,
    event: Annotated[str, Argument(help="The new event's id, or a known event to add facts to.")],
    hazard: Annotated[str | None, Option(help="Such as flood or earthquake.")] = None,
    name: Annotated[str | None, Option(help="Its full name.")] = None,
    aliases: Annotated[list[str] | None, Option("--alias", help="Another name for it.")] = None,
    start: Annotated[str | None, Option(help="Its first day or time.")] = None,
    end: Annotated[str | None, Option(help="Its last day or time.")] = None,
    lon: Annotated[float | None, Option(help="Its centre's longitude.")] = None,
    lat: Annotated[float | None, Option(help="Its centre's latitude.")] = None,
    radius_km: Annotated[float | None, Option(help="How far it reaches.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Register an event."""
    event = groundlink.open(store).add_event(
        event,
        hazard,
        name=name,
        aliases=aliases or (),
        start=start,
        end=end,
        lon=lon,
        lat=lat,
        radius_km=radius_km,
    )
    finish({"event": event}, as_json, lambda _: say(f"Registered {event}."))


@app.command()
def alias(
    store: opt.Store,
    event: Event,
    aliases: Annotated[list[str], Argument(help="Other names for it.")],
    as_json: opt.Json = False,
) -> None:
    """Give an event more names."""
    event = groundlink.open(store).alias_event(event, *aliases)
    finish({"event": event}, as_json, lambda _: say(f"{event} is also {', '.join(aliases)}."))


@app.command()
def merge(
    store: opt.Store,
    events: Annotated[list[str], Argument(help="The events to absorb.")],
    into: Annotated[str, Option(help="The event that stays.")],
    as_json: opt.Json = False,
) -> None:
    """Make several events one. Their names become its aliases."""
    moved = groundlink.open(store).merge_events(*events, into=into)
    finish({"moved": moved}, as_json, lambda _: say(f"Moved {moved:,} assets to {into}."))


@app.command()
def assign(
    store: opt.Store,
    event: Event,
    ids: Ids = None,
    where: opt.Where = None,
    as_json: opt.Json = False,
) -> None:
    """File assets under an event."""
    changed = groundlink.open(store).assign(event, *ids or (), where=where)
    finish({"changed": changed}, as_json, lambda _: say(f"Filed {changed:,} assets under {event}."))


@app.command()
def unassign(
    store: opt.Store, ids: Ids = None, where: opt.Where = None, as_json: opt.Json = False
) -> None:
    """File assets under no event."""
    changed = groundlink.open(store).unassign(*ids or (), where=where)
    finish({"changed": changed}, as_json, lambda _: say(f"Unassigned {changed:,} assets."))


@app.command()
def history(
    store: opt.Store, event: Event, snapshot: opt.Snapshot = None, as_json: opt.Json = False
) -> None:
    """Show each change to an event and its evidence."""
    changes = groundlink.open(store).event_history(event, snapshot=snapshot)
    columns = (
        "snapshot",
        "committed_at",
        "operation",
        "event",
        "change",
        "joined",
        "left",
        *_FACTS,
    )
    finish({"history": changes}, as_json, lambda document: show_rows(document["history"], columns))
