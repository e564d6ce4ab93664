"""The commands of a data steward: snapshots, compaction and withdrawal."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, show_rows, some_of

app = Typer()
snapshots = Typer(help="List, tag and compare snapshots.", no_args_is_help=True)
app.add_typer(snapshots, name="snapshots")

Ids = Annotated[list[str], Argument(help="Ids of assets.", show_default=False)]

_MOST_NAMES_SHOWN = 20


@snapshots.command("list")
def list_snapshots(store: opt.Store, as_json: opt.Json = False) -> None:
    """Every snapshot, with its time, operation and tags."""
    rows = groundlink.open(store).snapshots()
    finish({"snapshots": rows}, as_json, lambda result: show_rows(result["snapshots"]))


@snapshots.command()
def tag(
    store: opt.Store,
    name: Annotated[str, Argument(help="A name that starts with a letter.")],
    snapshot: Annotated[str | None, Option(help="The snapshot. By default, the newest.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Give a snapshot a name that --snapshot accepts."""
    result = groundlink.open(store).tag(name, snapshot=snapshot)
    finish(result, as_json, lambda t: say(f"{t['tag']} names snapshot {t['snapshot']}."))


@snapshots.command()
def untag(
    store: opt.Store, name: Annotated[str, Argument(help="A tag.")], as_json: opt.Json = False
) -> None:
    """Remove a tag. Its snapshot stays."""
    result = groundlink.open(store).untag(name)
    finish(result, as_json, lambda t: say(f"{t['tag']} no longer names snapshot {t['snapshot']}."))


@snapshots.command()
def diff(
    store: opt.Store,
    before: Annotated[str, Argument(help="A number, tag, time or captured:TIME.")],
    after: Annotated[str | None, Argument(help="Another. By default, the newest.")] = None,
    as_json: opt.Json = False,
) -> None:
    """What was added, removed and changed between two snapshots."""
    finish(groundlink.open(store).diff(before, after), as_json, _describe_diff)


@app.command()
def compact(store: opt.Store, as_json: opt.Json = False) -> None:
    """Merge small files and remove those that nothing needs. No history is lost."""
    finish(groundlink.open(store).compact(), as_json, _describe_compact)


@app.command()
def withdraw(
    store: opt.Store,
    ids: Ids,
    reason: Annotated[str | None, Option(help="Why. The store keeps it, even in a purge.")] = None,
    purge: Annotated[
        bool, Option("--purge", help="Also erase their bytes, text and vectors, for good.")
    ] = False,
    erase_runs: Annotated[
        bool, Option("--erase-runs", help="In a purge, erase every run that was trained on them.")
    ] = False,
    as_json: opt.Json = False,
) -> None:
    """Remove assets, their copies and all that derives from them, from every snapshot."""
    report = groundlink.open(store).withdraw(
        *ids, reason=reason, purge=purge, erase_runs=erase_runs
    )
    finish(report, as_json, _describe_withdraw)


@app.command()
def reinstate(store: opt.Store, ids: Ids, as_json: opt.Json = False) -> None:
    """Take back a withdrawal. What was purged must then be ingested again."""
    finish(groundlink.open(store).reinstate(*ids), as_json, _describe_reinstate)


def _say_names(title: str, names: list[str]) -> None:
    if names:
        say(f"{title}: {some_of(names, _MOST_NAMES_SHOWN)}")


def _describe_diff(difference: dict[str, Any]) -> None:
    show_rows(difference["tables"])
    for change in ("added", "removed", "changed"):
        _say_names(f"Assets {change}", difference[change])


def _describe_compact(report: dict[str, Any]) -> None:
    before, after = report["bytes_before"] / 1e6, report["bytes_after"] / 1e6
    say(f"Compacted: {before:,.1f} MB to {after:,.1f} MB. Orphan objects: {report['orphans']:,}.")
    _say_names("Spared for readers that have them open", [f"snapshot {n}" for n in report["held"]])


def _describe_withdraw(report: dict[str, Any]) -> None:
    _say_names("Withdrawn and erased" if report["purged"] else "Withdrawn", report["withdrawn"])
    kept = [run for run in report["runs"] if run not in report["erased_runs"]]
    _say_names("Runs whose weights are erased, to be trained again", report["erased_runs"])
    _say_names("Runs that were trained on them, and keep their weights", kept)
    _say_names("Assets that stay, with the same text or pre image", report["shared"])
    _say_names("Linked files, which are not the store's to delete", report["linked"])
    if report["purged"]:
        say("Source files, exports and copies of the store are untouched.")
    else:
        say("Their data is still in the store's files. --purge erases it; `reinstate` undoes this.")


def _describe_reinstate(report: dict[str, Any]) -> None:
    _say_names("Reinstated", report["reinstated"])
    _say_names("Purged, and now free to be ingested again", report["to_ingest"])
