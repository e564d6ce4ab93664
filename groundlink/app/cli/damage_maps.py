"""The commands that map scenes, and that read the maps."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.building import Ray
from groundlink.app.cli.damage import Runs, Tta, Vote
from groundlink.app.cli.output import finish, say, show_rows
from groundlink.app.cli.searching import parse_position
from groundlink.core.errors import UsageError

app = Typer()

MapId = Annotated[str, Argument(help="A map's id, or a scene's for its latest map.")]
Event = Annotated[str | None, Option(help="Only the maps of this event's scenes.")]
Table = Annotated[str | None, Option(help="A file to write: csv, gpkg, geojson, parquet or json.")]
Limit = Annotated[int, Option(help="How many rows, up to 500.")]
Offset = Annotated[int, Option(help="How many to skip.")]

_MOST_SHOWN = 50


@app.command()
def predict(
    store: opt.Store,
    pre: Annotated[str | None, Option(help="An image from before the event.")] = None,
    post: Annotated[str | None, Option(help="The same place after it.")] = None,
    id: Annotated[str | None, Option(help="A stored scene, in place of files.")] = None,
    where: Annotated[
        str | None, Option(help="Map each stored pair that meets this SQL condition, or true.")
    ] = None,
    out: Annotated[
        str | None,
        Option(help="A GeoTIFF to write, with a GeoPackage beside it. With --where, a folder."),
    ] = None,
    event: Annotated[str | None, Option(help="The event to file the pair under.")] = None,
    runs: Runs = None,
    footprints: Annotated[str | None, Option(help="A vector file of buildings to grade.")] = None,
    tta: Tta = False,
    vote: Vote = False,
    register: Annotated[bool, Option("--register", help="Align the pair by content.")] = False,
    pixel_metres: Annotated[float | None, Option(help="The resolution to work at.")] = None,
    device: opt.Device = "auto",
    ray: Ray = None,
    as_json: opt.Json = False,
) -> None:
    """Map the damage in a scene of any size, and keep the map in the store."""
    options: dict[str, Any] = {
        "out": out,
        "runs": runs or (),
        "footprints": footprints,
        "tta": tta,
        "vote": vote,
        "register": register,
        "pixel_metres": pixel_metres,
        "device": device,
        "ray": ray,
    }
    opened = groundlink.open(store)
    if where is None:
        made = opened.damage_predict(pre=pre, post=post, id=id, event=event, **options)
        finish(made, as_json, _describe_map)
    elif pre or post or id or event:
        raise UsageError("--where chooses stored pairs. Leave out --pre, --post, --id and --event.")
    else:
        finish(opened.damage_predict_all(where, **options), as_json, _describe_maps)


@app.command()
def maps(
    store: opt.Store,
    event: Event = None,
    limit: Limit = 60,
    offset: Offset = 0,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """List the stored damage maps, change maps and registrations, newest first."""
    page = groundlink.open(store).maps(event=event, limit=limit, offset=offset, snapshot=snapshot)
    columns = ("id", "kind", "asset", "event", "latest", "run", "method", "buildings")
    finish(page, as_json, lambda found: _show_page(found["maps"], found["total"], columns))


@app.command()
def evidence(
    store: opt.Store,
    id: MapId,
    near: Annotated[
        str | None, Option(metavar="LON,LAT", help="Measure from here, not the scene's centre.")
    ] = None,
    limit: Limit = 60,
    offset: Offset = 0,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """List the ground evidence of a map's event, nearest first where it has a position."""
    found = groundlink.open(store).map_evidence(
        id,
        near=parse_position(near) if near else None,
        limit=limit,
        offset=offset,
        snapshot=snapshot,
    )
    finish(found, as_json, _describe_evidence)


@app.command()
def summarise(
    store: opt.Store,
    ids: Annotated[
        list[str] | None, Argument(help="Maps or scenes. By default, each scene's latest map.")
    ] = None,
    event: Event = None,
    zones: Annotated[str | None, Option(help="A vector file of polygons.")] = None,
    zone_layer: Annotated[str | None, Option(help="Its layer, if several fit.")] = None,
    zone_name: Annotated[str | None, Option(help="Its naming field. By default, name.")] = None,
    roads: Annotated[str | None, Option(help="A vector file of lines.")] = None,
    road_layer: Annotated[str | None, Option(help="Its layer, if several fit.")] = None,
    road_name: Annotated[str | None, Option(help="Its naming field. By default, name.")] = None,
    within_m: Annotated[float, Option(help="How near to a road's line a building comes.")] = 20.0,
    out: Table = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Count buildings, their areas and densities by class, by zone and along roads."""
    summary = groundlink.open(store).damage_summarise(
        *ids or (),
        event=event,
        zones=zones,
        zone_layer=zone_layer,
        zone_name=zone_name,
        roads=roads,
        road_layer=road_layer,
        road_name=road_name,
        within_m=within_m,
        out=out,
        snapshot=snapshot,
    )
    finish(summary, as_json, _describe_summary)


@app.command()
def instances(
    store: opt.Store,
    id: MapId,
    labelled: Annotated[
        bool, Option("--labelled", help="Convert a stored tile's own mask, not its map.")
    ] = False,
    taxonomy: Annotated[str | None, Option(help="The classes to take from that mask.")] = None,
    out: Table = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Turn a map or a mask into instances with boxes, as WD-CD does."""
    found = groundlink.open(store).damage_instances(
        id, labelled=labelled, taxonomy=taxonomy, out=out, snapshot=snapshot
    )
    finish(found, as_json, _describe_instances)


def _show_page(rows: list[dict[str, Any]], total: int, columns: tuple[str, ...]) -> None:
    show_rows(rows, columns)
    if total > len(rows):
        say(f"{len(rows):,} of {total:,} rows are shown.")


def _describe_map(made: dict[str, Any]) -> None:
    say("Found {buildings:,} buildings in {asset}, and kept the map as {map}.".format(**made))
    show_rows([made["classes"]])
    if made["ungraded"]:
        say("{ungraded:,} footprints have no class: the images show too little.".format(**made))
    if made["out"]:
        say("Wrote {out} and {buildings_file}.".format(**made))
    events = ", ".join(made["trained_on"]) or "events that were not recorded"
    say(f"Model-labelled by {', '.join(made['runs'])}, trained on {events}.")
    if made["event"] is None:
        say("The scene has no event. `groundlink events assign` joins it to ground evidence.")


def _describe_maps(made: dict[str, Any]) -> None:
    say(
        f"Mapped {len(made['maps']):,} scenes, with {made['buildings']:,} buildings. "
        f"{made['unchanged']:,} had been mapped already."
    )


def _describe_evidence(found: dict[str, Any]) -> None:
    if found["event"] is None:
        say("This scene is filed under no event. `groundlink search --id` finds its evidence.")
        return
    _show_page(found["evidence"], found["total"], ("id", "kind", "distance_km", "captured_at"))
    say(f"This is evidence of {found['event']}: the same event, not the same street.")


def _describe_summary(summary: dict[str, Any]) -> None:
    rows = summary["rows"]
    counts = [name for name in rows[0] if name.endswith("_count")]
    sizes = [name for name in rows[0] if name.startswith(("mapped_", "per_"))]
    _show_page(
        rows[:_MOST_SHOWN], len(rows), ("scope", "name", "count", *counts, "area_m2", *sizes)
    )
    say(f"Model-labelled. Maps read: {len(summary['maps']):,}. A blank count was not mapped.")
    for caution in summary["cautions"]:
        say(f"Caution: {caution}")
    _say_where(summary["out"])


def _describe_instances(found: dict[str, Any]) -> None:
    rows = found["instances"]
    columns = ("instance", "class", "x", "y", "width", "height", "pixels", "area_m2")
    _show_page(rows[:_MOST_SHOWN], len(rows), columns)
    say("Objects that touch form one instance. Check them before you train on them.")
    _say_where(found["out"])


def _say_where(out: str | None) -> None:
    say(f"Wrote {out}." if out else "--out or --json gives every row and column.")
