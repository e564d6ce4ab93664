"""WD-CD's conversion of a class mask to instances: connected regions, with their boxes."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import rasterio
import rasterio.features
import shapely

from groundlink.media.georef import Georef
from groundlink.media.ground import Shapes, areas_m2, from_pixels, to_lon_lat, to_wkt
from groundlink.media.masks import Mask


def instances_of_map(raster: Path, names: Mapping[int, str]) -> pa.Table:
    """Of a stored map of any size, which GDAL reads by rows."""
    with rasterio.open(raster, driver="GTiff") as dataset:
        band, to_pixels = rasterio.band(dataset, 1), ~dataset.transform
        # GDAL outlines a band in its dataset's coordinates.
        shapes, classes = _named(rasterio.features.shapes(band, band), names)
        shapes = shapely.transform(shapes, lambda xy: np.column_stack(to_pixels @ xy.T).round())
        return _described(shapes, classes, Georef.of_dataset(dataset))


def instances_of_mask(mask: Mask, names: Mapping[int, str], georef: Georef | None) -> pa.Table:
    return _described(*_named(rasterio.features.shapes(mask, mask > 0), names), georef)


def _named(
    regions: Iterable[tuple[Any, float]], names: Mapping[int, str]
) -> tuple[Shapes, list[str]]:
    shapes, classes = [], []
    for outline, value in regions:
        if int(value) in names:
            shapes.append(shapely.geometry.shape(outline))
            classes.append(names[int(value)])
    return np.array(shapes, object), classes


def _described(shapes: Shapes, classes: list[str], georef: Georef | None) -> pa.Table:
    """Pixels of one class that share a side are one instance, so objects that touch are too."""
    left, top, right, bottom = shapely.bounds(shapes).astype(np.int64).T
    count = len(shapes)
    places = to_lon_lat(from_pixels(shapes, georef), georef.crs) if georef else np.full(count, None)
    inside = shapely.point_on_surface(places)
    measured = {
        "area_m2": areas_m2(places),
        "lon": shapely.get_x(inside),
        "lat": shapely.get_y(inside),
    }
    return pa.table(
        {
            "instance": pa.arange(1, count + 1),
            "class": pa.array(classes, pa.string()),
            "x": left,
            "y": top,
            "width": right - left,
            "height": bottom - top,
            "pixels": shapely.area(shapes).astype(np.int64),
            **{name: pa.array(values, from_pandas=True) for name, values in measured.items()},
            "footprint": to_wkt(places),
        }
    )
