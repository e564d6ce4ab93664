"""Square pieces of a stored map, and of the scene under it, for a viewer that pans and zooms."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from groundlink.core.errors import UsageError
from groundlink.imagery.scenes.sources import Source
from groundlink.media.files import file_version
from groundlink.media.georef import Points
from groundlink.media.parts import Box, reduced
from groundlink.media.rasters import open_raster

TILE_SIDE = 512

_source = lru_cache(maxsize=3)(lambda version: Source(version.path))


@dataclass(frozen=True)
class MapTile:
    """At `level` n, one of a tile's pixels spans 2^n of the map's. `x` and `y` count tiles."""

    level: int
    x: int
    y: int

    def box_in(self, size: tuple[int, int]) -> Box:
        """The pixels that it shows of a map of this size."""
        if 0 <= self.level <= max(size).bit_length():
            span = TILE_SIDE << self.level
            left, top = self.x * span, self.y * span
            if 0 <= left < size[0] and 0 <= top < size[1]:
                return Box(left, top, min(span, size[0] - left), min(span, size[1] - top))
        raise UsageError(
            f"A map of {size[0]} x {size[1]} has no tile {self.x}, {self.y} at level {self.level}. "
            f"Count from 0, in tiles of {TILE_SIDE} pixels."
        )


def class_tile(raster: Path, legend: Sequence[Mapping[str, Any]], tile: MapTile) -> bytes:
    """In the legend's colours, and clear where the map has no class or no data."""
    palette = np.zeros((256, 4), np.uint8)
    for entry in legend:
        palette[entry["value"]] = ImageColor.getcolor(entry["colour"], "RGBA")
    with open_raster(raster) as opened:
        box = tile.box_in(opened.whole.size)
        classes = opened.read((1,), box, reduced(box.size, 1 << tile.level))[0]
    return _webp(palette[classes.filled(0).astype(np.uint8)], lossless=True)


def picture_tile(image: Path, raster: Path, tile: MapTile) -> bytes:
    """`image` on the grid of the map `raster`: by their coordinates, else as the same ground."""
    source = _source(file_version(image))
    with open_raster(raster) as opened:
        size, georef = opened.whole.size, opened.georef
    box, factor = tile.box_in(size), 1 << tile.level

    def to_image(points: Points) -> Points:
        on_map = points * factor + [[box.x], [box.y]]
        if georef and source.georef:
            return source.georef.to_pixels(georef.to_world(on_map), georef.crs)
        return on_map * np.divide(source.size, size)[:, None]

    pixels, valid = source.read_through(to_image, Box(0, 0, *reduced(box.size, factor)))
    return _webp(np.dstack([pixels, valid * np.uint8(255)]), lossless=False)


def _webp(pixels: NDArray[np.uint8], lossless: bool) -> bytes:
    tile = Image.new("RGBA", (TILE_SIDE, TILE_SIDE))
    tile.paste(Image.fromarray(pixels))
    written = io.BytesIO()
    tile.save(written, "WEBP", lossless=lossless, quality=85, method=0)
    return written.getvalue()
