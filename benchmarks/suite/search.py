"""Searching: `nearest` beside LanceDB, and the default `search`, at three sizes."""

import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import groundlink
from benchmarks.suite.measure import Bench, Row, capped, cli, peer_python
from benchmarks.suite.search_inputs import QUERIES, read_cases, write_cases, write_photos
from benchmarks.suite.stores import copy_of, fresh_vectors, generated_store
from groundlink.api.facade import FeatureStore

_PEER = Path(__file__).parent / "peers/lancedb_search.py"
_INDEX_TYPES = ("rq", "sq", "sq-fine", "hnsw")
_MOST_GB = 4
_WARMING = 2000
_FILES = 12
_THINGS = ("bridge", "school", "market", "road", "harbour", "hospital")
_FATES = ("collapsed", "flooded", "burnt")


def _sizes(bench: Bench) -> tuple[int, ...]:
    return (3000,) if bench.quick else (1000, 10_000, 1_000_000)


def _home(bench: Bench, assets: int) -> Path:
    return bench.work / "search" / str(assets)


def indexed_store(bench: Bench, assets: int) -> Path:
    """A generated store with a link run and its index. Copy it before writing to it."""
    home = _home(bench, assets)
    if not (home / "index.json").exists():
        store = copy_of(generated_store(bench, assets), home / "store")
        cli("train", store, "--task", "link")
        before, index = os.times(), cli("index", store)
        costs = {
            "cpu_seconds": sum(os.times()[2:4]) - sum(before[2:4]),
            "peak_bytes": index.peak_bytes,
            "bytes": sum(file.stat().st_size for file in (store / "cache/indexes").rglob("*")),
        }
        (home / "index.json").write_text(json.dumps(costs))
    return home / "store"


def _peer(bench: Bench, job: str, *more: str) -> Any:
    python = peer_python(bench, "lancedb", f"lancedb=={version('lancedb')}")
    return capped([python, _PEER, job, _home(bench, _sizes(bench)[-1]) / "lancedb", *more])


def prepare(bench: Bench) -> None:
    for assets in _sizes(bench):
        indexed_store(bench, assets)
        if not (home := _home(bench, assets) / "lancedb").joinpath("cases.json").exists():
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir()
            write_photos(generated_store(bench, assets), home)
            write_cases(home)
    for kind in _INDEX_TYPES[:1] if bench.quick else _INDEX_TYPES:
        _peer(bench, "prepare", kind)


def measure(bench: Bench) -> Iterator[Row]:
    for assets in _sizes(bench):
        home, of = _home(bench, assets), f"{assets:,} generated assets"
        is_largest = assets == _sizes(bench)[-1]
        nearest, search = (
            capped([sys.executable, "-m", __name__, job, home]) for job in ("nearest", "search")
        )
        peer = _peer(bench, "measure") if is_largest else None
        cases = read_cases(home / "lancedb")[0]
        for name, ours in nearest.json.items():
            work, theirs = f"`nearest`, top 10 of {of}: {name}", peer and peer.json.get(name)
            if not theirs:
                yield Row(work, ours.pop("ms"), "ms", details=ours)
                continue
            sound, target = ours["recall"] >= cases[name]["recall"], 10 if name == "all" else 3
            ms, their_ms = ours.pop("ms"), theirs.pop("ms")
            details = ours | {f"its {key}": value for key, value in theirs.items() if value}
            yield Row(work, ms, "ms", "LanceDB", their_ms, target, sound, details)
        for name, ours in search.json.items():
            yield Row(f"`search`, {of}: {name}", ours.pop("ms"), "ms", details=ours)
        if peer:
            index = json.loads((home / "index.json").read_text())
            gigabytes = {"LanceDB's GB": peer.peak_bytes / 1e9}
            for work, peak, details in (
                ("`nearest`", nearest.peak_bytes, gigabytes),
                ("`search`, encoders included", search.peak_bytes, {}),
                ("`index`, when it was prepared", index.pop("peak_bytes"), index),
            ):
                yield Row(
                    f"Memory of {work}, {of}", peak / 1e9, "GB", target=_MOST_GB, details=details
                )


def _timed(ask: Callable[[Any], Any], queries: Sequence[Any]) -> tuple[dict[str, float], list[Any]]:
    seconds, answers, started_cpu = [], [], time.process_time()
    for query in queries:
        started = time.perf_counter()
        answers.append(ask(query))
        seconds.append(time.perf_counter() - started)
    return {
        "ms": 1e3 * float(np.median(seconds)),
        "mean_ms": 1e3 * float(np.mean(seconds)),
        "cpu_ms": 1e3 * (time.process_time() - started_cpu) / len(seconds),
    }, answers


def _time_nearest(store: FeatureStore, home: Path) -> dict[str, Any]:
    """No vector is asked twice, and a new filter is one that this process has never been given."""
    (cases, vectors), results = read_cases(home / "lancedb"), {}
    for vector in fresh_vectors("photo", _WARMING, seed=1):
        store.nearest(vector)
    for where in ("lot < 0", "lot < 999"):
        store.nearest(vector, where=where)
    for name, case in cases.items():
        queries = list(zip(vectors[name], case["where"], strict=True))
        times, found = _timed(lambda query: store.nearest(query[0], where=query[1]), queries)
        recall = [
            np.isin(truth, hits["id"].to_pylist()).mean()
            for hits, truth in zip(found, case["truth"], strict=True)
            if truth
        ]
        results[name] = times | {"recall": float(np.mean(recall))}
    results["scenes' vectors"] = _timed(store.nearest, fresh_vectors("post", QUERIES, seed=2))[0]
    batch = _timed(store.nearest, [fresh_vectors("photo", 1000, seed=3)])[0]
    return results | {"a batch of 1,000": batch}


def _time_search(store: FeatureStore, _: Path) -> dict[str, Any]:
    def ids(where: str) -> list[str]:
        chosen = store.sql(f"select id from assets where {where} order by id limit {QUERIES}")
        return chosen["id"].to_pylist()

    filed, unassigned = (ids(f"kind = 'satellite' and event is {is_} null") for is_ in ("not", ""))
    cases: dict[str, list[dict[str, Any]]] = {
        "a scene's id": [{"id": id_} for id_ in filed],
        "an unassigned scene's id": [{"id": id_} for id_ in unassigned],
        "a scene's id, 5% kept": [{"id": id_, "where": "lot < 50"} for id_ in filed],
        "a scene's id, bundles": [{"id": id_, "route": "a3"} for id_ in filed],
        "a photo's id": [{"id": id_} for id_ in ids("kind = 'photo'")],
        "words, encoding included": [{"text": f"a {f} {t}"} for f in _FATES for t in _THINGS],
    }
    with tempfile.TemporaryDirectory() as folder:
        random, paths = np.random.default_rng(0), []
        for number in range(2 * _FILES):
            paths.append(Path(folder) / f"{number}.jpg")
            blots = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
            blots.resize((512, 512)).save(paths[-1])
        cases["a photo's file, encoding included"] = [{"photo": path} for path in paths[:_FILES]]
        cases["a scene's file, encoding included"] = [{"post": path} for path in paths[_FILES:]]
        results = {}
        for name, (first, *later) in cases.items():
            first_ms = _timed(lambda query: store.search(**query), [first])[0]["ms"]
            times = _timed(lambda query: store.search(**query), later or [first])[0]
            results[name] = times | {"first_ms": first_ms}
    return results


if __name__ == "__main__":
    job, folder = {"nearest": _time_nearest, "search": _time_search}[sys.argv[1]], Path(sys.argv[2])
    print(json.dumps(job(groundlink.open(folder / "store"), folder)))
