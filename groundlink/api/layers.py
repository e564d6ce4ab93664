"""Tables as map layers."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from groundlink.core.errors import UsageError

_DRIVERS = {"geojson": ("GeoJSON", {"RFC7946": "YES"}), "gpkg": ("GPKG", {})}


def write_layer(table: pa.Table, path: Path, format: str) -> None:
    """A row stands on its `footprint`, else at its `lon` and `lat`, else has no geometry."""
    names = set(table.column_names)
    if not ({"lon", "lat"} <= names or "footprint" in names):
        raise UsageError("A map needs the columns lon and lat, or footprint. Select them.")
    shapes = np.full(len(table), None, object)
    try:
        if {"lon", "lat"} <= names:
            places = np.column_stack([table[c].cast(pa.float64()) for c in ("lon", "lat")])
            known = np.isfinite(places).all(axis=1)
            shapes[known] = shapely.points(places[known])
        if "footprint" in names:
            outlines = shapely.from_wkt(table["footprint"].cast(pa.string()).to_numpy())
            shapes = np.where(shapely.is_missing(outlines), shapes, outlines)
            table = table.drop_columns("footprint")
    except (pa.ArrowException, shapely.errors.GEOSException) as error:
        raise UsageError(f"Give lon and lat in degrees, and footprint as WKT ({error}).") from error

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in map(str.lower, names) else name

    driver, options = _DRIVERS[format]
    geometry = unused("geom")
    if format == "gpkg":  # A user's column may have the name of either of the format's own.
        options = {"FID": unused("fid"), "GEOMETRY_NAME": geometry}
    try:
        pyogrio.write_arrow(
            table.append_column(geometry, pa.array(shapely.to_wkb(shapes), pa.binary())),
            path,
            driver=driver,
            geometry_name=geometry,
            geometry_type="Unknown",
            crs="EPSG:4326",
            layer_options=options,
        )
    except (DataLayerError, DataSourceError) as error:
        raise UsageError(f"{path.name}: {error}. Check the name and the free space.") from error
