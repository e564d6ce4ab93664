"""The three sizes at which every feature is timed, and generated inputs of those sizes."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import groundlink as gl
from benchmarks.suite.quick import ENCODERS
from groundlink.core.records import SPLITS, Interval
from groundlink.media.audio import read_audio
from tests.collection import write_manifest
from tests.damage_collection import draw_pair, write_damage_collection
from tests.samples import picture, write_audio, write_geotiff, write_photo, write_video

Size = dict[str, int]

USUAL: Size = {
    "assets": 500,  # Of which 84% are photos, 14% scene pairs and 2% clips.
    "pixels": 512**2,
    "tiles": 60,
    "seconds of video": 120,
    "seconds of speech": 20,
}
SCALES = {"small": 0.1, "usual": 1, "tenfold": 10}

HEAD = {"epochs": 1, "width": 32}
NETWORK = {"model": "unet", "batch": 4, "crop": 32, "steps": 40, "learning_rate": 3e-3}

_HAZARDS = ("flood", "wildfire", "earthquake")
_EVENTS = 6
_SAID = "The river has flooded the old bridge, and many houses in the east ward are damaged."
_RATE = 16000


@dataclass(frozen=True)
class Case:
    """One size's inputs, and a folder in which one interface works on them."""

    inputs: Path
    work: Path

    def reset(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        shutil.copytree(self.inputs / "stores", self.work)


def sized(scale: float) -> Size:
    return {unit: round(count * scale) for unit, count in USUAL.items()}


def write_inputs(folder: Path, size: Size) -> None:
    _write_evidence(folder, size["assets"])
    (folder / "head.json").write_text(json.dumps(HEAD))
    (folder / "network.json").write_text(json.dumps(NETWORK))

    before, after, _, _ = draw_pair(seed=77, side=round(size["pixels"] ** 0.5))
    for name, pixels in {"pre": before, "post": after, "moved": after[3:, 5:]}.items():
        write_geotiff(folder / f"{name}.tif", pixels=pixels)
    each = size["tiles"] // 6
    tiles = write_damage_collection(folder / "tiles", train=each, test=each)
    gl.open(folder / "stores/tiles").ingest(tiles)

    def view(second: float) -> np.ndarray:
        return picture(int(second // 7))

    video = write_video(folder / "long.mp4", size["seconds of video"], fps=2, draw=view)
    recordings = {"video": video}
    if shutil.which("espeak-ng"):
        subprocess.run(["espeak-ng", "-s", "140", "-w", folder / "said.wav", _SAID], check=True)
        said = read_audio(folder / "said.wav", Interval(0, 10))
        samples = np.resize(np.pad(said, (0, _RATE)), size["seconds of speech"] * _RATE)
        recordings["speech"] = write_audio(folder / "speech.wav", samples=samples)
    for name, path in recordings.items():
        store = gl.open(folder / "stores" / name)
        store.ingest(path)
        store.encode(encoders=ENCODERS)


def _write_evidence(folder: Path, count: int) -> None:
    """From `a0` on, each 50 begin with seven scenes and a clip, and end with seven unfiled."""
    random, rows = np.random.default_rng(count), []

    def draw(name: str, event: int) -> str:
        own = random.integers(256, size=(8, 12, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        write_photo(folder / name, pixels=own // 4 * 3 + picture(event) // 4)
        return name

    for n in range(count):
        event, name = n % _EVENTS, f"evidence/{n // 1000}/{n}"
        row = {"id": f"a{n}", "source": f"source-{n % 5}", "licence": "CC0-1.0"}
        if n % 50 < 7:
            row |= {"kind": "satellite", "path": draw(f"{name}.jpg", event)}
            row["pre_path"] = draw(f"{name}-pre.jpg", event)
        elif n % 50 == 7:
            write_video(folder / f"{name}.mp4", seconds=6, seed=n, fps=2)
            row["path"] = f"{name}.mp4"
        else:
            words = " ".join(f"word{w}" for w in random.integers(5000, size=12))
            row |= {"kind": "photo", "path": draw(f"{name}.jpg", event), "text": words}
            row["severity"] = random.choice(["0", "1", "2", "", ""])
        if n % 50 < 43:
            row |= {"event": f"event-{event}", "split": SPLITS[max(0, (n + n // 50) % 5 - 2)]}
        rows.append(row)
    write_manifest(folder / "assets.csv", rows)
    events = [{"event": f"event-{e}", "hazard": _HAZARDS[e % 3]} for e in range(_EVENTS)]
    write_manifest(folder / "events.csv", events)
    photos = [row for row in rows if row.get("kind") == "photo"]
    vectors = list(random.normal(size=(len(photos), 512)).astype(np.float32))
    table = pa.table({"id": [row["id"] for row in photos], "vector": vectors})
    pq.write_table(table, folder / "vectors.parquet")
    bundles = [{"id": f"own-{row['id']}", "photo": row["id"]} for row in photos[::10]]
    write_manifest(folder / "bundles.csv", bundles)
