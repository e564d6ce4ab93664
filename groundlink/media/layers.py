"""The one reader of vector files. It takes only local files that hold their own data."""

import json
import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyogrio.util import vsi_path

from groundlink.core.errors import EvidenceError
from groundlink.media.files import FileVersion, file_version, reading
from groundlink.media.ground import Shapes, mended, to_lon_lat
from groundlink.media.limits import require_within

Bounds = tuple[float, float, float, float]

# GDAL picks a driver by content, and some of its formats only point to other files or addresses.
_SIGNATURES = {
    ".geojson": rb"(\xef\xbb\xbf)?\s*\{",
    ".json": rb"(\xef\xbb\xbf)?\s*\{",
    ".gpkg": rb"SQLite format 3\0",
    ".shp": rb"\0\0\x27\x0a",
}
_HEAD_BYTES = 4096
# The modules of GDAL and SpatiaLite that read other files: VirtualOGR, VirtualShape and the like.
_LINKED_TABLES = "select 1 from sqlite_master where sql like 'create virtual table%using%virtual%'"
_FAULTS = (
    *(DataSourceError, DataLayerError, pyproj.exceptions.ProjError),
    *(shapely.errors.GEOSException, pa.ArrowException),
    UnboundLocalError,  # pyogrio's, when a .prj is not UTF-8.
)
_LONGEST_EDGE_M, _METRES_PER_RADIAN = 2000, 6.4e6
_MAX_OUTLINE_KM = 50_000_000  # The world's coasts are a thirtieth of this.


@dataclass(frozen=True)
class Layer:
    path: Path
    shapes: Shapes  # Valid and flat, in longitude and latitude. Some may be empty, or None.
    numbers: list[int]  # The features' ids in the file.
    attributes: pa.Table

    def texts(self, field: str) -> list[str | None]:
        """A field's values as text. Its name may be in any case."""
        names = {name.lower(): name for name in self.attributes.column_names}
        if field.lower() not in names:
            known = ", ".join(names.values()) or "none"
            raise EvidenceError(self.path, f"it has no field {field!r}. Its fields are: {known}.")
        with reading(self.path, pa.ArrowException):
            return self.attributes[names[field.lower()]].cast(pa.string()).to_pylist()


class VectorFile:
    """A GeoJSON, GeoPackage or Shapefile."""

    def __init__(self, path: Path) -> None:
        self.path, self._source = path, _own_source(path)
        with reading(path, *_FAULTS):
            self._kinds = {name: kind for name, kind in pyogrio.list_layers(self._source) if kind}

    def layers(self, kind: str = "") -> list[str]:
        """Those that may hold this kind of shape, such as Polygon. By default, any kind."""
        return [name for name, own in self._kinds.items() if kind in own or own == "Unknown"]

    def read(self, layer: str, near: tuple[Bounds, Any] | None = None) -> Layer:
        """`near`, some bounds and their system, spares reading most of what lies outside them."""
        with reading(self.path, *_FAULTS):
            about = pyogrio.read_info(self._source, layer)
            system = pyproj.CRS(about["crs"]) if about["crs"] else None
            if not (system and (system.is_geographic or system.is_projected)):
                raise EvidenceError(
                    self.path, "no coordinate system is recorded. Assign one in a GIS."
                )
            meta, table = pyogrio.read_arrow(
                self._source,
                layer,
                encoding=None if about["encoding"] == "UTF-8" else about["encoding"],
                bbox=near and _box_in(system, *near),
                return_fids=True,
            )
            geometry, numbers = meta["geometry_name"] or "wkb_geometry", table[0].to_pylist()
            try:
                shapes = shapely.from_wkb(table[geometry].to_numpy(), on_invalid="fix")
            except NotImplementedError:  # Arcs, which only this slower reader turns into lines.
                outlines = pyogrio.raw.read(self._source, layer, columns=[], fids=numbers)[2]
                shapes = shapely.from_wkb(outlines, on_invalid="fix")
            shapes = _in_degrees(self.path, shapely.force_2d(shapes), system)
        return Layer(self.path, shapes, numbers, table.remove_column(0).drop_columns(geometry))


@dataclass(frozen=True)
class MapLayer:
    tree: shapely.STRtree  # Of valid shapes.
    values: list[str | None]  # Of the field that was asked for, as text.


def is_layer_name(path: Path) -> bool:
    return path.suffix.lower() in _SIGNATURES


def read_layer(path: Path, field: str | None = None) -> MapLayer:
    """A file's one layer. The last few are kept, as many tiles may share a city's."""
    sidecars = filter(Path.exists, map(path.with_suffix, (".dbf", ".prj")))
    return _read(tuple(map(file_version, (path, *sidecars))), field)


@lru_cache(maxsize=4)
def _read(versions: tuple[FileVersion, ...], field: str | None) -> MapLayer:
    file = VectorFile(versions[0].path)
    if len(names := file.layers()) != 1:
        raise EvidenceError(file.path, f"it has {len(names)} map layers. Save one as its own file.")
    layer = file.read(names[0])
    blanks: list[str | None] = [None] * len(layer.numbers)
    values = layer.texts(field) if field and blanks else blanks
    return MapLayer(shapely.STRtree(layer.shapes), values)


def _own_source(path: Path) -> str:
    """The name under which GDAL reads this file, and no other."""
    suffix, head = path.suffix.lower(), b""
    if file_version(path).size and path.is_file():
        with reading(path), path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    if not (is_layer_name(path) and re.match(_SIGNATURES[suffix], head)):
        raise EvidenceError(path, "it is no GeoJSON, GeoPackage or Shapefile. Save it as one.")
    name = str(path.absolute())
    if suffix.endswith("json"):
        if _links_its_system(path):
            raise EvidenceError(path, "its coordinate system is a link. Save it in EPSG:4326.")
        return f"GeoJSON:{name}"
    if vsi_path(name) != name:
        raise EvidenceError(path, "a ! or ; in its path would be read as an address's. Rename it.")
    if suffix == ".gpkg":
        address = f"{path.absolute().as_uri()}?immutable=1"
        with reading(path, sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            if database.execute(_LINKED_TABLES).fetchone():
                raise EvidenceError(path, "it points to other data. Save its layer as a new file.")
    return name


def _links_its_system(path: Path) -> bool:
    """GDAL would download a `crs` of type link or url, which old GeoJSON allows on any object."""
    link = object()
    links: list[str] = []

    def shrink(members: Sequence[tuple[str, Any]]) -> object:
        """Only whether an object is a link is kept, so the shapes never fill memory."""
        links.extend(key for key, value in members if value is link and key[:3].lower() == "crs")
        kinds = (str(value).lower() for key, value in members if key[:4].lower() == "type")
        return link if any(kind.startswith(("link", "url")) for kind in kinds) else None

    with reading(path, ValueError):
        json.loads(path.read_text("utf-8-sig", "replace"), object_pairs_hook=shrink, strict=False)
    return bool(links)


def _box_in(system: pyproj.CRS, bounds: Bounds, crs: Any) -> Bounds | None:
    """None where no plain box is safe."""
    to_file = pyproj.Transformer.from_crs(crs, system, always_xy=True)
    box = left, _, right, _ = to_file.transform_bounds(*bounds, densify_pts=200)
    crosses_date_line = left > right or (system.is_geographic and max(-left, right) > 180)
    return box if np.isfinite(box).all() and not crosses_date_line else None


def _in_degrees(path: Path, shapes: Shapes, system: pyproj.CRS) -> Shapes:
    unit_m = system.axis_info[0].unit_conversion_factor
    unit_m *= _METRES_PER_RADIAN if system.is_geographic else 1
    if (np.abs(shapely.get_coordinates(shapes)) * unit_m < 8 * _METRES_PER_RADIAN).all():
        km = np.nansum(shapely.length(shapes)) * unit_m / 1000
        require_within(path, km, _MAX_OUTLINE_KM, "km of outlines", "Clip it to your area.")
        # An edge is straight in the file's own coordinates, and may curve in any others.
        shapes = to_lon_lat(shapely.segmentize(mended(shapes), _LONGEST_EDGE_M / unit_m), system)
        if (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all():
            return mended(shapes)
    raise EvidenceError(
        path, f"its coordinates lie off the Earth in {system.name}. Assign the right system."
    )
