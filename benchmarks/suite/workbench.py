"""`serve` on a large store: each page's requests, before and after a commit, and peak memory."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import httpx2
import psutil

import groundlink as gl
from benchmarks.suite.measure import Bench, Row, capped
from benchmarks.suite.search import indexed_store
from benchmarks.suite.stores import copy_of, event_name

_WAIT_SECONDS = 900
_SEARCHES = 20


def size(bench: Bench) -> int:
    return 3000 if bench.quick else 1_000_000


def first_ids(store: Path, condition: str, count: int = 1) -> list[str]:
    query = f"select id from assets where {condition} order by id limit {count}"
    return gl.open(store).sql(query)["id"].to_pylist()


def prepare(bench: Bench) -> None:
    indexed_store(bench, size(bench))


def measure(bench: Bench) -> Iterator[Row]:
    store = copy_of(indexed_store(bench, size(bench)), bench.work / "sql" / "served")
    costs = capped([sys.executable, "-m", __name__, store]).json
    shutil.rmtree(store)
    memory, of = costs.pop("memory"), f"{size(bench):,} assets"
    work = f"Peak memory of `serve` under browsing and search, {of}"
    yield Row(work, memory.pop("peak"), "GB", target=4, details=memory)
    for name, seconds in costs.items():
        yield Row(f"HTTP {name}, first after a commit, {of}", seconds.pop("after"), details=seconds)


def _requests(scene: str, photo: str) -> dict[str, str]:
    return {
        "grid": "assets",
        "grid of one event": f"assets?event={event_name(3)}&kind=photo",
        "grid by SQL": "assets?where=lot < 50",
        "counts": "facets",
        "one asset": f"asset?id={photo}",
        "events": "events",
        "map": "places",
        "trace": f"trace?id={photo}",
        "search": f"search?id={scene}",
        "search by words": "search?text=flood",
        "search by SQL": f"search?id={scene}&where=lot < 500",
        "triage": "triage",
        "review queue": "review?task=severity",
    }


def _gigabytes(pid: int, field: str) -> float:
    """Summed over the server and the processes that run users' SQL."""
    pids = [pid, *(child.pid for child in psutil.Process(pid).children())]
    statuses = (Path(f"/proc/{each}/status").read_text() for each in pids)
    return sum(int(status.partition(f"{field}:")[2].split()[0]) for status in statuses) * 1024 / 1e9


def _browse(store: Path) -> dict[str, dict[str, float]]:
    scene, *scenes = first_ids(store, "kind = 'satellite'", 1 + _SEARCHES)
    (photo,) = first_ids(store, "kind = 'photo' and event is null")
    command = [sys.executable, "-m", "groundlink", "serve", store, "--port=0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            client = httpx2.Client(base_url=f"{url}api", timeout=_WAIT_SECONDS, trust_env=False)

            def seconds(path: str, body: object = None) -> float:
                started = time.perf_counter()
                client.request("POST" if body else "GET", path, json=body).raise_for_status()
                return time.perf_counter() - started

            requests = _requests(scene, photo)
            costs = {name: {"first": seconds(path)} for name, path in requests.items()}
            deciding = seconds("triage", {"accept": [[photo, event_name(0)]]})
            for name, path in requests.items():
                costs[name] |= {"after": seconds(path), "again": seconds(path)}
            costs["triage"]["the decision"] = deciding
            costs["search"]["other scenes"] = median(seconds(f"search?id={id}") for id in scenes)
            memory = {"peak": _gigabytes(server.pid, "VmHWM")}
            memory["mapped files at the end"] = _gigabytes(server.pid, "RssFile")
            roll_up = {"query": "select event, licence, count(*) from provenance group by all"}
            costs["roll-up"] = {run: seconds("sql", roll_up) for run in ("after", "again")}
            memory["peak once `provenance` is cached too"] = _gigabytes(server.pid, "VmHWM")
            return costs | {"memory": memory}
        finally:
            server.kill()


if __name__ == "__main__":
    print(json.dumps(_browse(Path(sys.argv[1]))))
