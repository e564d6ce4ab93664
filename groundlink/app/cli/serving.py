"""The commands that serve the workbench and write its evidence packs."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say

app = Typer()


@app.command()
def serve(
    store: opt.Store,
    host: Annotated[
        str, Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8750,
    allow_host: Annotated[
        list[str] | None, Option(help="Another name that browsers reach this server by.")
    ] = None,
    tiles: Annotated[
        str | None, Option(help="An online map to offer, as https://HOST/{z}/{x}/{y}.png.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Open the workbench and the HTTP API.

    The token is GROUNDLINK_TOKEN. If one is needed and that is not set, one is made and printed.
    """
    from groundlink.app.server.application import create_app
    from groundlink.app.server.guard import Access
    from groundlink.app.server.running import listen, server_for

    given = os.environ.get("GROUNDLINK_TOKEN") or None
    access = Access.for_host(host, given, allow_host or ())
    name = Path(store).resolve().name
    server = server_for(create_app(groundlink.open(store), access, name, tiles, warm=True))
    with listen(host, port) as listener:
        shown = {"0.0.0.0": "localhost", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        url = f"http://{shown}:{listener.getsockname()[1]}/"
        if access.token and not given:
            url += "?" + urlencode({"token": access.token})
        notice = f"The workbench is at {url}\nPress Ctrl+C to stop it."
        print(json.dumps({"url": url}) if as_json else notice, flush=True)
        with suppress(KeyboardInterrupt):  # Uvicorn stops cleanly, and then raises it again.
            server.run([listener])


@app.command()
def pack(
    store: opt.Store,
    ids: Annotated[list[str], Argument(help="Assets' or segments' ids.")],
    out: Annotated[str, Option(help="A .zip with the report, GeoJSON and CSV, or only the .html.")],
    title: Annotated[str, Option(help="The report's title.")] = "Evidence pack",
    note: Annotated[str, Option(help="A paragraph under the title.")] = "",
    exact_positions: Annotated[
        bool, Option("--exact-positions", help="Do not round ground positions to 0.1°.")
    ] = False,
    originals: Annotated[
        bool, Option("--originals", help="Add the original files, with their EXIF.")
    ] = False,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Write an evidence pack: one report with sources, licences, hashes and the snapshot."""
    report = groundlink.open(store).pack(
        ids,
        out,
        title=title,
        note=note,
        exact_positions=exact_positions,
        originals=originals,
        snapshot=snapshot,
    )
    finish(report, as_json, lambda done: say("Packed {items:,} items in {out}.".format(**done)))
