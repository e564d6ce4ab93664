"""Provenance roll-ups beside DuckDB on Parquet, and the workbench on a large store.

The peer gets two forms of the data: the `provenance` view's finished rows in one file, and the
tables that the view is worked out from. Its finished rows come from its own joins.
"""

import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet as pq

import groundlink as gl
from benchmarks.suite import workbench
from benchmarks.suite.measure import Bench, Finished, Row, capped
from benchmarks.suite.peers import duckdb_parquet
from benchmarks.suite.stores import copy_of, generated_store
from groundlink.store.connection import words
from groundlink.store.kept_views import DIRECTORY
from groundlink.store.schema import TABLES, VIEWS
from groundlink.store.snapshot import literal
from groundlink.store.store import Store

ROLL_UPS = {
    "licences": "select event, source, licence, count(*) from provenance group by all",
    "labels": "select label_route, severity, split, count(*) from provenance group by all",
    "encoders": "select modality, encoder, revision, count(*) from provenance group by all",
    "bundles": "select licence, count(distinct bundle) from provenance group by all",
    "training": """select source, type_route, min(captured_at), max(uses) from provenance
                   where split = 'train' group by all""",
}
POINTS = {
    "bundle": "from provenance where bundle = 'asset-0008191'",
    "asset": "from provenance where asset = 'asset-0004099'",
}
_FIRST = next(iter(ROLL_UPS))
_REPEATS = 9


def _sizes(bench: Bench) -> list[int]:
    # A few assets in each hundred are only members, so a million make 968,000 bundles.
    return [11_000] if bench.quick else [100_000, 1_000_000]


def prepare(bench: Bench) -> None:
    for size in _sizes(bench):
        home = bench.work / "sql" / str(size)
        if not (home / "finished.sql").exists():
            home.mkdir(parents=True, exist_ok=True)
            _write_parquet(generated_store(bench, size), home)
    workbench.prepare(bench)


def _write_parquet(store: Path, home: Path) -> None:
    snapshot, defined, statements = Store(store).snapshot(), set(), []

    def define(name: str) -> None:
        if name in defined:
            return
        defined.add(name)
        if name in VIEWS:
            for word in words(VIEWS[name]):
                define(word)
            statements.append(f"create view {name} as {VIEWS[name].replace('{extra_columns}', '')}")
        elif name.startswith("_") and (table := TABLES.get(name[1:])):
            path, columns = home / f"{table.name}.parquet", list(table.columns.keys() - {"vector"})
            pq.write_table(snapshot.read(table.name, columns), path)
            unread = ", null as vector" if "vector" in table.columns else ""
            statements.append(f"create view {name} as select *{unread} from '{path}'")

    define("provenance")
    joins = "set TimeZone = 'UTC';\n" + ";\n".join(statements)
    (home / "joins.sql").write_text(joins)
    finished = literal(str(home / "provenance.parquet"))
    with duckdb.connect(
        config={"memory_limit": "4GB", "temp_directory": str(home / "spill")}
    ) as db:
        db.execute(f"{joins}; copy provenance to {finished}")
    view = f"set TimeZone = 'UTC'; create view provenance as from {finished}"
    (home / "finished.sql").write_text(view)


def measure(bench: Bench) -> Iterator[Row]:
    for size in _sizes(bench):
        home = bench.work / "sql" / str(size)
        store = copy_of(generated_store(bench, size), home / "store")
        yield from _roll_ups(store, home, size == _sizes(bench)[-1])
        shutil.rmtree(store)
    yield from workbench.measure(bench)


def _roll_ups(store: Path, home: Path, aimed_at: bool) -> Iterator[Row]:
    def ours(queries: dict[str, str], repeats: int) -> Finished:
        job = json.dumps({"queries": queries, "repeats": repeats})
        return capped([sys.executable, "-m", __name__, store, job])

    def theirs(form: str, queries: dict[str, str], repeats: int) -> Finished:
        job = json.dumps({"queries": queries, "repeats": repeats})
        return capped([sys.executable, duckdb_parquet.__file__, home / f"{form}.sql", job])

    one, every = {_FIRST: ROLL_UPS[_FIRST]}, ROLL_UPS | POINTS
    building, joining = ours(one, 0), theirs("joins", one, 1)
    kept, finished = ours(every, _REPEATS).json, theirs("finished", every, _REPEATS).json
    sound = all(kept[name]["rows"] == finished[name]["rows"] for name in every)
    ratios = {name: finished[name]["warm"] / kept[name]["warm"] for name in ROLL_UPS}
    worst = min(ratios, key=ratios.__getitem__)
    over = f"{Store(store).snapshot().count('bundles'):,} bundles"
    same_rows, same_joins = "DuckDB, the finished rows in Parquet", "DuckDB, the same joins"

    def beside_finished(work: str, name: str, run: str, **more: Any) -> Row:
        costs = kept[name][run], "s", same_rows, finished[name][run]
        return Row(f"{work}, {over}", *costs, sound=sound, **more)

    target = 1 / 1.5 if aimed_at else None
    yield beside_finished(
        f"Provenance roll-up, cached, worst of {len(ratios)}",
        worst,
        "warm",
        target=target,
        details=ratios,
    )
    yield beside_finished("Provenance roll-up, cached, a process's first", _FIRST, "first")
    yield Row(
        f"Provenance roll-up, cached, {over}",
        kept[_FIRST]["warm"],
        beside=same_joins,
        theirs=joining.json[_FIRST]["warm"],
        sound=joining.json[_FIRST]["rows"] == kept[_FIRST]["rows"],
    )
    yield Row(
        f"Provenance roll-up, first after a change, which fills the cache, {over}",
        building.json[_FIRST]["first"],
        beside=same_joins,
        theirs=joining.json[_FIRST]["first"],
        details={
            "peak GB": building.peak_bytes / 1e9,
            "theirs": joining.peak_bytes / 1e9,
            "cache MB": sum(file.stat().st_size for file in (store / DIRECTORY).iterdir()) / 1e6,
        },
    )
    for name in POINTS:
        yield beside_finished(f"Provenance of one {name}, cached", name, "warm")
    opened, started = gl.open(store), time.perf_counter()
    opened.trace("asset-0008191")
    yield Row(f"Trace of one asset, {over}", time.perf_counter() - started)


if __name__ == "__main__":
    store = gl.open(sys.argv[1])
    print(json.dumps(duckdb_parquet.timings(store.sql, **json.loads(sys.argv[2]))))
