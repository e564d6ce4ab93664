"""Registering two images."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import groundlink
from groundlink.app.cli.options import Json
from groundlink.app.cli.output import finish, say, show_rows
from groundlink.core.errors import UsageError
from groundlink.imagery.matching.methods import DEFAULT_METHOD, METHODS

app = typer.Typer()


@app.command()
def match(
    fixed: Annotated[Path | None, Argument(help="The image that stays in place.")] = None,
    moving: Annotated[Path | None, Argument(help="The image to lay on it.")] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(METHODS)}.")] = DEFAULT_METHOD,
    points: Annotated[
        Path | None,
        Option(help="Control points to score by: fixed_x, fixed_y, moving_x, moving_y."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the warped image: .tif keeps coordinates, .png does not.")
    ] = None,
    checkerboard: Annotated[
        Path | None, Option(help="Write a PNG of alternate squares of the two images.")
    ] = None,
    proxy: Annotated[
        bool, Option("--proxy", help="Add BRIGHT's proxy registration error.")
    ] = False,
    store: Annotated[str | None, Option(help="With --id, the store that holds the pair.")] = None,
    id: Annotated[
        str | None, Option(help="A stored scene, whose pre image is laid on its post image.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Register two images of one place, such as an optical and a radar image."""
    if fixed and moving and not (store or id):
        register = partial(groundlink.match, fixed, moving)
    elif store and id and not fixed:
        register = partial(groundlink.open(store).match, id)
    else:
        raise UsageError("Name the fixed and the moving image, or else give --store and --id.")
    result = register(method, points=points, out=out, checkerboard=checkerboard, proxy=proxy)
    finish(result, as_json, _describe)


def _describe(result: dict[str, Any]) -> None:
    if result["reliable"]:
        say(
            f"Reliable: {result['significance']:.0f} standard deviations above chance, with "
            f"{result['inliers']:,} inliers. From moving pixels to fixed pixels:"
        )
        for row in result["matrix"]:
            say(" ".join(f"{term:14.6f}" for term in row))
    else:
        say(f"Unreliable: {result['reason']}. There is no matrix.")
    moments = ("before", "after")
    offsets = [
        {"control points": m} | result[f"offset_{m}"] for m in moments if result[f"offset_{m}"]
    ]
    proxies = [{"proxy error": m} | row for m in moments for row in result[f"proxy_{m}"] or ()]
    for rows in filter(None, (offsets, proxies)):
        show_rows(rows, list(rows[0]), digits=2)
    for path in filter(None, (result["out"], result["checkerboard"])):
        say(f"Wrote {path}.")
    if result["map"]:
        say(f"Stored as the map {result['map']}.")
