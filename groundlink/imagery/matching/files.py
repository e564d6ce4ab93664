"""Image files as the matcher sees them: by windows, and placed by their coordinates."""

from itertools import product
from pathlib import Path

import numpy as np

from groundlink.imagery.matching.geometry import Matrix, Size, apply, fit_affine
from groundlink.imagery.matching.pictures import Picture
from groundlink.imagery.scenes import sources
from groundlink.imagery.scenes.windows import cut
from groundlink.media.files import StrPath
from groundlink.media.georef import Points
from groundlink.media.parts import Box

_WINDOW = 512


class ImageFile:
    def __init__(self, path: StrPath) -> None:
        self.source = sources.Source(Path(path))
        self.path, self.size, self.georef = self.source.path, self.source.size, self.source.georef

    def view(self, matrix: Matrix, size: Size) -> Picture:
        backwards = np.linalg.inv(matrix)

        def mapping(points: Points) -> Points:
            return apply(backwards, points.T - 0.5).T + 0.5

        pixels, valid = np.zeros((size[1], size[0], 3), np.uint8), np.zeros(size[::-1], bool)
        for box in windows(size):
            part = np.s_[box.y : box.y + box.height, box.x : box.x + box.width]
            pixels[part], valid[part] = self.source.read_through(mapping, box)
        return Picture(pixels, valid)


def windows(size: Size) -> list[Box]:
    return cut(Box(0, 0, *size), _WINDOW)


def lie_apart(fixed: ImageFile, moving: ImageFile) -> bool:
    return bool(fixed.georef and moving.georef and fixed.georef.box_under(moving.georef) is None)


def matrix_by_coordinates(fixed: ImageFile, moving: ImageFile) -> Matrix | None:
    """Where the files say that moving pixels lie, fitted over the ground that they share."""
    if not (fixed.georef and moving.georef and (box := fixed.georef.box_under(moving.georef))):
        return None
    lattice = np.array(list(product(np.linspace(0, 1, 5), repeat=2))) * box.size + box[:2]
    in_moving = moving.georef.to_pixels(fixed.georef.to_world(lattice.T), fixed.georef.crs).T
    return fit_affine(in_moving - 0.5, lattice - 0.5) if np.isfinite(in_moving).all() else None
