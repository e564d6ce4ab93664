"""Prints python.md from signatures and docstrings. `make docs` runs it."""

import dataclasses
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from typer.main import get_command

import groundlink as gl
from groundlink.app.cli import app

_OPENING = """\
# Python reference

`make docs` writes this page from the code. It lists all that is promised: other modules, and names
that start with `_`, may change in any release.

```python
import groundlink as gl

store = gl.open("store")
report = store.build("evidence/assets.csv")
```

Arguments have the names of their [command's options](cli.md). One that can be repeated is plural,
and `encoders` maps a modality to a name. A result's fields are the keys that `--json` prints, and a
table is an Arrow table. `snapshot` is [a number, a tag or a time](store.md). Inputs that fail are
listed in a result's `failed`, and a call that can do nothing raises a `GroundlinkError`."""


def _commands(command: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if not hasattr(command, "commands"):
        yield name.strip(), inspect.getsource(command.callback)
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(subcommand, f"{name} {child}")


_SOURCES = dict(_commands(get_command(app)))


def _arguments(function: Callable[..., Any]) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in given if p.name != "self"]
    return str(inspect.Signature(bare))


def _result(function: Callable[..., Any]) -> str:
    """Results are often imported only for type checkers, so they are found by their names."""
    given = inspect.signature(function).return_annotation
    name = given if isinstance(given, str) else inspect.formatannotation(given)
    name = re.sub(r"(\w+\.)+", "", name)
    records = (_record(word, function) for word in re.findall(r"\b[A-Z]\w+", name))
    fields = [f.name for r in records if dataclasses.is_dataclass(r) for f in dataclasses.fields(r)]
    listed = f", with `{'`, `'.join(fields)}`" if fields else ""
    return "" if name == "None" else f"Returns `{name}`{listed}."


def _record(name: str, function: Callable[..., Any]) -> Any:
    module = sys.modules[function.__module__]
    imported = re.search(rf"from (groundlink\S+) import .*\b{name}\b", inspect.getsource(module))
    return getattr(importlib.import_module(imported[1]) if imported else module, name, None)


def _entry(owner: str, name: str, function: Callable[..., Any]) -> str:
    callers = [words for words, source in _SOURCES.items() if f".{name}(" in source]
    commands = "" if function is gl.open else ", ".join(f"`{words}`" for words in callers)
    facts = " ".join(filter(None, [_result(function), commands and f"Command: {commands}."]))
    prose = "\n".join(filter(None, [inspect.getdoc(function), facts]))
    return f"### `{owner}.{name}{_arguments(function)}`\n\n{prose}"


def _class_entry(name: str, kind: type) -> str:
    arguments = _arguments(kind) if dataclasses.is_dataclass(kind) else ""
    return f"- `gl.{name}{arguments}`: {str(kind.__doc__).splitlines()[0]}"


def page() -> str:
    public = {name: getattr(gl, name) for name in gl.__all__}
    methods = inspect.getmembers(gl.FeatureStore, inspect.isfunction)
    sections = [
        _OPENING,
        "## Functions",
        *(_entry("gl", name, f) for name, f in public.items() if inspect.isfunction(f)),
        "## A store's methods",
        *(_entry("store", name, f) for name, f in methods if not name.startswith("_")),
        "## Classes",
        "\n".join(_class_entry(name, c) for name, c in public.items() if inspect.isclass(c)),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(page(), end="")
