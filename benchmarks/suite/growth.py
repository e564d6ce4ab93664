"""Adding 1,000 photos to a large store, and to a small one, until they are searchable.

The photos are generated JPEG files, listed in a manifest with texts and events but no splits, so
each is compared with all that the store holds. The time runs from opening the store, through
`build`, to a search that finds one of them. It is taken in a process that has made a small addition
before, so that imports and loading the models, which would flatter the ratio, are left out.
"""

import argparse
import csv
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from shutil import rmtree
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import groundlink as gl
from benchmarks.suite.measure import Bench, Row, capped
from benchmarks.suite.search import indexed_store
from benchmarks.suite.stores import EVENTS, copy_of, event_name, fresh_vectors, generated_store
from groundlink.curate.kin import Kin
from groundlink.curate.near_duplicates import SIDE
from groundlink.curate.packs import FULL_PACK, Packs
from groundlink.curate.relations import COLUMNS, HAS_SPLIT, pictures_of
from groundlink.encoders.chunks import Encoded
from groundlink.encoders.items import Item
from groundlink.encoders.spec import EncoderSpec
from groundlink.store.store import Store

_FINGERPRINTS = "cache/fingerprints"
_WARM_UP = 20
_ROUNDS = {"drawn": 3, "encoded": 1}
_NAMES = {"drawn": "vectors drawn, so no model runs", "encoded": "default encoders"}
_draws = count(1)


def _sizes(bench: Bench) -> tuple[int, int, int]:
    """Of an addition, and of the two stores."""
    return (50, 3000, 6000) if bench.quick else (1000, 10_000, 1_000_000)


def prepare(bench: Bench) -> None:
    added, *sizes = _sizes(bench)
    _manifests(bench, added)
    for size in sizes:
        _standing_store(bench, size)


def measure(bench: Bench) -> Iterator[Row]:
    added, *sizes = _sizes(bench)
    for case, rounds in _ROUNDS.items():
        runs = [_run(bench, size, case, _manifests(bench, added)[: 1 + rounds]) for size in sizes]
        (small, _), (large, peak) = runs
        beside = f"to {sizes[0]:,}"
        yield Row(
            f"Add {added:,} photos to {sizes[1]:,} assets, until searchable: {_NAMES[case]}",
            large["seconds"],
            beside=beside,
            theirs=small["seconds"],
            target=0.5,
            sound=small["found"] and large["found"],
            details={"CPU s": f"{large['cpu']:.2f} and {small['cpu']:.2f}", "peak GB": peak / 1e9},
        )
        if case == "drawn":
            work = f"`build` again on {sizes[1]:,} assets, with nothing new"
            yield Row(work, large["again"], beside=f"on {sizes[0]:,}", theirs=small["again"])


def _run(bench: Bench, size: int, case: str, manifests: Sequence[Path]) -> tuple[Any, int]:
    store = copy_of(_standing_store(bench, size), bench.work / "growth" / "growing")
    try:
        finished = capped([sys.executable, "-m", __name__, case, store, *manifests])
        return finished.json, finished.peak_bytes
    finally:
        rmtree(store)


def _manifests(bench: Bench, added: int) -> list[Path]:
    sizes = [_WARM_UP, *[added] * max(_ROUNDS.values())]
    return [_manifest(bench, f"arrival-{added}-{turn}", size) for turn, size in enumerate(sizes)]


def _manifest(bench: Bench, name: str, size: int) -> Path:
    folder = bench.work / "growth" / name
    if not (manifest := folder / "assets.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rng, rows = np.random.default_rng(list(name.encode())), []
        for number in range(size):
            coarse, fine = (
                Image.fromarray(rng.integers(0, 255, (side, side, 3), np.uint8)).resize((320, 240))
                for side in (6, 24)
            )
            Image.blend(coarse, fine, 0.3).save(folder / f"{number}.jpg", quality=85)
            event = event_name(int(rng.integers(EVENTS))) if rng.random() < 0.8 else ""
            text = f"House {number} of street {rng.integers(10**9)} has lost its roof"
            rows.append((f"{name}-{number}", f"{number}.jpg", event, text * (number % 5 < 3), name))
        with manifest.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "path", "event", "text", "source"), *rows])
    return manifest


def _standing_store(bench: Bench, size: int) -> Path:
    """A generated store as `build` would leave it: fingerprinted, trained and indexed."""
    path = bench.work / "growth" / f"store-{size}"
    if not path.exists():
        draft = copy_of(indexed_store(bench, size), path.with_suffix(".draft"))
        copy_of(_fingerprints(bench, size), draft / _FINGERPRINTS)
        with _without_models():
            gl.open(draft).build(_manifest(bench, "arrival-first", _WARM_UP))
        draft.rename(path)
    return path


def _fingerprints(bench: Bench, size: int) -> Path:
    """Of blurred noise, as a generated store has no pictures. Real ones have more look-alikes."""
    path = bench.work / "growth" / f"fingerprints-{size}"
    if not path.exists():
        draft = copy_of(generated_store(bench, size), path.with_suffix(".draft"))
        _draw_fingerprints(Store(draft))
        (draft / _FINGERPRINTS).rename(path)
        rmtree(draft)
    return path


def _draw_fingerprints(store: Store) -> None:
    snapshot, rng = store.snapshot(), np.random.default_rng(0)
    assets, packs = snapshot.read("assets", COLUMNS, where=HAS_SPLIT), Packs(store.folder)
    blur = gaussian_filter(np.eye(SIDE, dtype=np.float32), (2, 0))
    for start in range(0, len(assets), FULL_PACK):
        pictures = pictures_of(assets.slice(start, FULL_PACK).to_pylist())
        noise = blur @ rng.standard_normal((len(pictures), 1, SIDE, SIDE), np.float32) @ blur.T
        prints = np.clip(128 + 200 * noise, 0, 255).astype(np.uint8)
        packs.add([(p.key, p.content, frames) for p, frames in zip(pictures, prints, strict=True)])
    Kin(snapshot).update(snapshot)


def _without_models() -> Any:
    def draw(spec: EncoderSpec, items: Sequence[Item], **_: str) -> Iterator[Encoded]:
        if items:
            role = "text" if items[0].modality == "text" else "photo"
            vectors = fresh_vectors(role, len(items), next(_draws))
            yield Encoded(list(range(len(items))), vectors, {})

    return patch("groundlink.encoders.cache.encode_items", draw)


def _add(path: Path, manifest: Path) -> dict[str, Any]:
    name = manifest.parent.name
    started, used = time.perf_counter(), time.process_time()
    store = gl.open(path)
    report = store.build(manifest)
    found = store.search(id=f"{name}-0", route="a1", where=f"source = '{name}'")
    seconds, cpu = time.perf_counter() - started, time.process_time() - used
    hits = [hit.asset for hit in found.results[0].hits]
    whole = not report.failed and report.ingest.added == report.bundle.added > 0
    started = time.perf_counter()
    gl.open(path).build(manifest)
    return {
        "seconds": seconds,
        "cpu": cpu,
        "again": time.perf_counter() - started,
        "found": whole and len(hits) == 10 and all(hit.startswith(name) for hit in hits),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=_ROUNDS)
    parser.add_argument("store", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+", help="the first is not timed")
    given = parser.parse_args()
    with _without_models() if given.case == "drawn" else nullcontext():
        rounds = [_add(given.store, manifest) for manifest in given.manifests][1:]
    medians = {k: statistics.median(r[k] for r in rounds) for k in ("seconds", "cpu", "again")}
    print(json.dumps(medians | {"found": all(r["found"] for r in rounds)}))


if __name__ == "__main__":
    main()
