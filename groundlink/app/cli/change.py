"""Mapping change with no labels, and scoring the methods that do."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.damage import Taxonomy
from groundlink.app.cli.output import finish, say, show_rows
from groundlink.core.errors import UsageError
from groundlink.imagery.change.methods import DEFAULT_METHOD, METHODS, PROTOCOL_SIDE

app = Typer()
damage_app = Typer()

_COLUMNS = ("method", "f1", "iou", "kappa", "oa", "f1_validation", "f1_untuned", "rule", "seconds")


@app.command()
def change(
    pre: Annotated[Path | None, Argument(help="The earlier image.")] = None,
    post: Annotated[Path | None, Argument(help="The later image, of any sensor.")] = None,
    out: Annotated[
        Path | None, Option(help="The map, 0 where unchanged: .tif keeps coordinates, .png not.")
    ] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = DEFAULT_METHOD,
    truth: Annotated[Path | None, Option(help="A mask to score by, 0 where unchanged.")] = None,
    difference: Annotated[
        Path | None, Option(help="Also write the difference image, as .tif or .png.")
    ] = None,
    register: Annotated[
        bool, Option("--register", help="First align the images by their content.")
    ] = False,
    store: Annotated[str | None, Option(help="With --id, the store that holds the pair.")] = None,
    id: Annotated[str | None, Option(help="A stored scene. Its map is kept in the store.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Map what changed between two images, with no labels."""
    if pre and post and out and not (store or id):
        find = partial(groundlink.change, pre, post, out)
    elif store and id and not pre:
        find = partial(groundlink.open(store).change, id, out)
    else:
        raise UsageError("Name the pre image, the post image and --out, or give --store and --id.")
    finish(find(method, truth=truth, difference=difference, register=register), as_json, _describe)


@damage_app.command()
def evaluate_change(
    store: opt.Store,
    method: Annotated[
        list[str] | None, Option(help="A method of `change`. By default, all of them.")
    ] = None,
    side: Annotated[int, Option(help="Reduce larger tiles to this many pixels.")] = PROTOCOL_SIDE,
    taxonomy: Taxonomy = None,
    where: opt.Where = None,
    limit: Annotated[
        int | None, Option(help="Tune on, and score, a seeded choice of at most this many tiles.")
    ] = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Score the change methods on destroyed buildings, by BRIGHT's protocol."""
    result = groundlink.open(store).damage_evaluate_change(
        method or METHODS, side=side, taxonomy=taxonomy, where=where, limit=limit, snapshot=snapshot
    )
    finish(result, as_json, _describe_evaluation)


def _describe(result: dict[str, Any]) -> None:
    say(f"Changed: {result['changed_share']:.1%} of the ground that both images show.")
    if result["scores"]:
        show_rows([result["scores"]])
    for caution in result["cautions"]:
        say(f"Caution: {caution}")
    for written in filter(None, (result["out"], result["difference"])):
        say(f"Wrote {written}.")
    if result["map"]:
        say(f"Stored as the map {result['map']}.")


def _describe_evaluation(result: dict[str, Any]) -> None:
    show_rows(result["rows"], _COLUMNS)
    say(
        f"Tuned on {result['validation_tiles']:,} tiles and scored on {result['scored_tiles']:,}, "
        f"of whose pixels {result['positive_share']:.2%} are {result['positive']}."
    )
    for note in result["notes"]:
        say(note)
