"""Accuracy and time of the change methods.

    python benchmarks/change.py CHANGE [--xbd FOLDER] [--parts PART...]

CHANGE holds a folder for each pair, with pre.png, post.png and truth.png. The parts:

  methods    every method on each pair, beside its published F1
  variants   the default on each pair swapped, flipped, cropped and rescaled
  constants  the default with each of its constants lowered and raised
  protocol   BRIGHT's protocol on the xBD folder

Times are CPU seconds from files to map, without imports.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import groundlink
from groundlink.app.cli.output import show_rows
from groundlink.imagery.change import detection, two_way
from groundlink.imagery.change.images import Images
from groundlink.imagery.change.methods import DEFAULT_METHOD, METHODS
from groundlink.imagery.change.scores import change_scores
from groundlink.imagery.scenes.pairs import PairWindow
from groundlink.imagery.scores import confusion_of

NAMES = ("pre", "post", "truth")
# IRG-McS: Zheng et al. 2026, Table 3. SR-GCAE: the map in its authors' repository, scored by us.
PUBLISHED = {
    ("irg-mcs", "shuguang"): 67.1,
    ("irg-mcs", "sardinia"): 75.4,
    ("sr-gcae", "shuguang"): 80.4,
}
ALTERNATIVES = {
    "fine": (0.5, 1.0),
    "coarse": (2.0, 3.5),
    "centres": (32, 72),
    "rounds": (4, 10),
    "smoothing_steps": (20, 45),
    "edge_contrast": (4.0, 9.0),
    "core_quantile": (0.6, 0.8),
    "highest_core": (1.4, 2.0),
    "growth": (0.7, 0.9),
}


def read(folder: Path) -> list[np.ndarray]:
    return [np.array(Image.open(folder / f"{name}.png").convert("RGB")) for name in NAMES]


def run(images: list[np.ndarray], method: str = DEFAULT_METHOD) -> tuple[float, float]:
    """F1 and CPU seconds."""
    with tempfile.TemporaryDirectory() as folder:
        pre, post, truth = paths = [Path(folder, f"{name}.png") for name in NAMES]
        for path, image in zip(paths, images, strict=True):
            Image.fromarray(image).save(path, compress_level=1)
        started = time.process_time()
        result = groundlink.change(pre, post, Path(folder, "map.png"), method, truth=truth)
        return 100 * result.scores.f1, time.process_time() - started


def methods(pairs: list[Path]) -> Iterator[dict]:
    for method in METHODS:
        run([image[:64, :64] for image in read(pairs[0])[:2]] + [np.eye(64, dtype=bool)], method)
        for pair in pairs:
            f1, seconds = run(read(pair), method)
            published = PUBLISHED.get((method, pair.name))
            yield {"method": method, "pair": pair.name, "f1": f1, "published": published} | {
                "seconds": seconds
            }


def variants(pairs: list[Path]) -> Iterator[dict]:
    for pair in pairs:
        pre, post, truth = images = read(pair)
        height, width = truth.shape[:2]
        versions = {
            "swapped": [post, pre, truth],
            "flipped": [image[:, ::-1] for image in images],
            "transposed": [image.swapaxes(0, 1) for image in images],
            "cropped": [image[: height * 3 // 4, : width * 3 // 4] for image in images],
            "half size": [resized(image, 0.5) for image in images],
            "triple size": [resized(image, 3) for image in images],
        }
        yield {"pair": pair.name} | {
            name: run([first, second, mask[..., 0] > 127])[0]
            for name, (first, second, mask) in versions.items()
        }


def resized(image: np.ndarray, scale: float) -> np.ndarray:
    how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=how)


def constants(pairs: list[Path]) -> Iterator[dict]:
    def f1(pair: Path, chosen: two_way.Constants) -> float:
        pre, post, truth = read(pair)
        size = truth.shape[1::-1]
        window = PairWindow(pre, post, np.ones(size[::-1], bool))
        planes = detection.reduce(window, detection.working_size(size, DEFAULT_METHOD))
        changed = two_way.detect(Images(*planes), chosen).changed
        predicted = cv2.resize(changed.astype(np.float32), size) > 0.5
        return 100 * change_scores(confusion_of(truth[..., 0] // 255, predicted, 2)).f1

    for name, values in ALTERNATIVES.items():
        for value in values:
            chosen = replace(two_way.Constants(), **{name: value})
            yield {"constant": name, "value": value} | {p.name: f1(p, chosen) for p in pairs}


def protocol(xbd: Path) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        store = groundlink.open(Path(folder, "store"))
        store.ingest(xbd, link=True)
        return [
            {"method": row["method"], "rule": row["rule"], "seconds": row["seconds"]}
            | {key: row[key] and 100 * row[key] for key in ("f1", "f1_validation", "f1_untuned")}
            for row in store.damage_evaluate_change().rows
        ]


def main() -> None:
    parts = {"methods": methods, "variants": variants, "constants": constants}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("change", type=Path)
    parser.add_argument("--xbd", type=Path)
    parser.add_argument("--parts", nargs="+", choices=[*parts, "protocol"])
    arguments = parser.parse_args()
    chosen = arguments.parts or [*parts, *["protocol"] * bool(arguments.xbd)]
    if "protocol" in chosen and not arguments.xbd:
        parser.error("protocol needs --xbd")
    pairs = sorted(path.parent for path in arguments.change.glob("*/truth.png"))
    for part in chosen:
        print(f"\n{part}")
        rows = protocol(arguments.xbd) if part == "protocol" else parts[part](pairs)
        show_rows(list(rows), digits=1)


if __name__ == "__main__":
    main()
