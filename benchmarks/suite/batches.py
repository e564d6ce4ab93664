"""Batches from `store.dataset().loader()`, beside a DataLoader over one file per feature.

Both sides give the same shuffled batches of generated SIAVT bundles to a loop that trains nothing.
Imports are not timed. The first epoch includes opening the store, or the list of files.
"""

import importlib
import json
import math
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil

import groundlink as gl
from benchmarks.suite.measure import Bench, Row, capped
from benchmarks.suite.stores import generated_store

PAPER_BUNDLES, BATCH, TARGET = 8162, 384, 20

_BUNDLES_PER_ASSET = 0.968  # Most scenes and clips join a photo's bundle.
_PEER = [sys.executable, "-m", "benchmarks.suite.peers.one_file_per_feature"]
_RUN_EPOCHS = 30


def _inputs(bench: Bench) -> Iterator[tuple[Path, Path]]:
    for bundles in (500,) if bench.quick else (PAPER_BUNDLES, 10 * PAPER_BUNDLES):
        store = generated_store(bench, round(bundles / _BUNDLES_PER_ASSET))
        yield store, bench.work / "batches" / store.name


def prepare(bench: Bench) -> None:
    for store, folder in _inputs(bench):
        if not (folder / "bundles.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            _write_files(store, folder)


def _write_files(store: Path, folder: Path) -> None:
    dataset, bundles = gl.open(store).dataset(setting="siavt"), []
    names: dict[bytes, str] = {}

    def file_of(vector: np.ndarray) -> str:
        if (key := vector.tobytes()) not in names:
            names[key] = f"{len(names)}.npy"
            np.save(folder / names[key], vector)
        return names[key]

    for batch in dataset.loader(BATCH):
        for row, id_ in enumerate(batch["id"]):
            files = {
                role: file_of(vectors.numpy()[row]) if batch["mask"][role].numpy()[row] else None
                for role, vectors in batch["features"].items()
            }
            labels = {task: int(batch[task][row]) for task in dataset.classes}
            bundles.append({"id": id_, "files": files, **labels})
    dims = {role: len(vector) for role, vector in dataset[0]["features"].items()}
    (folder / "bundles.json").write_text(json.dumps({"dims": dims, "bundles": bundles}))


def measure(bench: Bench) -> Iterator[Row]:
    cores = len(psutil.Process().cpu_affinity())
    counts = sorted({0, max(1, cores // 2), cores, 2 * cores})
    for store, folder in _inputs(bench):
        for path in (*folder.iterdir(), *store.rglob("*.lance")):
            if path.is_file():
                path.read_bytes()  # Into the page cache.
        ours = capped([sys.executable, "-m", __name__, store])
        peers = {n: capped([*_PEER, folder, str(n), "2", str(BATCH)]).json for n in counts}
        best = min(peers, key=lambda workers: peers[workers]["seconds"][1])
        counts = [best]  # Chosen at the paper's size, and kept for the larger.
        yield from _rows(ours.json, peers[best], best, ours.peak_bytes)


def _rows(ours: dict[str, Any], peer: dict[str, Any], workers: int, peak: int) -> Iterator[Row]:
    same = ours["bundles"] == peer["bundles"]
    same &= math.isclose(ours["checksum"], peer["checksum"], rel_tol=1e-4)
    (first, *rest), (their_first, their_later) = ours["seconds"], peer["seconds"]
    run = (their_first + (_RUN_EPOCHS - 1) * their_later) / (first + sum(rest))
    shared = {"beside": f"DataLoader, {workers} workers", "target": TARGET, "sound": same}
    size = f"{ours['bundles']:,} generated bundles"
    details = {"same values": same, "peak GB": peak / 1e9}
    yield Row(
        f"First epoch's batches, with loading, {size}",
        first,
        theirs=their_first,
        details=details | {f"ratio over {_RUN_EPOCHS} epochs, the peer's extrapolated": run},
        **shared,
    )
    yield Row(f"A later epoch's batches, {size}", median(rest), theirs=their_later, **shared)


if __name__ == "__main__":
    from benchmarks.suite.peers.one_file_per_feature import time_epochs

    for module in ("api.facade", "api.datasets", "store.database", "encoders.cache"):
        importlib.import_module(f"groundlink.{module}")

    def loader() -> Any:
        return gl.open(sys.argv[1]).dataset(setting="siavt").loader(BATCH, shuffle=True)

    print(json.dumps(time_epochs(loader, _RUN_EPOCHS)))
