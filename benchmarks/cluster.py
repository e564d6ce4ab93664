"""What Ray costs the driver, which is the one process that a larger cluster does not speed up.

    python -m tests.isolation python -m benchmarks.cluster [--photos N]

The inputs are GENERATED and the models do next to nothing, so only the driver's work is counted:
its CPU time, in all of its threads. The cluster is on this machine, so no network is timed.
"""

import argparse
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import groundlink as gl
from groundlink.encoders.workers.pool import hire, on_cluster

DIM, CALLS, SCENE_SIDE = 512, 1000, 6144


@dataclass(frozen=True)
class Idle:
    def threads(self, seat):
        return 1

    def start(self, seat):
        return lambda batch: batch


@contextmanager
def cost(label, count, unit):
    started, used = time.perf_counter(), time.process_time()
    yield
    used, taken = time.process_time() - used, time.perf_counter() - started
    print(
        f"{label}: {1e3 * used / count:.3f} ms of CPU for each {unit}, or {count / used:,.0f} "
        f"a second on one core ({1e3 * taken / count:.3f} ms by the clock)"
    )


def time_calls():
    workers = hire(Idle(), "cpu", 1)
    workers.run(None, attempts=1)
    with cost("An empty batch", CALLS, "call"):
        for _ in range(CALLS):
            workers.run(None, attempts=1)


def time_encode(folder, count):
    (photos := folder / "photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (count, 4, 4, 3), np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(photos / f"{number}.png")
    store = gl.open(folder / "store")
    store.ingest(photos)

    def noise(images):
        return np.random.default_rng().random((len(images), DIM))

    gl.register_encoder(gl.function_encoder("noise", dim=DIM, images=noise))
    with cost("encode, from finding the work to its commit", count, "photo"):
        store.encode("photo", encoders={"photo": "noise"}, device="cpu")


def time_mapping(folder):
    from groundlink.imagery.scenes.mapping import map_scene
    from tests.imagery.scene_helpers import COLOURS, model_of, town, write_scene

    pixels = COLOURS[np.tile(town(256, 512), (SCENE_SIDE // 256, SCENE_SIDE // 512))]
    pair = [
        write_scene(folder / name, pixels, tiled=True, compress="deflate")
        for name in ("pre.tif", "post.tif")
    ]
    (model := model_of()).graph()  # Loads the exporter.
    with cost("damage predict, from reading to the map", SCENE_SIDE**2 / 1e6, "megapixel"):
        map_scene([model], *pair, folder / "map.tif", device="cpu")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--photos", type=int, default=20_000)
    count = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as folder, on_cluster("auto"):
        time_calls()
        time_encode(Path(folder), count)
        time_mapping(Path(folder))


if __name__ == "__main__":
    main()
