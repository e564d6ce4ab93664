"""LanceDB on a generated store's photo vectors. It imports nothing of groundlink.

lancedb_search.py build HOME     # From HOME/photos.lance, a table for each type of index.
lancedb_search.py tune HOME      # The fastest setting that reaches each case's recall.
lancedb_search.py measure HOME   # Times those settings.
"""

import json
import math
import shutil
import sys
import time
from pathlib import Path

import lancedb
import numpy as np
from lancedb.index import BTree, HnswSq, IvfPq, IvfRq, IvfSq

COLUMNS = ["id", "kind", "event", "path", "_distance"]
_TRAINING = {"distance_type": "l2", "max_iterations": 20, "sample_rate": 64}
_PROBES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024)
_BEAMS = (15, 20, 30, 40, 60, 80, 120, 160, 240, 320, 640)
_REFINING = {"sq": (None, 2), "rq": (None, 2, 5, 10), "pq": (5, 10, 20), "hnsw": (None, 2)}
_GLANCE = 8  # Queries that show a setting to be too slow, or far from the recall.


def build(home: Path, kinds: list[str]) -> None:
    database = lancedb.connect(home)
    lists = math.isqrt(database.open_table("photos").count_rows())
    configs = {
        "sq": IvfSq(num_partitions=lists, **_TRAINING),
        "rq": IvfRq(num_partitions=lists, **_TRAINING),
        "pq": IvfPq(num_partitions=lists, num_sub_vectors=128, num_bits=4, **_TRAINING),
        "hnsw": HnswSq(ef_construction=100, **_TRAINING),
    }
    for kind in kinds:
        if not (done := home / f"{kind}.json").exists():
            shutil.rmtree(home / f"{kind}.lance", ignore_errors=True)
            shutil.copytree(home / "photos.lance", home / f"{kind}.lance", copy_function=_link)
            started, table = time.process_time(), database.open_table(kind)
            table.create_index("vector", config=configs[kind])
            table.create_index("lot", config=BTree())
            done.write_text(json.dumps({"cpu_seconds": time.process_time() - started}))


def _link(source: str, target: str) -> None:
    if source.endswith(".lance"):
        Path(target).hardlink_to(source)
    else:
        shutil.copy2(source, target)


def run(table, setting: dict, case: dict, vectors: np.ndarray, count: int | None = None) -> dict:
    seconds, found = [], []
    started_cpu = time.process_time()
    for vector, where, truth in list(zip(vectors, case["where"], case["truth"], strict=True))[
        :count
    ]:
        started = time.perf_counter()
        query = table.search(vector).select(COLUMNS).limit(10)
        if where:
            query = query.where(where, prefilter=True)
        if setting["kind"] == "exact":
            query = query.bypass_vector_index()
        elif setting["kind"] == "hnsw":
            query = query.ef(setting["effort"] * (setting["refine"] or 1))
        else:
            query = query.nprobes(setting["effort"])
        if setting["refine"]:
            query = query.refine_factor(setting["refine"])
        hits = query.to_arrow()
        seconds.append(time.perf_counter() - started)
        found.append(len(set(hits["id"].to_pylist()) & set(truth)) / len(truth))
    return {
        "ms": 1e3 * float(np.median(seconds)),
        "cpu_ms": 1e3 * (time.process_time() - started_cpu) / len(seconds),
        "recall": float(np.mean(found)),
    }


def _open(home: Path, kind: str):
    """With the whole of its indexes in memory."""
    session = lancedb.Session(index_cache_size_bytes=4 << 30)
    table = lancedb.connect(home, session=session).open_table("sq" if kind == "exact" else kind)
    for index in table.list_indices():
        table.to_lance().prewarm_index(index.name)
    return table


def tune(home: Path, cases: dict, vectors: dict) -> None:
    """On the very queries that are measured, which only favours LanceDB."""
    reached = {name: [] for name in cases}
    for kind in [kind for kind in _REFINING if (home / f"{kind}.json").exists()]:
        table = _open(home, kind)
        for name, case in cases.items():
            for refine in _REFINING[kind]:
                for effort in _BEAMS if kind == "hnsw" else _PROBES:
                    setting = {"kind": kind, "effort": effort, "refine": refine}
                    glance = run(table, setting, case, vectors[name], _GLANCE)
                    fastest = min((r["cpu_ms"] for r in reached[name]), default=math.inf)
                    if glance["cpu_ms"] > 1.5 * fastest:
                        break
                    if glance["recall"] < case["recall"] - 0.04:
                        continue
                    if (full := run(table, setting, case, vectors[name]))["recall"] >= case[
                        "recall"
                    ]:
                        reached[name].append(setting | full)
                        break
    table, exact = _open(home, "exact"), {"kind": "exact", "effort": None, "refine": None}
    for name, case in cases.items():
        reached[name].append(exact | run(table, exact, case, vectors[name], _GLANCE))
    ranked = {name: sorted(found, key=lambda r: r["cpu_ms"]) for name, found in reached.items()}
    (home / "tuned.json").write_text(json.dumps(ranked, indent=1))


def measure(home: Path, cases: dict, vectors: dict) -> None:
    """The three settings that tuning found cheapest; the fastest by the clock counts."""
    tuned, results = json.loads((home / "tuned.json").read_text()), {}
    for kind in {setting["kind"] for found in tuned.values() for setting in found[:3]}:
        table = _open(home, kind)
        for name, case in cases.items():
            for setting in tuned[name][:3]:
                if setting["kind"] == kind and setting["cpu_ms"] < 2 * tuned[name][0]["cpu_ms"]:
                    run(table, setting, case, vectors[name])  # Fills its caches.
                    timed = setting | run(table, setting, case, vectors[name])
                    results[name] = min(results.get(name, timed), timed, key=lambda r: r["ms"])
    print(json.dumps(results))


if __name__ == "__main__":
    job, home = sys.argv[1], Path(sys.argv[2])
    if job == "build":
        build(home, sys.argv[3:])
    else:
        cases = json.loads((home / "cases.json").read_text())
        {"tune": tune, "measure": measure}[job](home, cases, dict(np.load(home / "queries.npz")))
