"""Time every feature, with the peers beside it in the same run. `make bench` runs this."""

import argparse
import importlib
import json
import platform
import sys
import time
import traceback
from dataclasses import asdict
from pathlib import Path

import psutil

from benchmarks.suite.measure import Bench, Row

# Each is a module of this package, with `prepare(bench)` for its inputs and peers, which are kept
# and not timed, and `measure(bench)`, which yields rows.
PARTS = ("encoding", "search", "growth", "batches", "sql", "cold", "features")


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {key.strip(): value for key, _, value in (line.partition(": ") for line in lines)}
    vectors = [f for f in facts.get("flags", "").split() if f in ("avx2", "avx512f") or "vnni" in f]
    return (
        f"{facts.get('model name', platform.machine())}, {len(psutil.Process().cpu_affinity())} "
        f"cores ({', '.join(vectors)}), {psutil.virtual_memory().total / 1e9:.0f} GB"
    )


def line(row: Row) -> str:
    details = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in row.details.items()}
    cells = [
        row.work,
        f"{row.ours:.3g} {row.unit}",
        "" if row.theirs is None else f"{row.beside}: {row.theirs:.3g} {row.unit}",
        "" if row.ratio is None else f"{row.ratio:.2f}",
        "" if row.target is None else f"{row.target:.3g}, {'met' if row.met else 'missed'}",
        "; ".join(f"{name} {value}" for name, value in details.items()),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--work", type=Path, default=Path("bench"), help="where inputs are kept")
    parser.add_argument("--data", type=Path, help="real samples: see docs/speed.md")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check the suite")
    parser.add_argument("--prepare", action="store_true", help="make the inputs, and time nothing")
    given = parser.parse_args()
    bench = Bench(given.work.resolve(), given.data and given.data.resolve(), given.quick)
    bench.work.mkdir(parents=True, exist_ok=True)

    print(f"{hardware()}\n\n| Work | groundlink | Beside | Ratio | Target | Details |")
    print("|---|--:|---|--:|---|---|", flush=True)
    results, failed = [], []
    for name in given.parts:
        started = time.perf_counter()
        try:
            part = importlib.import_module(f"benchmarks.suite.{name}")
            part.prepare(bench)
            for row in () if given.prepare else part.measure(bench):
                print(line(row), flush=True)
                results.append({"part": name, **asdict(row), "ratio": row.ratio, "met": row.met})
        except Exception:
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    if results:
        report = {"hardware": hardware(), "rows": results, "failed": failed}
        (bench.work / "results.json").write_text(json.dumps(report, indent=1, default=float))
    if failed:
        print(f"These parts did not finish: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
