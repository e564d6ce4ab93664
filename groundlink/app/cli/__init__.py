"""The `groundlink` command."""

import atexit
import gc
import importlib
import json
import logging
import signal
import sys
from types import FrameType
from typing import NoReturn

from typer import Typer

from groundlink.core.errors import GroundlinkError, UsageError
from groundlink.core.progress import log

# Scripts call these again and again, so they start without the other commands' modules.
_MODULE_OF_QUICK = {"sql": "exporting", "search": "searching"}
# Imports make several hundred thousand objects and no garbage. At Python's usual 700, looking
# for cycles among them takes a tenth of a quick command's time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def __getattr__(name: str) -> Typer:
    if name == "app":
        return _app_in("commands")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _app_in(module: str) -> Typer:
    app: Typer = importlib.import_module(f"{__name__}.{module}").app
    app.pretty_exceptions_enable = False
    return app


def main() -> None:
    """Exit 0: done. 1: finished, but some inputs failed. 2: nothing done."""
    quick = _MODULE_OF_QUICK.get(sys.argv[1]) if sys.argv[1:] and "--help" not in sys.argv else None
    if quick:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # Python would go through them all again as it ends.
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    interrupts: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        interrupts.append(number)
        signal.default_int_handler(number, frame)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        # Typer would keep only the last, and so act on more than was meant.
        if sum(word.partition("=")[0] == "--where" for word in sys.argv) > 1:
            raise UsageError("--where is given twice. Give it once, with `and` between conditions.")
        _app_in(quick or "commands")(prog_name="groundlink")
    except BaseException as error:
        # Typer, DuckDB and Lance each turn Ctrl-C into an exception of their own.
        if interrupts and getattr(error, "code", None) != 0:
            _fail("Interrupted. What was saved is whole: run the command again to resume.")
        if isinstance(error, GroundlinkError | OSError):
            _fail(str(error))
        raise


def _fail(reason: str) -> NoReturn:
    from groundlink.app.cli.output import inert

    print(f"Error: {inert(reason)}", file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"error": reason}))
    sys.exit(2)
