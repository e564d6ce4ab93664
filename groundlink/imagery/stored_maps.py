"""Keeping a map in the store, with its run and its buildings."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import rasterio.features
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from groundlink.core.damage_classes import damage_taxonomy
from groundlink.core.errors import EvidenceError
from groundlink.imagery.model import ModelCard
from groundlink.imagery.stored_pairs import StoredPair
from groundlink.ingest.entries import digest_of
from groundlink.media.georef import Georef
from groundlink.media.ground import from_pixels, to_lon_lat, to_wkt
from groundlink.media.parts import Crop, parse_part, reduced
from groundlink.media.rasters import Raster, open_raster
from groundlink.store.store import Store

MapKind = Literal["damage", "change", "match"]

_SURVEY_SIDE = 1024  # Nodata is outlined on at most this many samples a side.
_CHUNK = 10_000  # Outlines that are in memory at a time.
_SMOOTHING_PIXELS = 1.0  # A traced outline is a staircase, and most of its corners say nothing.


@dataclass(frozen=True)
class MapClass:
    value: int
    name: str
    colour: str  # "#rrggbb".
    severity: str | None = None


def legend_of(taxonomy: str) -> list[MapClass]:
    """A damage taxonomy's classes, but for the background."""
    known = damage_taxonomy(taxonomy)
    return [
        MapClass(value, name, f"#{bytes(known.colours[value]).hex()}", known.severity[value])
        for value, name in enumerate(known.classes)
        if value
    ]


def save_map(
    store: Store,
    kind: MapKind,
    raster: Path,
    pair: StoredPair,
    method: str,
    *,
    settings: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    buildings: pa.Table | None = None,
    legend: Sequence[MapClass] = (),
    models: Sequence[ModelCard] = (),
    cautions: Sequence[str] = (),
) -> str:
    """Store a copy of a GeoTIFF, and return the map's id. An equal request's map is replaced.

    The raster holds classes, with 0 for nothing; of a match, it is the warped image. Without
    coordinates it must span the same ground as the post image. Without `models`, the map is also
    a new row of `runs`, under its own id.
    """
    runs = [card.run for card in models if card.run]
    sha256 = store.objects.put_file(raster)
    id = map_id(kind, pair, runs, method, settings)
    made_from = {"post_sha256": pair.post_sha256, "pre_sha256": pair.pre_sha256}
    with open_raster(store.objects.path(sha256)) as kept:
        place = _place(kept)
        if buildings is not None:
            buildings = _building_rows(buildings, kept, pair, legend)
            shared = {"map": id, "scene": pair.id} | made_from
            for name, value in shared.items():
                column = pa.repeat(pa.scalar(value, pa.string()), len(buildings))
                buildings = buildings.append_column(name, column)
    row = {
        "id": id,
        "kind": kind,
        "asset": pair.id,
        "run": runs[0] if runs else id,
        "runs": runs or [id],
        "method": method,
        "trained_on": sorted({event for card in models for event in card.events}),
        "cautions": list(cautions),
        "buildings": None if buildings is None else len(buildings),
        "legend": json.dumps([asdict(entry) for entry in legend]),
        "settings": json.dumps(dict(settings or {})),
        "scores": json.dumps(dict(scores or {})),
        "models": json.dumps([asdict(card) for card in models]),
        "sha256": sha256,
    }
    with store.commit(kind) as commit:
        if gone := commit.withdrawn.bar_to(pair.id, [pair.post_sha256]):
            commit.discard([sha256])
        else:
            commit.require_objects([sha256])
            commit.end("buildings", [{"map": id}])
            commit.put("maps", [row | place | made_from | {"created_at": commit.time}])
            commit.put("buildings", [] if buildings is None else buildings)
            if not runs:
                commit.put("runs", [_run_of(row, commit.base.number) | {"created_at": commit.time}])
    if gone:
        raise EvidenceError(gone.id, "it was withdrawn meanwhile, so its map is not stored.")
    return id


def map_id(
    kind: MapKind,
    pair: StoredPair,
    runs: Sequence[str],
    method: str,
    settings: Mapping[str, Any] | None,
) -> str:
    """Equal for equal requests, so that a batch can tell what it has done."""
    made_from = digest_of(pair.id, pair.post_sha256, pair.pre_sha256)
    return f"{kind}-map-{digest_of(made_from, list(runs), method, dict(settings or {}))[:12]}"


def _run_of(row: Mapping[str, Any], snapshot: int) -> dict[str, Any]:
    """It has no weights, and was fitted to nothing."""
    return {
        "id": row["id"],
        "task": row["kind"],
        "method": row["method"],
        "snapshot": snapshot,
        "settings": row["settings"],
        "spaces": "{}",
        "validation": row["scores"],
        "classes": [],
        "assets": [],
    }


def _place(raster: Raster) -> dict[str, Any]:
    whole, georef = raster.whole, raster.georef
    place: dict[str, Any] = {"width": whole.width, "height": whole.height}
    if georef is None:
        return place
    size = reduced(whole.size, -(-max(whole.size) // _SURVEY_SIDE))
    valid = ~np.ma.getmaskarray(raster.read((1,), whole, size))[0]
    scale = Affine.scale(whole.width / size[0], whole.height / size[1])
    pieces = rasterio.features.shapes(valid.view(np.uint8), valid, transform=scale)
    covered = shapely.MultiPolygon([shapely.geometry.shape(piece) for piece, _ in pieces])
    # Straight edges curve in longitude and latitude.
    covered = covered.simplify(scale.a).segmentize(max(whole.size) / 8)
    outline = to_lon_lat(from_pixels(np.array([covered]), georef), georef.crs)
    _, lon, lat = georef.locate(whole)
    return place | {"lon": lon, "lat": lat, "footprint": to_wkt(outline)[0].as_py()}


def _building_rows(
    found: pa.Table, raster: Raster, pair: StoredPair, legend: Sequence[MapClass]
) -> pa.Table:
    chunks = (found.slice(start, _CHUNK) for start in range(0, len(found) or 1, _CHUNK))
    placed = pa.concat_tables(_placed(chunk["geometry"], raster.georef) for chunk in chunks)
    pixels = np.array([placed["x"], placed["y"]])
    severity = {entry.name: entry.severity for entry in legend}
    derived = {
        "building": pa.arange(1, len(found) + 1),
        "asset": pa.array(_windows_at(pixels, raster.whole.size, pair), pa.string()),
        "severity": pa.array(map(severity.get, found["class"].to_pylist()), pa.string()),
    }
    given = {name: found[name] for name in ("class", "confidence", "area_m2", "lon", "lat")}
    return pa.table(given | derived | {name: placed[name] for name in placed.column_names})


def _placed(outlines: pa.ChunkedArray, georef: Georef | None) -> pa.Table:
    """`outlines` are WKB in the map's coordinates, or in its pixels if it has none."""
    shapes = shapely.from_wkb(outlines.to_numpy())
    inside = shapely.point_on_surface(shapes)
    pixels = np.array([shapely.get_x(inside), shapely.get_y(inside)])
    footprints = pa.nulls(len(shapes), pa.string())
    if georef and len(shapes):
        pixels = georef.to_pixels(pixels, georef.crs)
        tolerance = _SMOOTHING_PIXELS * abs(georef.transform.determinant) ** 0.5
        footprints = to_wkt(to_lon_lat(shapely.simplify(shapes, tolerance), georef.crs))
    return pa.table({"x": pixels[0], "y": pixels[1], "footprint": footprints})


def _windows_at(
    pixels: NDArray[np.float64], size: tuple[int, int], pair: StoredPair
) -> NDArray[np.object_]:
    """The id of the scene's window at each of the map's pixels."""
    ids = np.full(pixels.shape[1], None, object)
    for row in pair.rows:
        if row["part"] and isinstance(crop := parse_part(row["part"]), Crop):
            box = crop.within(size)
            offsets = pixels.T - (box.x, box.y)
            ids[((offsets >= 0) & (offsets < box.size)).all(axis=1)] = row["id"]
        else:
            ids[:] = row["id"]
    return ids
