"""What the encoding part encodes: a manifest for each kind of work, from the sample's test split.

Without the sample, the small generated collection stands in for it.
"""

import csv
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.suite.measure import Bench
from tests.collection import write_collection, write_manifest

Listed = dict[str, str]

_SEED = 7_041
_CAMERA_SIZE = (4032, 3024)
_HD_SIZE = (1920, 1080)
_FRAME_RATE = 30
_KEYFRAME_SECONDS = 2


def is_real(bench: Bench) -> bool:
    return bench.data is not None and not bench.quick


def home(bench: Bench) -> Path:
    source = "real" if is_real(bench) else "generated"
    return bench.work / "encoding" / ("quick" if bench.quick else source)


def collection(bench: Bench) -> Path:
    if is_real(bench):
        return bench.data / "events/assets.csv"
    listed = home(bench) / "collection/assets.csv"
    return listed if listed.exists() else write_collection(listed.parent)


def manifest(bench: Bench, name: str) -> Path:
    path = home(bench) / name / "assets.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = list(_LISTS[name](bench, path.parent))
        write_manifest(path, rows[:2] if bench.quick else rows)
    return path


def _rows(bench: Bench) -> list[Listed]:
    with collection(bench).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def _tested(bench: Bench, *kinds: str) -> list[Listed]:
    folder = collection(bench).parent
    return [
        {"kind": row["kind"]} | {key: row[key] and str(folder / row[key]) for key in _FILES}
        for row in _rows(bench)
        if row["kind"] in kinds and row["split"] == "test"
    ]


def _images(bench: Bench, folder: Path) -> list[Listed]:
    return _tested(bench, "satellite", "photo")


def _sounds(bench: Bench, folder: Path) -> list[Listed]:
    return [row | {"kind": "audio"} for row in _tested(bench, "video")]


def _posts(bench: Bench, folder: Path) -> list[Listed]:
    texts = dict.fromkeys(row["text"] for row in _rows(bench) if row["text"])
    return [{"id": f"post-{i}", "kind": "text", "path": "", "text": t} for i, t in enumerate(texts)]


def _footage(bench: Bench, folder: Path) -> list[Listed]:
    if not is_real(bench):
        return _tested(bench, "video")
    return [{"kind": "video", "path": str(path)} for path in sorted(bench.data.glob("footage/*"))]


def _camera_photos(bench: Bench, folder: Path) -> Iterator[Listed]:
    for index in range(2 if bench.quick else 96):
        _tiling(bench, index).save(path := folder / f"photo-{index}.jpg", quality=90)
        yield {"kind": "photo", "path": path.name}


def _hd_videos(bench: Bench, folder: Path) -> Iterator[Listed]:
    for index in range(2):
        path = folder / f"pan-{index}.mp4"
        _write_pan(path, np.asarray(_tiling(bench, index)), seconds=1 if bench.quick else 60)
        yield {"kind": "video", "path": path.name}


def _tiling(bench: Bench, index: int) -> Image.Image:
    """12 MP of photos side by side at their own scale, so that its detail is real."""
    choose = partial(random.Random(_SEED + index).choice, _tested(bench, "photo"))
    canvas, top = Image.new("RGB", _CAMERA_SIZE), 0
    while top < canvas.height:
        left, heights = 0, []
        while left < canvas.width:
            with Image.open(choose()["path"]) as photo:
                canvas.paste(photo, (left, top))
                left += photo.width
                heights.append(photo.height)
        top += min(heights)
    return canvas


def _write_pan(path: Path, pixels: np.ndarray, seconds: int) -> None:
    width, height = _HD_SIZE
    settings = {"g": str(_KEYFRAME_SECONDS * _FRAME_RATE), "preset": "veryfast"}
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=_FRAME_RATE, options=settings)
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = width, height, "yuv420p"
        for step in range(seconds * _FRAME_RATE):
            window = pixels[step // 2 : step // 2 + height, step : step + width]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(window), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


_FILES = ("path", "pre_path")
_LISTS: dict[str, Callable[[Bench, Path], Iterable[Listed]]] = {
    "images": _images,
    "camera": _camera_photos,
    "footage": _footage,
    "hd": _hd_videos,
    "text": _posts,
    "audio": _sounds,
}
