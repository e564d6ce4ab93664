"""DuckDB with its own defaults on Parquet files. Run as `duckdb_parquet.py SETUP.sql JOB`.

JOB is JSON: the `queries` by name, and how many `repeats` follow each one's first run.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import duckdb
import pyarrow as pa


def timings(run: Callable[[str], pa.Table], queries: dict[str, str], repeats: int) -> Any:
    """Both sides are timed by this. The first query of all includes connecting."""
    found = {}
    for name, query in queries.items():
        seconds = []
        for _ in range(1 + repeats):
            started = time.perf_counter()
            rows = run(query)
            seconds.append(time.perf_counter() - started)
        answer = sorted(map(str, rows.to_pylist()))
        found[name] = {"first": seconds[0], "warm": median(seconds[1:] or seconds), "rows": answer}
    return found


if __name__ == "__main__":
    connections: list[duckdb.DuckDBPyConnection] = []

    def run(query: str) -> pa.Table:
        if not connections:
            connections.append(duckdb.connect().execute(Path(sys.argv[1]).read_text()))
        return connections[0].sql(query).to_arrow_table()

    print(json.dumps(timings(run, **json.loads(sys.argv[2]))))
