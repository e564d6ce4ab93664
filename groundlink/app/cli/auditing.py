"""The commands that answer for a store: audit and trace."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, say_rest, show_rows, some_of

app = Typer()

_MOST_SHOWN = 20
_MOST_IDS = 6
_TRACE_COLUMNS = {
    "assets": ("id", "kind", "event", "split", "split_route", "source", "licence", "path"),
    "segments": ("id", "start_s", "end_s", "basis"),
    "labels": ("asset", "task", "label", "source_label", "route", "dataset", "used"),
    "features": ("id", "role", "encoder", "revision", "precision"),
    "versions": ("asset", "snapshot", "committed_at", "operation", "sha256", "changed"),
    "bundles": ("id", "split", "scene", "photo", "segment", "post", "origin"),
    "runs": ("id", "task", "method", "setting", "snapshot", "seed", "created_at"),
    "maps": ("id", "kind", "asset", "run", "method", "buildings", "created_at"),
}


@app.command()
def audit(store: opt.Store, snapshot: opt.Snapshot = None, as_json: opt.Json = False) -> None:
    """Check hashes, references and indexes, and look for leaks between splits."""
    finish(groundlink.open(store).audit(snapshot=snapshot), as_json, _describe_audit)


@app.command()
def trace(
    store: opt.Store,
    id: Annotated[str, Argument(help="An asset, segment, hit, bundle, map, run or file hash.")],
    run: Annotated[str | None, Option(help="The run that predicted or ranked it.")] = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Follow a result back to its sources, licences, labels, encoders and runs."""
    finish(groundlink.open(store).trace(id, run=run, snapshot=snapshot), as_json, _describe_trace)


def _describe_audit(report: dict[str, Any]) -> None:
    for title, entries in (("Note", report["notes"]), ("Finding", report["findings"])):
        for entry in entries[:_MOST_SHOWN]:
            say(f"{title}: {entry['kind']}: {entry['detail']}")
            if ids := entry["assets"]:
                say(f"    {some_of(ids, _MOST_IDS)}")
        say_rest(entries, _MOST_SHOWN)
    verdict = "is sound" if report["ok"] else f"has {len(report['findings']):,} findings"
    say(f"Snapshot {report['snapshot']} {verdict}.")


def _describe_trace(trace: dict[str, Any]) -> None:
    say("The {kind} {id}, at snapshot {snapshot}".format(**trace))
    for name, columns in _TRACE_COLUMNS.items():
        if rows := trace[name]:
            say(f"\n{name.title()}")
            show_rows(rows[:_MOST_SHOWN], columns)
            say_rest(rows, _MOST_SHOWN)
