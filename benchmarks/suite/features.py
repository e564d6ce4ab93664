"""Every feature through Python, the command and HTTP, at three sizes, with its peak memory.

The inputs are generated, and models are not the point: the encoders are quick functions, heads
train for one narrow epoch, the damage network is a U-Net of 40 steps, and speech goes to
whisper-tiny. Each call is timed once. A command starts cold. Python and HTTP calls share one
process for each size, so the first to need a library pays for its import, and a peak includes what
earlier calls left, but no worker process. A server works on the store that the Python calls left.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import httpx2

import groundlink as gl
from benchmarks.suite.feature_inputs import SCALES, USUAL, Case, sized, write_inputs
from benchmarks.suite.feature_table import FEATURES, Feature
from benchmarks.suite.measure import ROOT, Bench, Row, capped
from benchmarks.suite.quick import ENCODERS

Cost = tuple[float, float]  # Seconds, and megabytes at the peak.
Costs = dict[str, Cost | str]  # By feature. One that failed has the reason.

_COMMAND = [sys.executable, "-m", "benchmarks.suite.quick"]
# A cost in step with its input rises ten times as much from usual to tenfold as from small to
# usual, whatever its fixed part. A first rise smaller than the noise counts as the noise.
_TOO_STEEP = 20
_NOISE = {"time": 0.15, "memory": 20}


def _scales(bench: Bench) -> dict[str, float]:
    return {"small": SCALES["small"]} if bench.quick else SCALES


def _case(bench: Bench, scale: str, interface: str) -> Case:
    home = bench.work / "features"
    return Case(home / "-".join(map(str, sized(SCALES[scale]).values())), home / interface)


def prepare(bench: Bench) -> None:
    for name, scale in _scales(bench).items():
        inputs = _case(bench, name, "python").inputs
        if not (inputs / "written").exists():
            shutil.rmtree(inputs, ignore_errors=True)
            write_inputs(inputs, sized(scale))
            (inputs / "written").touch()


def measure(bench: Bench) -> Iterator[Row]:
    costs: dict[str, dict[str, Costs]] = {"Python": {}, "CLI": {}, "HTTP": {}}
    for scale in _scales(bench):
        python, command = (_case(bench, scale, name) for name in ("python", "command"))
        worker = [sys.executable, "-m", __name__, python.inputs, python.work]
        costs["Python"][scale] = capped(worker).json
        costs["HTTP"][scale] = through_http(python)
        costs["CLI"][scale] = through_command(command)
        for case in (python, command):
            shutil.rmtree(case.work)
    failures = []
    for feature, (interface, by_scale) in product(FEATURES, costs.items()):
        own = {scale: c[feature.name] for scale, c in by_scale.items() if feature.name in c}
        if reasons := [cost for cost in own.values() if isinstance(cost, str)]:
            failures.append(f"{feature.name} ({interface}): {reasons[0]}")
        elif own:
            yield _row(feature, interface, own)
    if failures:
        raise RuntimeError("\n".join(failures))


def _row(feature: Feature, interface: str, costs: dict[str, Cost]) -> Row:
    details = {scale: f"{seconds:.3g} s, {peak:.0f} MB" for scale, (seconds, peak) in costs.items()}
    shown = "usual" if "usual" in costs else "small"
    if len(costs) == len(SCALES):
        steep = [
            kind
            for (kind, noise), small, usual, tenfold in zip(
                _NOISE.items(), *costs.values(), strict=True
            )
            if tenfold - usual > _TOO_STEEP * max(usual - small, noise)
        ]
        details |= {"OUTGROWS ITS INPUT in": " and ".join(steep)} if steep else {}
    size = f"{USUAL[feature.unit] * SCALES[shown]:,.0f} {feature.unit}"
    return Row(f"{feature.name} ({interface}), {size}", costs[shown][0], details=details)


def _possible(case: Case) -> list[Feature]:
    """Speech can be generated only where espeak-ng is installed."""
    return [f for f in FEATURES if f.store != "speech" or (case.inputs / "speech.wav").exists()]


def _cost(call: Callable[[], object], pid: int) -> Cost | str:
    process = Path(f"/proc/{pid}")
    (process / "clear_refs").write_text("5")  # Resets the peak: see proc_pid_clear_refs(5).
    started = time.perf_counter()
    try:
        call()
    except Exception as error:
        return repr(error)
    seconds = time.perf_counter() - started
    kibibytes = (process / "status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(kibibytes) * 1024 / 1e6


def through_python(case: Case) -> Costs:
    case.reset()
    stores = {f.store: gl.open(case.work / f.store) for f in FEATURES if f.store}
    return {
        f.name: _cost(partial(f.python, stores.get(f.store), case.inputs, case.work), os.getpid())
        for f in _possible(case)
    }


def through_command(case: Case) -> Costs:
    case.reset()
    costs: Costs = {}
    for feature in _possible(case):
        verb = feature.name.partition(",")[0].split()
        store = [case.work / feature.store] if feature.store else []
        options = [part.format(i=case.inputs, o=case.work) for part in shlex.split(feature.options)]
        try:
            done = capped([*_COMMAND, *verb, *store, *options, "--json"])
            costs[feature.name] = done.seconds, done.peak_bytes / 1e6
        except RuntimeError as error:
            costs[feature.name] = str(error)
    return costs


def through_http(case: Case) -> Costs:
    def ask(request: str) -> None:
        path, _, body = request.partition(" ")
        sent = client.post(path, json=json.loads(body)) if body else client.get(path)
        sent.raise_for_status()

    store = gl.open(case.work / "evidence")
    store.train("link", encoders=ENCODERS)  # The purge has erased the first run's weights.
    store.index()
    command = [*_COMMAND, "serve", case.work / "evidence", "--port=0", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT
    ) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            with httpx2.Client(base_url=f"{url.rstrip('/')}/api", trust_env=False) as client:
                client.timeout = 300
                ask("health")
                return {f.name: _cost(partial(ask, f.http), server.pid) for f in FEATURES if f.http}
        finally:
            server.kill()


if __name__ == "__main__":
    print(json.dumps(through_python(Case(*map(Path, sys.argv[1:])))))
