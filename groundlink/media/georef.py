"""Where a scene's pixels lie on the Earth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.transform import GCPTransformer
from shapely.affinity import translate

from groundlink.media.parts import Box, Grid

Points = NDArray[np.float64]  # (2, n): a row of x and a row of y.

LON_LAT = "EPSG:4326"

_STEPS_PER_EDGE = 8
_LARGEST_COORDINATE = 1e10  # PROJ can take hours over one far beyond any map's.


@dataclass(frozen=True)
class Georef:
    """Maps pixels, as displayed, to a coordinate system: by control points if it has any."""

    crs: CRS
    transform: Affine
    size: tuple[int, int]
    control_points: Sequence[GroundControlPoint] = ()
    mirrored: bool = False  # Stored south-up, so displayed with its rows reversed.

    @classmethod
    def of_dataset(cls, dataset: DatasetReader) -> "Georef | None":
        points, crs = dataset.gcps
        terms = [*dataset.transform, *(term for p in points for term in (p.row, p.col, p.x, p.y))]
        if not (np.abs(terms) < _LARGEST_COORDINATE).all():
            return None
        if dataset.crs and not dataset.transform.is_identity:
            points, crs, transform = [], dataset.crs, dataset.transform
        elif len(points) >= 3 and crs:
            if crs.is_geographic:  # Keep a scene that spans the date line in one piece.
                lons = _unwrap(np.array([point.x for point in points]), points[0].x)
                points = [
                    GroundControlPoint(point.row, point.col, lon, point.y)
                    for point, lon in zip(points, lons, strict=True)
                ]
            pixels = np.array([(point.col, point.row) for point in points]).T
            transform = fit_affine(pixels, np.array([(point.x, point.y) for point in points]).T)
        else:
            return None
        if transform.is_degenerate or not (crs.is_geographic or crs.is_projected):
            return None
        size = dataset.width, dataset.height
        if transform.determinant < 0:
            return cls(crs, transform, size, points)
        points = [GroundControlPoint(size[1] - p.row, p.col, p.x, p.y) for p in points]
        return cls(crs, transform @ Affine(1, 0, 0, 0, -1, size[1]), size, points, mirrored=True)

    @classmethod
    def of_grid(cls, grid: Grid) -> "Georef":
        crs = CRS.from_string(grid.crs) if grid.crs.startswith("EPSG:") else CRS.from_wkt(grid.crs)
        return cls(crs, Affine(*grid.transform), grid.size)

    def to_world(self, pixels: Points) -> Points:
        if not self.control_points:
            return np.array(self.transform @ tuple(pixels))
        with GCPTransformer(self.control_points) as transformer:
            return np.array(transformer.xy(pixels[1], pixels[0], offset="ul"))

    def to_pixels(self, world: Points, crs: CRS) -> Points:
        x, y = _project(world, crs, self.crs)
        if self.crs.is_geographic:
            x = _unwrap(x, (self.transform @ (self.size[0] / 2, self.size[1] / 2))[0])
        if not self.control_points:
            return np.array(~self.transform @ (x, y))
        with GCPTransformer(self.control_points) as transformer:
            return np.array(transformer.rowcol(x, y, op=float))[::-1]

    def transform_of(self, box: Box) -> Affine:
        """The box's own transform: under control points, the best fit to that box alone."""
        if not self.control_points:
            return self.transform @ Affine.translation(box.x, box.y)
        edge = _outline(box)
        return fit_affine(edge - [[box.x], [box.y]], self.to_world(edge))

    def grid(self, box: Box) -> Grid:
        code = self.crs.to_epsg(confidence_threshold=100)
        terms = tuple(float(term) for term in self.transform_of(box)[:6])
        return Grid(box.size, terms, f"EPSG:{code}" if code else self.crs.to_wkt())

    def box_under(self, other: "Georef") -> Box | None:
        """The pixels that lie under `other`, if any, with a margin for resampling."""
        edge = self.to_pixels(other.to_world(_outline(Box(0, 0, *other.size))), other.crs)
        if not np.isfinite(edge).all():
            return None
        shared = shapely.MultiPoint(edge.T).convex_hull & shapely.box(0, 0, *self.size)
        if shared.area < 1:
            return None
        left, top, right, bottom = shared.bounds
        x, y = max(0, int(left) - 2), max(0, int(top) - 2)
        return Box(
            x, y, min(self.size[0], int(right) + 3) - x, min(self.size[1], int(bottom) + 3) - y
        )

    def locate(self, box: Box) -> tuple[str, float, float] | tuple[None, None, None]:
        """A box's footprint as WKT, cut in two at the date line, and its centre's lon and lat."""
        centre = [[box.x + box.width / 2], [box.y + box.height / 2]]
        pixels = np.hstack([_outline(box), centre])
        lons, lats = _project(self.to_world(pixels), self.crs, LON_LAT)
        if not (np.isfinite(lons).all() and (np.abs(lats) <= 91).all()):
            return None, None, None
        lon, lat = float(_unwrap(lons[-1], 0)), float(lats[-1])
        ring = np.unwrap(np.append(lons[:-1], lons[0]), period=360)
        ring += 360 * round((lon - ring.mean()) / 360)
        corners = list(zip(ring, np.append(lats[:-1], lats[0]), strict=True))
        if abs(ring[-1] - ring[0]) > 180:  # The outline circles a pole.
            corners += [(ring[-1], np.copysign(90, lat)), (ring[0], np.copysign(90, lat))]
        shape = shapely.Polygon(corners).buffer(0)
        if shape.is_empty or np.ptp(ring) > 720:
            return None, None, None
        shape = shape.simplify(np.sqrt(shape.area) / 2000)
        world = shapely.box(-180, -90, 180, 90)
        pieces = [translate(shape, turn) & world for turn in (-360, 0, 360)]
        footprint = shapely.union_all([piece for piece in pieces if piece.area > 0])
        return shapely.to_wkt(footprint, rounding_precision=7), round(lon, 7), round(lat, 7)


def _outline(box: Box) -> Points:
    """Points around a box, since straight edges curve in another coordinate system."""
    step = np.arange(_STEPS_PER_EDGE) / _STEPS_PER_EDGE
    across = np.concatenate([step, np.ones_like(step), 1 - step, np.zeros_like(step)])
    down = np.roll(across, _STEPS_PER_EDGE)
    return np.array([box.x + across * box.width, box.y + down * box.height])


def fit_affine(pixels: Points, world: Points) -> Affine:
    terms = np.linalg.lstsq(np.vstack([pixels, np.ones(pixels.shape[1])]).T, world.T)[0]
    return Affine(*terms.T.ravel())


def _unwrap(lons: NDArray[np.float64], near: float) -> NDArray[np.float64]:
    return lons - 360 * np.round((lons - near) / 360)


def _project(points: Points, source: CRS, target: CRS | str) -> Points:
    """NaN where the target system cannot express the points."""
    try:
        return np.array(warp.transform(source, target, *points))
    except CPLE_BaseError:
        return np.full_like(points, np.nan)
