"""Maps whose buildings are known, kept in a real store with no model involved."""

import numpy as np
import pyarrow as pa
import pyogrio
import pyproj
import shapely

from groundlink.imagery.model import ModelCard
from groundlink.imagery.stored_maps import legend_of, save_map
from groundlink.imagery.stored_pairs import PairOfFiles
from tests.samples import UTM_ORIGIN, write_geotiff

UTM = "EPSG:32633"
# Left, top, right, bottom and class id, in pixels of one metre.
STREET = [(10, 10, 20, 20, 1), (40, 10, 50, 20, 4), (70, 10, 90, 20, 4), (10, 70, 20, 90, 3)]


def placed(shape, origin=UTM_ORIGIN):
    return shapely.transform(shape, lambda xy: xy * (1, -1) + origin)


def write_pair(folder, name="scene", seed=0, size=(100, 100), **place):
    return [
        write_geotiff(folder / f"{name}-{moment}.tif", 2 * seed + number, size, **place)
        for number, moment in enumerate(("pre", "post"))
    ]


def file_pair(store, pre, post, event=None):
    return PairOfFiles(store, pre, post, event).file()


def store_map(
    store, folder, boxes=STREET, *, name="scene", seed=0, size=(100, 100), event="flood",
    run="damage-1", origin=UTM_ORIGIN, crs=UTM, blank=np.s_[:0], taxonomy="xbd", models=(),
    cautions=(),
):  # fmt: skip
    """File a pair, and a map of it that holds `boxes` and no data in `blank`. Returns both ids."""
    inner = store._store(create=True)
    pair = file_pair(inner, *write_pair(folder, name, seed, size, origin=origin, crs=crs), event)
    classes, legend = np.zeros(size[::-1], np.uint8), legend_of(taxonomy)
    for left, top, right, bottom, value in boxes:
        classes[top:bottom, left:right] = value
    classes[blank] = 255
    raster = write_geotiff(folder / "map.tif", pixels=classes, origin=origin, crs=crs, nodata=255)
    shapes = np.array([placed(shapely.box(*box[:4]), origin) for box in boxes], object)
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    lon, lat = to_degrees(*shapely.get_coordinates(shapely.centroid(shapes)).T.tolist())
    buildings = pa.table(
        {
            "class": pa.array([legend[box[4] - 1].name for box in boxes], pa.string()),
            "confidence": np.full(len(boxes), 0.9),
            "area_m2": shapely.area(shapes),
            "lon": np.array(lon),
            "lat": np.array(lat),
            "geometry": pa.array(shapely.to_wkb(shapes), pa.binary()),
        }
    )
    models = models or [ModelCard("quick", "small", taxonomy, (), "both", run=run)]
    made = {"buildings": buildings, "legend": legend, "models": models, "cautions": cautions}
    saved = save_map(inner, "damage", raster, pair, "quick", **made)
    return saved, pair.id


def write_features(path, named_shapes, crs=UTM, origin=UTM_ORIGIN, source=UTM, **options):
    """Shapes given in a map's pixels, as a vector file in `crs`."""
    names, shapes = zip(*named_shapes, strict=True)
    to_crs = pyproj.Transformer.from_crs(source, crs, always_xy=True).transform
    shapes = shapely.transform(placed(np.array(shapes), origin), to_crs, interleaved=False)
    pyogrio.raw.write(
        path, shapely.to_wkb(shapes), [np.array(names, object)], ["Name"], crs=crs,
        geometry_type=shapes[0].geom_type, **options,
    )  # fmt: skip
    return path
