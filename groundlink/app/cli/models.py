"""The commands that list, fetch and add models."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, show_rows

app = Typer(help="List the pretrained models, fetch them, or add your own.", no_args_is_help=True)

_COLUMNS = ("name", "uses", "modalities", "dim", "megabytes", "licence", "weights", "presets")


@app.command("list")
def list_(as_json: opt.Json = False) -> None:
    """List the encoders and other models, and whether their weights are at hand."""
    result = {"models": groundlink.describe_models()}
    finish(result, as_json, lambda document: show_rows(document["models"], _COLUMNS))


@app.command()
def fetch(
    names: Annotated[
        list[str] | None,
        Argument(help="Models of `models list`. By default, those that commands use by default."),
    ] = None,
    every: Annotated[bool, Option("--all", help="Fetch every published model.")] = False,
    as_json: opt.Json = False,
) -> None:
    """Download models now, for use with no network."""
    finish(groundlink.fetch_models(*(names or ()), all=every), as_json, _describe_fetched)


@app.command()
def add(
    name: Annotated[str, Argument(help="spixvit or ast.")],
    path: Annotated[str, Argument(help="A checkpoint of SuiT, or a transformers folder of AST.")],
    as_json: opt.Json = False,
) -> None:
    """Copy in an encoder's weights, for every store on this machine."""
    finish(groundlink.add_model(name, path), as_json, _describe_added)


def _describe_fetched(report: dict[str, Any]) -> None:
    for title, names in (("Fetched", report["fetched"]), ("Already here", report["unchanged"])):
        if names:
            say(f"{title}: {', '.join(names)}.")
    if report["fetched"] or report["unchanged"]:
        say(f"Models are kept in {report['folder']}. Copy it to a machine that has no network.")


def _describe_added(model: Any) -> None:
    say(f"{model['name']} now has the weights of revision {model['revision']}.")
