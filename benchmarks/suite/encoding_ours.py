"""Our side of the encoding part: `python -m ... MANIFEST FOLDER PRECISION MODALITY...`.

It times `ingest` and `encode` into a new store, once a store of one row has loaded the model. Then
it leaves in FOLDER the vectors, and the list of inputs from which the peers make theirs.
"""

import csv
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import groundlink
from groundlink.api.facade import FeatureStore
from groundlink.core.records import Interval
from groundlink.media.video import frame_times
from tests.collection import write_manifest


def fill(location: Path, manifest: Path, precision: str, modalities: list[str]) -> FeatureStore:
    store = groundlink.open(location)
    failed = store.ingest(manifest).failed
    failed += store.encode(modalities, precision=precision, device="cpu").failed
    if failed:
        raise SystemExit(f"{failed[0].source}: {failed[0].reason}")
    return store


def stored(store: FeatureStore, modality: str) -> Iterator[tuple[Any, list[list[float]]]]:
    """Each input, with its vectors: a video has one for each segment."""
    assets = {row["id"]: row for row in store.sql("from assets").to_pylist()}
    segments = {row["id"]: row for row in store.sql("from segments").to_pylist()}
    by_video = defaultdict(list)
    for row in store.features(modality).to_pylist():
        asset, vector = assets[row["asset"]], row["vector"]
        if modality in ("video", "audio"):
            span = Interval(segments[row["id"]]["start_s"], segments[row["id"]]["end_s"])
            if modality == "video":
                by_video[asset["path"]].append((frame_times(span), vector))
            else:
                yield (asset["path"], span.start, span.end), [vector]
        else:
            yield asset["text" if modality == "text" else "path"], [vector]
            if row.get("pre_vector"):
                yield asset["pre_path"], [row["pre_vector"]]
    for path, pairs in by_video.items():
        times, vectors = zip(*sorted(pairs), strict=True)
        yield (path, times), list(vectors)


def main(manifest: Path, folder: Path, precision: str, modalities: list[str]) -> None:
    with manifest.open(encoding="utf-8") as file:
        first = next(csv.DictReader(file))
    first["path"] = first["path"] and str(manifest.parent / first["path"])
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        fill(scratch / "warm", write_manifest(scratch / "one.csv", [first]), precision, modalities)
        started, cpu_started = time.perf_counter(), time.process_time()
        store = fill(scratch / "store", manifest, precision, modalities)
        cost = {"seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu_started}
        # Equal bytes under two names are encoded once, so the peers get them once too.
        distinct = {
            tuple(vectors[0]): (given, vectors)
            for modality in modalities
            for given, vectors in stored(store, modality)
        }
    inputs, vectors = zip(*distinct.values(), strict=True)
    (folder / "inputs.json").write_text(json.dumps(inputs))
    np.save(folder / f"{precision}.npy", np.concatenate(vectors))
    print(json.dumps(cost))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
