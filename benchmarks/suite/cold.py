"""Quick commands from the shell, beside importing the libraries that they stand on.

Each command is a new process, with the files in the page cache. The two sides take turns.
"""

import compileall
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.suite import workbench
from benchmarks.suite.measure import ROOT, Bench, Row, capped
from benchmarks.suite.search import indexed_store

_IMPORTS = "import lance, duckdb, faiss"
_GROUNDLINK = Path(sys.executable).with_name("groundlink")


def _sizes(bench: Bench) -> list[int]:
    return [workbench.size(bench)] if bench.quick else [1000, workbench.size(bench)]


def prepare(bench: Bench) -> None:
    compileall.compile_dir(ROOT / "groundlink", quiet=1)  # As pip has done for the libraries.
    for size in _sizes(bench):
        indexed_store(bench, size)


def measure(bench: Bench) -> Iterator[Row]:
    commands: dict[str, list[str | Path]] = {
        _IMPORTS: [sys.executable, "-c", _IMPORTS],
        "`--help`": [_GROUNDLINK, "--help"],
    }
    for size in _sizes(bench):
        store = indexed_store(bench, size)
        (scene,) = workbench.first_ids(store, "kind = 'satellite'")
        query = "select event, kind, count(*) from assets group by all"
        commands[f"`sql`, {size:,} assets"] = [_GROUNDLINK, "sql", store, query]
        commands[f"`search --id`, {size:,} assets"] = [_GROUNDLINK, "search", store, "--id", scene]
    firsts = {name: capped(command) for name, command in commands.items()}
    rounds = [
        {name: capped(command).seconds for name, command in commands.items()}
        for _ in range(1 if bench.quick else 7)
    ]
    seconds = {name: median(turn[name] for turn in rounds) for name in commands}
    floor = seconds.pop(_IMPORTS)
    for name, ours in seconds.items():
        details = {"first run": firsts[name].seconds, "peak GB": firsts[name].peak_bytes / 1e9}
        yield Row(f"Cold {name}", ours, "s", f"`{_IMPORTS}`", floor, 0.5, details=details)
