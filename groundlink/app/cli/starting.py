"""The commands for a first day: doctor and demo."""

import json
import shlex
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, show_reasons, show_rows

app = Typer()


@app.command()
def doctor(as_json: opt.Json = False) -> None:
    """Check the libraries, devices, models and caches. It uses no network."""
    document = json.dumps(asdict(groundlink.doctor()))  # `finish` needs pyarrow to be sound.
    found = json.loads(document)
    if as_json:
        print(document)
    else:
        _describe_diagnosis(found)
    raise Exit(1 if found["failed"] else 0)


@app.command()
def demo(
    folder: Annotated[str, Argument(help="A new or empty folder.")],
    as_json: opt.Json = False,
) -> None:
    """Write a small generated collection to try groundlink on."""
    finish(groundlink.demo(folder), as_json, _describe_demo)


def _describe_diagnosis(found: dict[str, Any]) -> None:
    say("groundlink {version}, Python {python}, {system}".format(**found))
    if hardware := found["hardware"]:
        features = ", ".join(hardware["cpu_features"]) or "no fast vector instructions"
        say(f"CPU: {hardware['cpu']}, {hardware['cores']} cores, with {features}")
        say(f"GPUs that torch sees: {', '.join(hardware['gpus']) or 'none'}")
    versions = (f"{each['name']} {each['version'] or '(absent)'}" for each in found["libraries"])
    say(f"\nLibraries: {', '.join(versions)}")
    for title, rows, columns in (
        ("What `auto` picks", found["placements"], ()),
        ("Models", found["models"], ("name", "megabytes", "licence", "weights", "presets")),
        ("Folders", found["folders"], ("holds", "path", "megabytes", "free_megabytes")),
    ):
        if rows:
            say(f"\n{title}:")
            show_rows(rows, columns)
    say("")
    for note in found["notes"]:
        say(f"Note: {note}")
    show_reasons("Problem", found["failed"], everything=True)
    if not found["failed"]:
        say("No problem was found.")


def _describe_demo(written: dict[str, str]) -> None:
    say(f"Wrote {written['folder']}. It is drawn by a program: none of it is real. Next:")
    say("  " + shlex.join(["groundlink", "build", "store", written["manifest"]]))
    search = ["groundlink", "search", "store", "--post", written["post"], "--pre", written["pre"]]
    say("  " + shlex.join(search))
