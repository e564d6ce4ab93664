"""A scene's stored labels, in any of their encodings, as class ids on a window of its grid."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import warp

from groundlink.core.damage_classes import UNKNOWN
from groundlink.core.errors import EvidenceError
from groundlink.media.files import reading
from groundlink.media.georef import Georef
from groundlink.media.masks import IGNORE, Mask, rasterise, read_mask
from groundlink.media.parts import Box, Crop, same_shape
from groundlink.media.rasters import open_raster
from groundlink.media.stills import describe_still, is_still
from groundlink.media.xbd import read_xbd_labels

_CHECKED_SIDE = 4096


def read_truth(
    path: Path,
    encoding: str,
    classes: Mapping[str, str],
    id_of: Callable[[str], int],
    scene: Path,
    crop: Crop,
) -> Mask:
    """`classes` names each stored value, as in the `masks` view, and `id_of` numbers the names."""
    ids = _ids(classes, id_of)
    if encoding == "polygons":
        return _draw(path, ids, crop.box)
    if encoding == "xbd-polygons":
        x, y, width, height = crop.box
        table = np.array([ids.get(value, IGNORE) for value in range(256)], np.uint8)
        return table[read_xbd_labels(path, crop.extent)[y : y + height, x : x + width]]
    (size, own), (_, wanted) = grid_of(path), grid_of(scene)
    if not (own and wanted) or own == wanted:
        return read_mask(path, ids, crop)
    window = Georef.of_grid(wanted.grid(crop.box))
    mask = np.full(crop.box.size[::-1], IGNORE, np.uint8)
    if box := own.box_under(window):
        warp.reproject(
            read_mask(path, ids, Crop(box, size)),
            mask,
            src_transform=own.transform_of(box),
            src_crs=own.crs,
            dst_transform=window.transform,
            dst_crs=window.crs,
            init_dest_nodata=False,
        )
    return mask


def require_raster_truth(path: Path, classes: Mapping[str, str], scene: Path) -> None:
    """Refuse a mask that is damaged, holds a value with no class, or does not fit its scene."""
    (size, own), (extent, wanted) = grid_of(path), grid_of(scene)
    if own and wanted:
        if own.box_under(wanted) is None:
            raise EvidenceError(path, "the mask does not overlap its scene. Check the pairing.")
    elif not same_shape(size, extent):
        raise EvidenceError(
            path,
            f"the mask is {size[0]} x {size[1]} and its scene {extent[0]} x {extent[1]}, with no "
            "coordinates to align them by. Give a mask of the same ground.",
        )
    ids = _ids(classes, lambda name: 0)
    for y, x in product(range(0, size[1], _CHECKED_SIDE), range(0, size[0], _CHECKED_SIDE)):
        box = Box(x, y, min(_CHECKED_SIDE, size[0] - x), min(_CHECKED_SIDE, size[1] - y))
        read_mask(path, ids, Crop(box, size))


def encode_polygons(polygons: Sequence[tuple[shapely.Geometry, int]]) -> bytes:
    """The encoding "polygons": outlines in a scene's pixels, with their values, drawn in order."""
    rows = [(shapely.to_wkt(shape, rounding_precision=3), value) for shape, value in polygons]
    return json.dumps(rows).encode()


def grid_of(path: Path) -> tuple[tuple[int, int], Georef | None]:
    if is_still(path):
        info = describe_still(path)
        return (info.width or 0, info.height or 0), None
    with open_raster(path) as raster:
        return raster.whole.size, raster.georef


def _ids(classes: Mapping[str, str], id_of: Callable[[str], int]) -> dict[Any, int]:
    ids: dict[Any, int] = {
        tuple(bytes.fromhex(value[1:])) if value.startswith("#") else int(value): (
            IGNORE if name == UNKNOWN else id_of(name)
        )
        for value, name in classes.items()
    }
    if set(ids) == {0, 1, 255} and classes["1"] == classes["255"]:
        del ids[1]  # `read_mask` takes any spelling of a two-class mask, palettes included.
    return ids


@lru_cache(maxsize=4)
def _polygons(path: Path) -> tuple[shapely.STRtree, list[int]]:
    """A stored object never changes, so its path is key enough."""
    with reading(path, ValueError, shapely.errors.ShapelyError):
        rows = json.loads(path.read_bytes())
        return shapely.STRtree([shapely.from_wkt(wkt) for wkt, _ in rows]), [v for _, v in rows]


def _draw(path: Path, ids: Mapping[int, int], box: Box) -> Mask:
    tree, values = _polygons(path)
    near = np.sort(tree.query(shapely.box(box.x, box.y, box.x + box.width, box.y + box.height)))
    shapes = shapely.transform(tree.geometries[near], lambda xy: xy - (box.x, box.y))
    return rasterise(zip(shapes, (ids[values[i]] for i in near), strict=True), *box.size)
