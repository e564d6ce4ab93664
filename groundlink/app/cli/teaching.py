"""The commands that have models propose labels, and that map other people's labels."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.labels import with_steps
from groundlink.app.cli.output import finish, say, show_rows

app = Typer()

Task = Annotated[str, Option(help="severity or type.")]


@app.command()
def propose(
    store: opt.Store,
    task: Task = "severity",
    teachers: Annotated[
        str | None, Option(help="A TOML file of served models. Evidence is sent to them.")
    ] = None,
    encoder: Annotated[
        list[str] | None, Option(help="An embedded teacher. By default, each that has vectors.")
    ] = None,
    hazard: Annotated[
        list[str] | None, Option(help="A class of the task type. By default, all hazards.")
    ] = None,
    where: opt.Where = None,
    everything: Annotated[
        bool, Option("--all", help="Propose for evidence that already has a label too.")
    ] = False,
    replace: Annotated[
        bool, Option("--replace", help="Let embedded teachers replace served ones' proposals.")
    ] = False,
    text: Annotated[bool, Option(help="Send posts' text and transcripts, without names.")] = True,
    as_json: opt.Json = False,
) -> None:
    """Have models propose labels for photos, posts and recordings. A rerun resumes."""
    report = groundlink.open(store).propose_labels(
        task,
        teachers=teachers,
        encoders=encoder or (),
        hazards=hazard or (),
        where=where,
        all=everything,
        replace=replace,
        text=text,
    )
    finish(report, as_json, with_steps(store, _describe_proposals))


@app.command()
def mappings(
    store: Annotated[str | None, Argument(help="A store, to list the rules that it used.")] = None,
    as_json: opt.Json = False,
) -> None:
    """List the built-in label mappings, or those behind a store's labels."""
    rows = groundlink.open(store).label_mappings() if store else groundlink.list_mappings()
    finish({"mappings": rows}, as_json, lambda document: show_rows(document["mappings"]))


@app.command()
def remap(
    store: opt.Store,
    mapping: Annotated[str, Argument(help="A table with the columns source_label and label.")],
    task: Task = "severity",
    dataset: Annotated[str | None, Option(help="Only this data set's labels.")] = None,
    as_json: opt.Json = False,
) -> None:
    """Map stored source labels anew, by your own table."""
    report = groundlink.open(store).remap_labels(mapping, task, dataset=dataset)
    summary = "{rule} maps {matched:,} labels, and changed the class of {changed:,}."
    finish(report, as_json, lambda document: say(summary.format_map(document)))


def _describe_proposals(report: Any) -> None:
    say(
        f"{report['proposed']:,} assets are model-labelled for {report['task']} by "
        f"{', '.join(report['teachers'])} ({report['changed']:,} new or changed): "
        f"{report['passed']:,} pass the gate, and {report['too_little_evidence']:,} have too "
        "little evidence."
    )
    if report["asked"] or report["cached"]:
        say(f"{report['asked']:,} replies are new, and {report['cached']:,} were cached.")
    if report["skipped"]:
        say(f"{report['skipped']:,} assets have nothing that these teachers can judge.")
    if not (report["proposed"] or report["skipped"] or report["failed"]):
        say("No evidence is waiting for this label. See --all and --replace.")
