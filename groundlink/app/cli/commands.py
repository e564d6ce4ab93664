"""Every command, gathered under one name."""

from typing import Annotated

from typer import Exit, Option, Typer

import groundlink
from groundlink.app.cli import (
    auditing,
    building,
    change,
    damage,
    damage_maps,
    events,
    exporting,
    history,
    labels,
    learning,
    matching,
    models,
    recordings,
    searching,
    serving,
    starting,
    teaching,
)
from groundlink.app.cli.completion import CompletingGroup

app = Typer(
    cls=CompletingGroup,
    help="Find the ground evidence that belongs with a satellite scene.",
    epilog="New here? `groundlink demo FOLDER` writes a collection to try it on.",
    no_args_is_help=True,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"groundlink {groundlink.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


for commands in (building, recordings, searching, learning, exporting, auditing, history, serving):
    app.add_typer(commands.app)
app.add_typer(matching.app)
app.add_typer(change.app)
app.add_typer(starting.app)
damage.app.add_typer(change.damage_app)
damage.app.add_typer(damage_maps.app)
app.add_typer(damage.app, name="damage")
app.add_typer(models.app, name="models")
app.add_typer(events.app, name="events")
labels.app.add_typer(teaching.app)
app.add_typer(labels.app, name="label")
