"""The commands that train, score and move damage models."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.learning import Config, Split
from groundlink.app.cli.output import finish, say, show_rows
from groundlink.core.errors import UsageError

app = Typer(help="Map building damage from pre/post pairs.", no_args_is_help=True)

Model = Annotated[str | None, Option(help="A network of `damage networks`. By default, quick.")]
Size = Annotated[str | None, Option(help="small, the default, or paper.")]
Minutes = Annotated[float | None, Option(help="How long to train. By default, 20.")]
Steps = Annotated[int | None, Option(help="How many steps to train for.")]
Recipe = Annotated[str | None, Option(help="quick, bright or wd-cd.")]
Inputs = Annotated[str | None, Option(help="both, the default; pre; post; or optical-sar.")]
Taxonomy = Annotated[
    str | None, Option(help="Classes of `damage taxonomies`. By default, those of the masks.")
]
Seed = Annotated[int | None, Option(help="The seed of the weights and the crops. By default, 0.")]
Device = Annotated[str | None, Option(help="auto, the default; cpu; cuda; or cuda:N.")]
Runs = Annotated[
    list[str] | None,
    Option("--run", help="A run's id. Several are averaged. By default, the latest."),
]
Tta = Annotated[bool, Option("--tta", help="Also average over mirror images.")]
Vote = Annotated[bool, Option("--vote", help="Give all the pixels of a building one class.")]


@app.command()
def train(
    store: opt.Store,
    model: Model = None,
    size: Size = None,
    minutes: Minutes = None,
    steps: Steps = None,
    recipe: Recipe = None,
    inputs: Inputs = None,
    taxonomy: Taxonomy = None,
    protocol: Annotated[
        str | None, Option(help="standard, the default; geographic; zero-shot; or one-shot.")
    ] = None,
    hold_out: Annotated[
        str | None, Option(metavar="EVENT", help="The event to test on. Alone, it means zero-shot.")
    ] = None,
    strategy: Annotated[
        str | None, Option(help="How to learn from the held-out event's unlabelled images.")
    ] = None,
    where: opt.Where = None,
    seed: Seed = None,
    device: Device = None,
    config: Config = None,
    as_json: opt.Json = False,
) -> None:
    """Train a damage network on the labelled pairs. Run it again to resume."""
    report = groundlink.open(store).damage_train(
        model=model,
        size=size,
        minutes=minutes,
        steps=steps,
        recipe=recipe,
        inputs=inputs,
        taxonomy=taxonomy,
        protocol=protocol,
        hold_out=hold_out,
        strategy=strategy,
        where=where,
        seed=seed,
        device=device,
        config=config,
    )
    finish(report, as_json, _describe_training)


@app.command()
def evaluate(
    store: opt.Store,
    runs: Runs = None,
    split: Split = "test",
    where: opt.Where = None,
    tta: Tta = False,
    vote: Vote = False,
    absent: Annotated[
        str, Option(help="What a class with no true pixel scores: undefined, or bright for 0.")
    ] = "undefined",
    device: opt.Device = "auto",
    as_json: opt.Json = False,
) -> None:
    """Score a damage model, from 0 to 1, on the tiles that its protocol holds out."""
    result = groundlink.open(store).damage_evaluate(
        runs=runs or (), split=split, where=where, tta=tta, vote=vote, absent=absent, device=device
    )
    finish(result, as_json, _describe_evaluation)


@app.command()
def report(
    store: opt.Store,
    out: Annotated[str, Option(help="The folder for report.html and report.json.")],
    runs: Runs = None,
    split: Split = "test",
    where: opt.Where = None,
    tta: Tta = False,
    vote: Vote = False,
    device: opt.Device = "auto",
    as_json: opt.Json = False,
) -> None:
    """Write a page of scores, predictions beside the truth, Grad-CAM and a feature map."""
    result = groundlink.open(store).damage_report(
        out, runs=runs or (), split=split, where=where, tta=tta, vote=vote, device=device
    )
    finish(result, as_json, _describe_report)


@app.command()
def transfer(
    store: opt.Store,
    domains: Annotated[
        list[str] | None,
        Option(
            "--domain",
            metavar="NAME=SQL",
            help="A region, as a condition on `assets`. By default, each event is one.",
        ),
    ] = None,
    model: Model = None,
    size: Size = None,
    minutes: Minutes = None,
    steps: Steps = None,
    recipe: Recipe = None,
    taxonomy: Taxonomy = None,
    config: Config = None,
    as_json: opt.Json = False,
) -> None:
    """Train on each region in turn, each for the whole budget, and test on all."""
    parts = [domain.partition("=") for domain in domains or ()]
    if not all(name.strip() and where.strip() for name, _, where in parts):
        raise UsageError("Write each domain as NAME=SQL, such as \"asia=continent = 'Asia'\".")
    result = groundlink.open(store).damage_transfer(
        {name.strip(): where for name, _, where in parts},
        model=model,
        size=size,
        minutes=minutes,
        steps=steps,
        recipe=recipe,
        taxonomy=taxonomy,
        config=config,
    )
    finish(result, as_json, _show_study)


@app.command()
def compare(
    store: opt.Store,
    runs: Annotated[
        list[str] | None, Option("--run", help="A run's id. By default, the latest of each kind.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Set networks and data sets side by side, by their test scores."""
    finish(groundlink.open(store).damage_compare(runs=runs or ()), as_json, _show_study)


@app.command()
def export(
    store: opt.Store,
    out: Annotated[str, Option(help="The file to write, ending in .safetensors.")],
    run: opt.Run = None,
    as_json: opt.Json = False,
) -> None:
    """Write a damage model as one file, for `damage import` elsewhere."""
    result = groundlink.open(store).damage_export(out, run=run)
    finish(result, as_json, lambda done: say("Wrote run {run} to {file}.".format(**done)))


@app.command("import")
def import_(
    store: opt.Store,
    file: Annotated[str, Argument(help="From `damage export`, or a checkpoint of BRIGHT's.")],
    as_json: opt.Json = False,
) -> None:
    """Add a damage model that was trained elsewhere. It creates the store."""
    finish(groundlink.open(store).damage_import(file), as_json, _describe_import)


@app.command()
def networks(as_json: opt.Json = False) -> None:
    """List the damage networks, with their parameters in millions."""
    from groundlink.imagery.networks.registry import describe_networks

    listed = {"networks": describe_networks()}
    finish(listed, as_json, lambda document: show_rows(document["networks"], digits=2))


@app.command()
def taxonomies(as_json: opt.Json = False) -> None:
    """List the sets of classes that a network can learn, and WD-CD's categories and states."""
    from groundlink.core.damage_classes import damage_taxonomies, wd_cd_schema

    listed = {"taxonomies": list(damage_taxonomies().values()), "wd_cd": wd_cd_schema()}
    finish(listed, as_json, _describe_taxonomies)


def _describe_taxonomies(listed: dict[str, Any]) -> None:
    show_rows(listed["taxonomies"], ("name", "about", "classes"))
    categories, states = (", ".join(listed["wd_cd"][part]) for part in ("categories", "states"))
    say(f"\nThe categories that WD-CD's paper names: {categories}.\nIts states: {states}.")


def _describe_training(report: dict[str, Any]) -> None:
    from groundlink.eval.damage import HEADLINES

    say("Trained: run {run}, {model}, for {steps:,} steps, in {seconds:.0f} s.".format(**report))
    if report["validation"]:
        say("On {val:,} validation tiles:".format(**report["tiles"]))
        show_rows([report["validation"]], HEADLINES)
    else:
        say("There are too few separate tiles to validate on.")
    _show_notes(report)


def _describe_evaluation(result: dict[str, Any]) -> None:
    from groundlink.eval.damage import HEADLINES

    runs = " + ".join(result["runs"])
    say(f"{runs}, " + "on {tiles:,} {split} tiles of the {protocol} protocol:".format(**result))
    rows = [("all", result), *result["events"].items()]
    show_rows([{"event": name} | row for name, row in rows], ("event", *HEADLINES))
    if result["miou_over_events"] is not None:
        say("mIoU as a mean over events: {miou_over_events:.3f}\n".format(**result))
    show_rows([{"class": name} | row for name, row in result["classes"].items()])
    _show_notes(result)


def _describe_report(result: dict[str, Any]) -> None:
    _describe_evaluation(result["scores"])
    say("Wrote {html} and {json}.".format(**result))


def _describe_import(result: dict[str, Any]) -> None:
    card = result["card"]
    say("Imported: run {run}, a {size} {network} with {taxonomy} classes.".format(**card))
    if card["events"]:
        say(f"It was trained on {', '.join(card['events'])}.")


def _show_study(result: dict[str, Any]) -> None:
    show_rows(result["rows"])


def _show_notes(result: dict[str, Any]) -> None:
    for note in result["notes"]:
        say(f"Note: {note}")
