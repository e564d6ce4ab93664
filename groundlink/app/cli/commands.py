"""Every command, gathered under one name."""

from typer import Typer

from groundlink.app.cli import (
    auditing,
    building,
    change,
    damage,
    damage_maps,
    encoders,
    events,
    exporting,
    history,
    labels,
    learning,
    matching,
    recordings,
    searching,
    serving,
    teaching,
)

app = Typer(
    help="Find the ground evidence that belongs with a satellite scene.", no_args_is_help=True
)
for commands in (building, recordings, searching, learning, exporting, auditing, history, serving):
    app.add_typer(commands.app)
app.add_typer(matching.app)
app.add_typer(change.app)
damage.app.add_typer(change.damage_app)
damage.app.add_typer(damage_maps.app)
app.add_typer(damage.app, name="damage")
app.add_typer(encoders.app, name="encoders")
app.add_typer(events.app, name="events")
labels.app.add_typer(teaching.app)
app.add_typer(labels.app, name="label")
