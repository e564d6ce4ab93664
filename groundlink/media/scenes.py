"""Cutting a scene, and the pre image that goes with it, into windows."""

from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from groundlink.core.errors import EvidenceError
from groundlink.media.files import StrPath
from groundlink.media.images import read_image
from groundlink.media.parts import Box, Crop, reduced, reduction, same_shape
from groundlink.media.stills import describe_still, is_still

if TYPE_CHECKING:
    from groundlink.media.georef import Georef

WINDOW_SIDE = 1024
LARGEST_TILE_SIDE = 2048

_SURVEY_SIDE = 128  # A window is judged on about this many samples a side.
_LEAST_DATA = 0.1
_CLOUD_SHARE, _CLOUD_LEVEL, _CLOUD_TINT, _CLOUD_EDGE = 0.99, 220, 0.06, 12

SkipReason = Literal["nodata", "cloud"]


@dataclass(frozen=True)
class SceneWindow:
    """`read_image(post, part)` and `read_image(pre, pre_part)` give its two aligned images."""

    name: str
    part: str
    pre_part: str | None  # None where no pre image covers the window.
    width: int
    height: int
    footprint: str | None
    lon: float | None
    lat: float | None


@dataclass(frozen=True)
class ScenePlan:
    windows: tuple[SceneWindow, ...]
    skipped: dict[str, SkipReason]  # By window name.


@dataclass(frozen=True)
class _Scene:
    path: Path
    size: tuple[int, int]
    georef: "Georef | None"
    is_still: bool


def plan_scene(post: StrPath, pre: StrPath | None = None) -> ScenePlan:
    """A usual tile is one window, named "". A larger scene gives at least one of about 1024 px."""
    after = _inspect(Path(post))
    before = None if pre is None else _inspect(Path(pre))
    boxes = _cut(after.size)
    if before:
        _require_overlap(after, before, windowed=len(boxes) > 1)
    skipped = _choose_skipped(after, boxes) if len(boxes) > 1 else {}
    windows = []
    for name, box in boxes.items():
        if name not in skipped:
            part = Crop(box, after.size).part if name else ""
            pre_part = _align(after, box, part, before) if before else None
            place = after.georef.locate(box) if after.georef else (None, None, None)
            windows.append(SceneWindow(name, part, pre_part, *box.size, *place))
    return ScenePlan(tuple(windows), skipped)


def _inspect(path: Path) -> _Scene:
    if is_still(path):
        info = describe_still(path)
        return _Scene(path, (info.width or 0, info.height or 0), None, is_still=True)
    from groundlink.media.rasters import open_raster

    with open_raster(path) as raster:
        raster.describe()
        return _Scene(path, raster.whole.size, raster.georef, is_still=False)


def _cut(size: tuple[int, int]) -> dict[str, Box]:
    """Row by row, with no overlap. A remainder under half a window joins its neighbour."""
    if max(size) <= LARGEST_TILE_SIDE:
        return {"": Box(0, 0, *size)}
    columns, rows = (
        pairwise([*range(0, max(1, length - WINDOW_SIDE // 2 + 1), WINDOW_SIDE), length])
        for length in size
    )
    return {
        f"x{left}_y{top}": Box(left, top, right - left, bottom - top)
        for (top, bottom), (left, right) in product(rows, columns)
    }


def _require_overlap(after: _Scene, before: _Scene, windowed: bool) -> None:
    if after.georef and before.georef:
        if before.georef.box_under(after.georef) is None:
            raise EvidenceError(
                before.path,
                "the pre image does not overlap the post image. Give one of the same place, "
                "or leave it out.",
            )
    elif windowed and not same_shape(after.size, before.size):
        raise EvidenceError(
            before.path,
            f"the pre image is {before.size[0]} x {before.size[1]} and the post image "
            f"{after.size[0]} x {after.size[1]}, with no coordinates to align them by. "
            "Give GeoTIFFs, or crop both to the same ground.",
        )


def _align(after: _Scene, box: Box, part: str, before: _Scene) -> str | None:
    """The part of the pre image that shows the ground of `box`."""
    if after.georef and before.georef and after.georef != before.georef:
        from groundlink.media.rasters import open_raster

        grid = after.georef.grid(box)
        with open_raster(before.path) as raster:
            return grid.part if raster.share_covered(grid) >= _LEAST_DATA else None
    crop = Crop(box, after.size)
    if part and _survey(before, crop)[0] < _LEAST_DATA:
        return None
    is_rescaled = before.size != after.size and same_shape(after.size, before.size)
    return crop.part if is_rescaled else part


def _choose_skipped(scene: _Scene, boxes: dict[str, Box]) -> dict[str, SkipReason]:
    surveys = {name: _survey(scene, Crop(box, scene.size)) for name, box in boxes.items()}
    # However little the scene shows, its best windows are kept.
    enough = min(_LEAST_DATA, max(share for share, _ in surveys.values()))
    any_clear = any(share >= enough and not cloudy for share, cloudy in surveys.values())
    return {
        name: "nodata" if share < enough else "cloud"
        for name, (share, cloudy) in surveys.items()
        if share < enough or (cloudy and any_clear)
    }


def _survey(scene: _Scene, crop: Crop) -> tuple[float, bool]:
    """The share of a window that holds data, and whether that is all cloud."""
    if scene.is_still:
        stored = shown = np.asarray(read_image(scene.path, crop.part, _SURVEY_SIDE))
        valid, in_colour = np.ones(shown.shape[:2], bool), True
    else:
        from groundlink.media.rasters import open_raster

        box = crop.within(scene.size)
        with open_raster(scene.path) as raster:
            size = reduced(box.size, reduction(box.size, _SURVEY_SIDE))
            pixels = raster.read(raster.rendering.bands, box, size)
            stored, shown = np.moveaxis(pixels.data, 0, 2), raster.rendering.apply(pixels)
            valid = np.asarray(~pixels.mask.all(axis=0))
            in_colour = raster.rendering.sensor == "optical"
    if not shown.any() and (stored == stored[0, 0]).all():  # A fill that is not declared.
        return 0.0, False
    if not (in_colour and valid.any()):
        return float(valid.mean()), False

    # Cloud is white, untinted and smooth. Smoke is darker, sand is tinted, and roofs have edges.
    level = shown.min(axis=2).astype(np.int16)
    if np.mean(level[valid] >= _CLOUD_LEVEL) < _CLOUD_SHARE:
        return float(valid.mean()), False
    colours = stored[valid].astype(np.float32)
    untinted = np.ptp(colours, axis=1) <= _CLOUD_TINT * colours.max(axis=1)
    edges = (np.abs(np.diff(level)) > _CLOUD_EDGE) & valid[:, 1:] & valid[:, :-1]
    cloudy = untinted.mean() >= _CLOUD_SHARE and edges.sum() <= (1 - _CLOUD_SHARE) * valid.sum()
    return float(valid.mean()), bool(cloudy)
