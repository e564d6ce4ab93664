"""Generated pre/post pairs in xBD's layout, easy enough to learn in seconds. None is real."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import Image

SIDE = 64
DEGREES_PER_PIXEL = 5e-6
GRADES = ("no-damage", "minor-damage", "major-damage", "destroyed")
# Each event's ground colour, longitude and latitude.
EVENTS = {
    "river-flood": ((70, 120, 60), 20.0, 45.0),
    "hill-fire": ((90, 100, 50), -120.0, 38.0),
    "town-earthquake": ((110, 115, 85), 140.0, 36.0),
}
_ROOF = (225, 225, 225)
_ROOFS_AFTER = (_ROOF, (230, 200, 60), (60, 90, 220), (150, 25, 25))
_PLOT = 32

Building = tuple[int, int, int, int, int]  # Left, top, right, bottom, class id.


def draw_pair(
    event: str = "river-flood", seed: int = 0, side: int = SIDE
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Building]]:
    """Before, after, the mask, and the buildings."""
    random = np.random.default_rng([seed, *event.encode()])
    before, after = np.full((2, side, side, 3), EVENTS[event][0], float)
    mask, buildings = np.zeros((side, side), np.uint8), []
    plots = [(x, y) for y in range(0, side - 31, _PLOT) for x in range(0, side - 31, _PLOT)]
    for (x, y), order in zip(plots, random.permutation(len(plots)).tolist(), strict=True):
        left, top = (random.integers(2, 9, 2) + np.array([x, y])).tolist()
        right, bottom = (random.integers(14, 23, 2) + np.array([left, top])).tolist()
        grade, roof = order % len(GRADES), np.s_[top:bottom, left:right]
        before[roof], after[roof], mask[roof] = _ROOF, _ROOFS_AFTER[grade], grade + 1
        buildings.append((left, top, right, bottom, grade + 1))
    before, after = (
        np.clip(image + random.normal(0, 5, image.shape), 0, 255).astype(np.uint8)
        for image in (before, after)
    )
    return before, after, mask, buildings


def _labels(event: str, number: int, buildings: list[Building], graded: bool) -> str:
    _, lon, lat = EVENTS[event]
    corner, step = (lon + 0.03 * number, lat), (DEGREES_PER_PIXEL, -DEGREES_PER_PIXEL)
    features: dict[str, list[dict[str, Any]]] = {"xy": [], "lng_lat": []}
    for uid, (*bounds, class_id) in enumerate(buildings):
        outline = shapely.box(*bounds)
        about = {"uid": str(uid)} | ({"subtype": GRADES[class_id - 1]} if graded else {})
        placed = shapely.transform(outline, lambda xy: xy * step + corner)
        features["xy"].append({"properties": about, "wkt": outline.wkt})
        features["lng_lat"].append({"properties": about, "wkt": placed.wkt})
    return json.dumps({"features": features, "metadata": {"width": SIDE, "height": SIDE}})


def write_town(folder: Path, event: str = "river-flood") -> None:
    """An unlabelled pair of GeoTIFFs with 64 buildings, a little south of the event's tiles."""
    import rasterio

    _, lon, lat = EVENTS[event]
    grid = rasterio.Affine(DEGREES_PER_PIXEL, 0, lon, 0, -DEGREES_PER_PIXEL, lat - 0.01)
    before, after, _, _ = draw_pair(event, seed=99, side=8 * _PLOT)
    folder.mkdir(parents=True, exist_ok=True)
    for name, pixels in (("before.tif", before), ("after.tif", after)):
        with rasterio.open(
            folder / name, "w", "GTiff", *pixels.shape, "EPSG:4326", grid, "uint8"
        ) as scene:
            scene.write(np.moveaxis(pixels, 2, 0))


def write_damage_collection(folder: str | Path, train: int = 4, test: int = 1) -> Path:
    """`train` and `test` tiles of each event, with one building of each grade. Returns `folder`."""
    folder = Path(folder)
    for event in EVENTS:
        for number, split in enumerate(["train"] * train + ["test"] * test):
            before, after, _, buildings = draw_pair(event, number)
            images, labels = folder / split / "images", folder / split / "labels"
            for home in (images, labels):
                home.mkdir(parents=True, exist_ok=True)
            for moment, pixels in (("pre", before), ("post", after)):
                name = f"{event}_{number:08}_{moment}_disaster"
                Image.fromarray(pixels).save(images / f"{name}.png")
                text = _labels(event, number, buildings, graded=moment == "post")
                (labels / f"{name}.json").write_text(text)
    return folder
