"""Generated scenes, photos, posts and clips of three events. None of it is real."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from groundlink.api.demo.clips import write_clip

SIDE = 224


@dataclass(frozen=True)
class Event:
    hazard: str
    sky: tuple[int, int, int]
    ground: tuple[int, int, int]
    mark: tuple[int, int, int]  # Of the water, flames or rubble.
    words: str
    lon: float
    lat: float


EVENTS = {
    "river-flood": Event(
        "flood", (170, 190, 210), (70, 120, 60), (40, 90, 190), "water in the streets", 20.0, 45.0
    ),
    "hill-fire": Event(
        "wildfire", (90, 50, 40), (60, 45, 30), (250, 120, 20), "flames and smoke", -120.0, 38.0
    ),
    "town-quake": Event(
        "earthquake", (215, 205, 185), (175, 160, 135), (110, 105, 100), "walls fell", 140.0, 36.0
    ),
}


def _finish(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    noise = random.normal(0, 6, (SIDE, SIDE, 3))
    return np.clip(np.asarray(image) + noise, 0, 255).astype(np.uint8)


def draw_scene(event: str, seed: int, after: bool = True) -> np.ndarray:
    """A town from above, before or after the event."""
    look, random = EVENTS[event], np.random.default_rng([seed, *event.encode()])
    image = Image.new("RGB", (SIDE, SIDE), look.ground)
    draw = ImageDraw.Draw(image)
    for x, y in random.integers(0, SIDE, (4, 2)).tolist():
        draw.line([x, 0, x, SIDE], "gray", 3)
        draw.line([0, y, SIDE, y], "gray", 3)
    for x, y in random.integers(0, SIDE, (40, 2)).tolist():
        draw.rectangle([x, y, x + 10, y + 8], tuple(random.integers(120, 230, 3).tolist()))
    for x, y, r in random.integers(15, (SIDE, SIDE, 50), (8 if after else 0, 3)).tolist():
        draw.ellipse([x - r, y - r, x + r, y + r], look.mark)
    return _finish(image, random)


def draw_photo(event: str, seed: int) -> np.ndarray:
    """A street from the ground."""
    look, random = EVENTS[event], np.random.default_rng([seed, 1, *event.encode()])
    image = Image.new("RGB", (SIDE, SIDE), look.sky)
    draw = ImageDraw.Draw(image)
    horizon = int(random.integers(110, 150))
    draw.rectangle([0, horizon, SIDE, SIDE], look.ground)
    for x, height in random.integers((0, 25), (SIDE - 30, 70), (4, 2)).tolist():
        top = horizon - height
        draw.rectangle([x, top, x + 40, horizon], tuple(random.integers(120, 230, 3).tolist()))
        draw.polygon([x - 5, top, x + 20, top - 20, x + 45, top], (130, 50, 40))
    for x, y, r in random.integers((0, horizon, 10), (SIDE, SIDE, 35), (30, 3)).tolist():
        if look.hazard == "flood":
            draw.ellipse([x - 2 * r, y - r // 2, x + 2 * r, y + r // 2], look.mark)
        elif look.hazard == "wildfire":
            draw.polygon([x - r // 2, y, x, y - 3 * r, x + r // 2, y], look.mark, "yellow")
        else:
            draw.regular_polygon((x, y, r // 2), 4, x, look.mark, "black")
    return _finish(image, random)


def write_picture(path: Path, pixels: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_manifest(path: str | Path, rows: Sequence[Mapping[str, Any]]) -> Path:
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return Path(path)


def write_scene(folder: Path, event: str, seed: int) -> tuple[Path, Path]:
    """The paths of a post and a pre image."""
    return (
        write_picture(folder / f"{event}-s{seed}_post.jpg", draw_scene(event, seed)),
        write_picture(folder / f"{event}-s{seed}_pre.jpg", draw_scene(event, seed, after=False)),
    )


def write_collection(folder: str | Path) -> Path:
    """Write scenes, photos and clips of three events, and return their manifest's path."""
    folder = Path(folder)
    rows: list[dict[str, Any]] = []

    def add(event: str, id_: str, kind: str, path: Path, number: int, **more: Any) -> None:
        split = ("train", "val", "test", "train")[number % 4]
        row = {"id": id_, "event": event, "kind": kind, "path": path.relative_to(folder).as_posix()}
        rows.append(row | {"split": split, "source": "generated", "licence": "CC0-1.0"} | more)

    for event, look in EVENTS.items():
        for i in range(8):
            post, pre = write_scene(folder / event, event, i)
            add(event, f"{event}-s{i}", "satellite", post, i, pre_path=f"{event}/{pre.name}")
        for i in range(12):
            path = write_picture(folder / event / f"p{i}.jpg", draw_photo(event, i))
            text = f"Generated post {i}: {look.words}." if i % 3 else ""
            add(
                event, f"{event}-p{i}", "photo", path, i, text=text, severity=i % 3 if i < 9 else ""
            )
        for i in range(4):
            pitch = None if i == 3 else 220 + 40 * ((i + len(event) * 4) % 50)
            path = write_clip(folder / event / f"v{i}.mp4", draw_photo(event, 100 + i), pitch)
            add(event, f"{event}-v{i}", "video", path, i)
    write_manifest(
        folder / "events.csv",
        [
            {"event": event, "hazard": e.hazard, "lon": e.lon, "lat": e.lat, "radius_km": 50}
            for event, e in EVENTS.items()
        ],
    )
    return write_manifest(folder / "assets.csv", rows)
