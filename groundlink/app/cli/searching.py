"""The search and suggest commands."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, show_rows
from groundlink.core.errors import UsageError

if TYPE_CHECKING:
    from groundlink.api.searching import Searching

app = Typer()

_HIT_COLUMNS = ("rank", "id", "score", "distance_km", "start", "end", "members", "repeats", "basis")
_EXCERPT = 80


@app.command()
def search(
    store: opt.Store,
    post: Annotated[str | None, Option(help="A satellite image from after the event.")] = None,
    pre: Annotated[str | None, Option(help="The same place before it.")] = None,
    id: Annotated[str | None, Option(help="A stored asset.")] = None,
    photo: Annotated[str | None, Option(help="A ground photo.")] = None,
    text: Annotated[str | None, Option(help="Words.")] = None,
    queries: Annotated[str | None, Option(help="A table of scenes: id, path, pre_path.")] = None,
    route: Annotated[
        str | None,
        Option(
            help="a1: photos, a2: audio-video segments, a3: ground bundles, text: posts, "
            "transcripts and reports, scenes: satellite groups. By default a1, or scenes when "
            "the query is ground evidence."
        ),
    ] = None,
    setting: opt.Setting = "siav",
    ranker: Annotated[str, Option(help="link, or paper for DisasterScope's.")] = "link",
    k: Annotated[int, Option("-k", help="How many hits.")] = 10,
    where: opt.Where = None,
    near: Annotated[str | None, Option(metavar="LON,LAT", help="Only evidence near here.")] = None,
    within_km: Annotated[float | None, Option(help="How near.")] = None,
    run: opt.Run = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Rank evidence by how likely it is to show the query's event."""
    found = _open(store).search(
        post=post,
        pre=pre,
        id=id,
        photo=photo,
        text=text,
        queries=queries,
        route=route,
        setting=setting,
        ranker=ranker,
        k=k,
        where=where,
        near=parse_position(near) if near else None,
        within_km=within_km,
        run=run,
        snapshot=snapshot,
    )
    finish(found, as_json, _describe_search)


@app.command()
def suggest(
    store: opt.Store,
    where: opt.Where = None,
    run: opt.Run = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Suggest an event for each unassigned asset. Nothing is stored."""
    found = _open(store).suggest(where=where, run=run, snapshot=snapshot)
    finish(found, as_json, lambda document: show_rows(document["suggestions"]))


def _open(store: str) -> "Searching":
    """The rest of the facade takes a tenth of a second to import."""
    from groundlink.api.searching import Searching

    return Searching(store)


def parse_position(text: str) -> tuple[float, float]:
    try:
        lon, lat = map(float, text.split(","))
    except ValueError as error:
        raise UsageError(f"--near {text!r} is not a place. Write it as 80.2,6.05.") from error
    return lon, lat


def _describe_search(found: dict[str, Any]) -> None:
    for result in found["results"]:
        event = f" (most likely event: {result['event']})" if result["event"] else ""
        say(f"{result['query']}{event}")
        if result["abstained"] and result["hits"]:
            say("Nothing in the store matches. These only look alike.")
        hits = [hit | {"repeats": hit["repeats"] or None} for hit in result["hits"]]
        columns = _HIT_COLUMNS
        if found["route"] == "text":
            hits = [hit | {"text": hit["text"][:_EXCERPT]} for hit in hits]
        show_rows(hits, [*columns, "text"] if found["route"] == "text" else columns)
    if any(result["event"] for result in found["results"]):
        say("A match means the same event, not the same street.")
