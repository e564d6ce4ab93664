"""Printing a result, as JSON or for a person."""

import json
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import typer

_MOST_REASONS_SHOWN = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def inert(text: str) -> str:
    """Users' text may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def say(text: str) -> None:
    print(inert(text))


def finish(result: Any, as_json: bool, describe: Callable[[Any], None]) -> None:
    """Print a result, which `describe` gets in JSON's types. Exit 1 if it lists failed inputs."""
    from groundlink.api.files import plain

    document = plain(result)
    failed = document.get("failed") or []
    if as_json:
        print(json.dumps(document))
    else:
        describe(document)
        show_reasons("Failed", failed)
    if failed:
        raise typer.Exit(1)


def show_reasons(title: str, inputs: Sequence[Mapping[str, str]], everything: bool = False) -> None:
    shown = inputs if everything else inputs[:_MOST_REASONS_SHOWN]
    for entry in shown:
        print(inert(f"{title}: {entry['source']}: {entry['reason']}"), file=sys.stderr)
    if more := len(inputs) - len(shown):
        print(f"... and {more:,} more. --json lists them all.", file=sys.stderr)


def say_rest(entries: Sequence[Any], shown: int, lister: str = "--json") -> None:
    if len(entries) > shown:
        say(f"... and {len(entries) - shown:,} more. {lister} lists them all.")


def some_of(names: Sequence[str], shown: int) -> str:
    rest = f", and {len(names) - shown:,} more that --json lists" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def _cell(value: Any, digits: int | None) -> str:
    if isinstance(value, float) and digits:
        return f"{value:.{digits}f}"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_cell(item, digits)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(_cell(item, digits) for item in value)
    return "" if value is None else inert(" ".join(str(value).split()))


def show_rows(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = (), digits: int | None = 3
) -> None:
    """A table. Of the `columns` named, those that are empty throughout are left out."""
    if not rows:
        print("(no rows)")
        return
    from rich import box
    from rich.console import Console
    from rich.table import Table

    names = [c for c in columns if any(row[c] is not None for row in rows)] or list(rows[0])
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in names:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        table.add_column(inert(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_cell(row[name], digits) for name in names))
    width = None if sys.stdout.isatty() else 10_000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))
