"""Summaries of stored maps, for relief access and clearance."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from groundlink.api.base import At, Base, StrPath
from groundlink.api.files import FORMATS, format_of, write_table
from groundlink.api.map_browsing import find_map, registered_event
from groundlink.api.pairs import require_outputs
from groundlink.core.errors import UsageError
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot, literal

if TYPE_CHECKING:
    from groundlink.imagery.summaries import Mapped

FARTHEST_FROM_ROAD_M = 10_000

_FOUND = ["class", "area_m2", "lon", "lat", "footprint"]
_LATEST = """
    select id, kind, footprint, legend, sha256, cautions, created_at from maps
    where latest and kind = 'damage' and ($1 is null or event = $1)
"""


@dataclass(frozen=True)
class Summary:
    rows: pa.Table  # The total; then each zone and all zones; then each road and all roads.
    classes: list[str]
    maps: list[str]
    cautions: list[str]  # Those of the maps.
    out: str | None


@dataclass(frozen=True)
class Instances:
    """Candidates only: objects that touch form one instance, so check them before use."""

    instances: pa.Table
    out: str | None


class MapSummaries(Base):
    def damage_summarise(
        self,
        *ids: str,
        event: str | None = None,
        zones: StrPath | None = None,
        roads: StrPath | None = None,
        within_m: float = 20.0,
        zone_layer: str | None = None,
        zone_name: str | None = None,
        road_layer: str | None = None,
        road_name: str | None = None,
        out: StrPath | None = None,
        snapshot: At = None,
    ) -> Summary:
        """Counts, areas and densities by class, of these maps or of each scene's latest.

        `zones` and `roads` are vector files, and `zone_name` and `road_name` their naming fields.
        A building is along a road if it comes `within_m` metres of the line.
        """
        from groundlink.imagery.summaries import Census, as_table
        from groundlink.imagery.summary_places import read_roads, read_zones

        at = self._snapshot(snapshot)
        require_outputs([(out, FORMATS)], (zones, roads), self._location)
        if not 0 < within_m <= FARTHEST_FROM_ROAD_M:
            raise UsageError(f"--within-m is {within_m}. Give over 0, up to 10,000 metres.")
        maps = _chosen(at, ids, event)
        if (zones or roads) and (unplaced := [m["id"] for m in maps if not m["footprint"]]):
            raise UsageError(
                f"The map {unplaced[0]!r} has no coordinates, so no zone or road can be laid on "
                "it. Map a pair of GeoTIFFs, or choose other maps by their ids or with --event."
            )
        classes = [entry["name"] for entry in maps[0]["legend"]]
        divisible = not any(entry["severity"] for entry in maps[0]["legend"])
        census = Census([_mapped(at, row, divisible) for row in maps], classes, divisible)
        rows = [census.total()]
        if zones:
            rows += census.by_zone(read_zones(zones, zone_layer, zone_name))
        if roads:
            rows += census.along_roads(read_roads(roads, road_layer, road_name), within_m)
        table = as_table(rows)
        cautions = [f"{m['id']}: {caution}" for m in maps for caution in m["cautions"]]
        return Summary(table, classes, [m["id"] for m in maps], cautions, _written(table, out))

    def damage_instances(
        self,
        id: str,
        *,
        labelled: bool = False,
        taxonomy: str | None = None,
        out: StrPath | None = None,
        snapshot: At = None,
    ) -> Instances:
        """Each connected region of one class in a map, with its box in pixels, as in WD-CD.

        With `labelled`, those of a stored tile's own mask instead, in the classes of `taxonomy`.
        """
        at = self._snapshot(snapshot)
        require_outputs([(out, FORMATS)], (), self._location)
        if taxonomy and not labelled:
            raise UsageError("A map has its own classes. Give --taxonomy only with --labelled.")
        if labelled:
            table = _labelled_instances(at, id, taxonomy)
        else:
            table = _instances(at, _with_classes(find_map(at, id)))
        return Instances(table, _written(table, out))


def _chosen(snapshot: Snapshot, ids: Sequence[str], event: str | None) -> list[dict[str, Any]]:
    """Newest first."""
    if ids and event:
        raise UsageError("Choose the maps either by their ids or with --event.")
    if ids:
        found = (_with_classes(find_map(snapshot, id)) for id in ids)
        maps = list({row["id"]: row for row in found}.values())
    else:
        rows = snapshot.query(_LATEST, [event and registered_event(snapshot, event)]).to_pylist()
        maps = [row | {"legend": json.loads(row["legend"])} for row in rows]
    if not maps:
        raise UsageError("There is no damage map to summarise. Run `groundlink damage predict`.")
    if other := next((m for m in maps if m["legend"] != maps[0]["legend"]), None):
        raise UsageError(
            f"The maps {maps[0]['id']!r} and {other['id']!r} have different classes. "
            "Choose maps of one kind, by their ids or with --event."
        )
    return sorted(maps, key=lambda row: row["created_at"], reverse=True)


def _with_classes(map: dict[str, Any]) -> dict[str, Any]:
    if not map["legend"]:
        raise UsageError(f"{map['id']!r} has no classes. Name a damage map or a change map.")
    return map


def _mapped(snapshot: Snapshot, map: dict[str, Any], divisible: bool) -> Mapped:
    from groundlink.imagery.summaries import Mapped

    if divisible:
        return Mapped(map["footprint"], _instances(snapshot, map).select(_FOUND))
    # A user's footprint has no class where the images show too little of it.
    graded = snapshot.read(
        "buildings", _FOUND, where="class is not null", matching=("map", [map["id"]])
    )
    return Mapped(map["footprint"], graded)


def _instances(snapshot: Snapshot, map: dict[str, Any]) -> pa.Table:
    from groundlink.imagery.instances import instances_of_map

    names = {entry["value"]: entry["name"] for entry in map["legend"]}
    return instances_of_map(snapshot.objects.path(map["sha256"]), names)


def _labelled_instances(snapshot: Snapshot, id: str, taxonomy: str | None) -> pa.Table:
    from groundlink.imagery.datasets import read_tiles
    from groundlink.imagery.instances import instances_of_mask
    from groundlink.imagery.scenes.sources import Source

    tiles = read_tiles(snapshot, None, taxonomy, "post", f"id = {literal(id)}")
    if not tiles or (mask := tiles[0].mask) is None:
        raise UsageError(f"{id!r} has no mask in these classes. The `masks` view lists the tiles.")
    example = tiles.examples[0]
    georef = Source(Locator(snapshot).locate(*example.post)).georef
    names = dict(enumerate(tiles.taxonomy.classes[1:], start=1))
    return instances_of_mask(mask, names, georef and georef.of_grid(georef.grid(example.crop.box)))


def _written(table: pa.Table, out: StrPath | None) -> str | None:
    if not out:
        return None
    # An outline is too long for a spreadsheet's cell.
    write_table(table.drop_columns("footprint") if format_of(out) == "csv" else table, out)
    return str(out)
