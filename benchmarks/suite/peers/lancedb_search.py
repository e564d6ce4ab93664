"""LanceDB on a generated store's photo vectors. It imports nothing of groundlink.

lancedb_search.py prepare HOME KIND   # From HOME/photos.lance: an index, and its best settings.
lancedb_search.py measure HOME        # Times the best of those.
"""

import json
import math
import shutil
import sys
import time
from bisect import bisect_left
from functools import cache
from pathlib import Path

import lancedb
import numpy as np
from lancedb.index import BTree, HnswSq, IvfRq, IvfSq

HOME = Path(sys.argv[2])
CASES = json.loads((HOME / "cases.json").read_text())
QUERIES = dict(np.load(HOME / "queries.npz"))

_COLUMNS = ["id", "kind", "event", "path", "_distance"]
_TRAINING = {"distance_type": "l2", "max_iterations": 20, "sample_rate": 64}
_LADDERS = {
    "nprobes": (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048),
    "search_effort": (0.1, 0.25, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0),
    "ef": (20, 30, 40, 60, 80, 120, 160, 240, 320, 640, 1280),
}
_REFINED = {"refine_factor": 2}
_FAST = {"refine_factor": 5, "approx_mode": "fast"}
_BY_LISTS = [("search_effort", _REFINED), ("nprobes", _REFINED), ("search_effort", {})]
# For each type of index: the setting to raise until the recall is reached, and those beside it.
_TRIED = {
    "sq": _BY_LISTS,
    "sq-fine": _BY_LISTS,
    "rq": [*_BY_LISTS, ("search_effort", _FAST)],
    "hnsw": [("ef", _REFINED), ("ef", {}), ("ef", _REFINED | {"approx_mode": "fast"})],
}
_GLANCE = 12  # Queries enough to show that a setting is far too slow, or far from the recall.


def build(kind: str) -> None:
    database = lancedb.connect(HOME)
    lists = math.isqrt(database.open_table("photos").count_rows())
    config = {
        "sq": IvfSq(num_partitions=lists, **_TRAINING),
        "sq-fine": IvfSq(num_partitions=2 * lists, **_TRAINING),
        "rq": IvfRq(num_partitions=lists, **_TRAINING),
        "hnsw": HnswSq(ef_construction=100, **_TRAINING),
    }[kind]
    shutil.rmtree(HOME / f"{kind}.lance", ignore_errors=True)
    shutil.copytree(HOME / "photos.lance", HOME / f"{kind}.lance", copy_function=_link)
    started, table = time.process_time(), database.open_table(kind)
    table.create_index("vector", config=config)
    table.create_index("lot", config=BTree())
    (HOME / f"{kind}.json").write_text(json.dumps({"cpu_seconds": time.process_time() - started}))


def _link(source: str, target: str) -> None:
    if source.endswith(".lance"):
        Path(target).hardlink_to(source)
    else:
        shutil.copy2(source, target)


@cache
def _table(kind: str):
    """With the whole of its indexes in memory."""
    session = lancedb.Session(index_cache_size_bytes=4 << 30)
    table = lancedb.connect(HOME, session=session).open_table(kind)
    for index in table.list_indices():
        table.prewarm_index(index.name)
    return table


def run(kind: str, setting: dict, name: str, count: int | None = None) -> dict:
    table, case, seconds, recalls = _table(kind), CASES[name], [], []
    asked = list(zip(QUERIES[name], case["where"], case["truth"], strict=True))[:count]
    started_cpu = time.process_time()
    for vector, where, truth in asked:
        started = time.perf_counter()
        query = table.search(vector).select(_COLUMNS).limit(10)
        if where:
            query = query.where(where, prefilter=True)
        for method, value in setting.items():
            query = getattr(query, method)(*([] if value is None else [value]))
        hits = query.to_arrow()
        seconds.append(time.perf_counter() - started)
        if truth:
            recalls.append(np.isin(truth, hits["id"].to_pylist()).mean())
    return {
        "ms": 1e3 * float(np.median(seconds)),
        "mean_ms": 1e3 * float(np.mean(seconds)),
        "cpu_ms": 1e3 * (time.process_time() - started_cpu) / len(seconds),
        "recall": float(np.mean(recalls)),
        "index": kind,
        "setting": setting,
    }


def _least(kind: str, knob: str, others: dict, name: str, fastest: float) -> dict | None:
    """The lowest step that reaches the recall, unless it is slower than `fastest`."""
    ladder, wanted = _LADDERS[knob], CASES[name]["recall"]

    @cache
    def glance(step: float) -> dict:
        return run(kind, others | {knob: step}, name, _GLANCE)

    def is_enough(step: float) -> bool:
        return glance(step)["recall"] >= wanted - 0.02 or glance(step)["cpu_ms"] > 1.3 * fastest

    for step in ladder[bisect_left(ladder, True, key=is_enough) :]:
        if glance(step)["cpu_ms"] > 1.3 * fastest:
            break
        if (tried := run(kind, others | {knob: step}, name))["recall"] >= wanted:
            return tried
    return None


def _tuned(name: str) -> list[dict]:
    found = [s for file in HOME.glob("tuned-*.json") for s in json.loads(file.read_text())[name]]
    return sorted(found, key=lambda tried: tried["cpu_ms"])


def tune(kind: str) -> None:
    """On the very queries that are measured, which only favours LanceDB."""
    reached = {}
    for name in CASES:
        earlier = _tuned(name)
        own = [] if earlier else [run(kind, {"bypass_vector_index": None}, name, 2)]
        for knob, others in _TRIED[kind]:
            fastest = min(tried["cpu_ms"] for tried in (*earlier, *own))
            own += filter(None, [_least(kind, knob, others, name, fastest)])
        reached[name] = own
        print(name, own, file=sys.stderr)
    (HOME / f"tuned-{kind}.json").write_text(json.dumps(reached, indent=1))


def measure() -> None:
    """Of the settings that tuning found cheapest, the fastest by the clock counts."""
    results = {}
    for name in CASES:
        cheapest, timed = _tuned(name)[:3], []
        for tried in [tried for tried in cheapest if tried["cpu_ms"] < 1.5 * cheapest[0]["cpu_ms"]]:
            run(tried["index"], tried["setting"], name, _GLANCE)
            timed.append(run(tried["index"], tried["setting"], name))
        results[name] = min(timed, key=lambda tried: tried["ms"])
    print(json.dumps(results))


if __name__ == "__main__":
    if sys.argv[1] == "measure":
        measure()
    elif not (HOME / f"tuned-{sys.argv[3]}.json").exists():
        if not (HOME / f"{sys.argv[3]}.json").exists():
            build(sys.argv[3])
        tune(sys.argv[3])
