"""Shapes on the ground: between pixels, a scene's coordinates, degrees and metres."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyproj
import shapely
from numpy.typing import NDArray
from shapely.affinity import translate

from groundlink.media.georef import LON_LAT, Georef

Shapes: TypeAlias = NDArray[np.object_]

_EQUAL_AREA = "EPSG:6933"


def from_pixels(shapes: Shapes, georef: Georef) -> Shapes:
    return shapely.transform(shapes, lambda xy: georef.to_world(xy.T).T if len(xy) else xy)


def reproject(shapes: Shapes, source: Any, target: Any) -> Shapes:
    """The two systems may be given in any way that pyproj reads. x is always the easting."""
    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    return shapely.transform(shapes, transformer.transform, interleaved=False)


def to_lon_lat(shapes: Shapes, crs: Any) -> Shapes:
    """Shapes in degrees. One that spans the date line is cut in two there."""
    shapes = reproject(shapes, crs, LON_LAT)
    if not pyproj.CRS(crs).is_geographic:
        west, _, east, _ = shapely.bounds(shapes).T
        for i in np.flatnonzero(np.isfinite(east - west) & (east - west > 180)):
            shapes[i] = shapely.transform(shapes[i], _in_one_piece)
    west, _, east, _ = shapely.bounds(shapes).T
    world = shapely.box(-180, -90, 180, 90)
    for i in np.flatnonzero(np.isfinite(east - west) & ((east > 180) | (west < -180))):
        whole = mended(shapes[[i]])[0]
        pieces = np.array([translate(whole, turn) & world for turn in (-360, 0, 360)])
        alike = shapely.get_dimensions(pieces) == shapely.get_dimensions(whole)
        shapes[i] = shapely.union_all(pieces[alike])
    return shapes


def to_wkt(shapes: Shapes) -> pa.Array:
    """Shapes in degrees, to about a millimetre."""
    return pa.array(shapely.to_wkt(shapes, rounding_precision=8), pa.string())


def from_wkt(texts: pa.ChunkedArray) -> Shapes:
    """Valid shapes: rounding may have made an outline touch itself."""
    return mended(shapely.from_wkt(texts.to_numpy()))


def mended(shapes: Shapes) -> Shapes:
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapes


def areas_m2(shapes: Shapes) -> NDArray[np.float64]:
    """Of shapes in degrees."""
    return shapely.area(reproject(shapes, LON_LAT, _EQUAL_AREA))


def metres_around(lon: float, lat: float) -> pyproj.CRS:
    """A plane on which areas are true, and lengths within 0.1% for 500 km around the point."""
    return pyproj.CRS(proj="laea", lon_0=lon, lat_0=lat, datum="WGS84")


def local_planes(shapes: Shapes) -> Iterator[tuple[NDArray[np.intp], pyproj.CRS]]:
    """Groups of shapes in degrees, each with a plane around where they begin. None is empty."""
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    present, firsts = np.unique(owners, return_index=True)
    cells, cell_of = np.unique(points[firsts].round(), axis=0, return_inverse=True)
    for number, (lon, lat) in enumerate(cells):
        yield present[cell_of == number], metres_around(lon, lat)


def _in_one_piece(xy: NDArray[np.float64]) -> NDArray[np.float64]:
    return xy - np.outer(np.round((xy[:, 0] - xy[0, 0]) / 360), (360, 0))
