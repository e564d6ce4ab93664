"""Looking at stored maps: their records, and the ground evidence beside them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from groundlink.api.base import At, Base
from groundlink.api.listing import LISTED, NotFoundError, require_page
from groundlink.core.errors import UsageError
from groundlink.core.geo import distance_km
from groundlink.store.snapshot import Snapshot

_AS_JSON = ("legend", "settings", "scores", "models")
_LISTED = "id, kind, asset, event, latest, run, method, buildings, width, height, created_at"
_MAPS = f"""
    select {_LISTED} from maps
    where ($1 is null or event = $1) and ($2 is null or asset = $2) order by created_at desc
"""
# A map's own id, else the scene's or window's latest map, with damage before other kinds.
_NAMED = """
    from maps where id = $1 or latest and asset in (
        select coalesce(parent, id) from _assets where $1 in (id, parent)
    ) order by id <> $1, kind <> 'damage', created_at desc limit 1
"""
_GROUND = f"""
    select {", ".join(LISTED)}, lon, lat from _assets where event = ? and kind <> 'satellite'
"""
_SCENE_PLACE = (
    "select lon, lat from _assets where ? in (id, parent) order by lon nulls last limit 1"
)
_NEAREST_FIRST = """
    from evidence order by distance_km nulls last, kind <> 'photo', kind <> 'video', id
    limit ? offset ?
"""


@dataclass(frozen=True)
class MapPage:
    maps: pa.Table
    total: int  # On all pages.


@dataclass(frozen=True)
class MapEvidence:
    """Evidence of the map's event. Even the nearest need not show the ground of the scene."""

    map: str
    event: str | None
    near: tuple[float, float] | None  # Where distances are measured from, if that is known.
    evidence: pa.Table
    total: int  # On all pages.


class MapBrowsing(Base):
    def maps(
        self,
        *,
        event: str | None = None,
        scene: str | None = None,
        limit: int = 60,
        offset: int = 0,
        snapshot: At = None,
    ) -> MapPage:
        """A page of damage maps, change maps and registrations, newest first."""
        require_page(limit, offset)
        at = self._snapshot(snapshot)
        rows = at.query(_MAPS, [event and registered_event(at, event), scene])
        return MapPage(rows.slice(offset, limit), len(rows))

    def map(self, id: str, *, snapshot: At = None) -> dict[str, Any]:
        """A map's row, or that of a scene's latest map, with the scene's other `layers`.

        Its `legend` gives each class's number of `buildings`, and `ungraded` have no class.
        `groups` counts the scene's satellite groups by their model-labelled severity.
        """
        at = self._snapshot(snapshot)
        row = find_map(at, id)
        counted = "select class, count(*) from _buildings where map = ? group by all"
        counts = dict(zip(*at.query(counted, [row["id"]]).to_pydict().values(), strict=True))
        for entry in row["legend"]:
            entry["buildings"] = None if row["buildings"] is None else counts.get(entry["name"], 0)
        groups = "select severity, count(*) as groups from model_severity where map = ? group by 1"
        has_pre = at.read("maps", ["pre_sha256"], matching=("id", [row["id"]]))[0][0].is_valid
        return row | {
            "has_pre": has_pre,
            "ungraded": counts.get(None, 0),
            "layers": at.query(_MAPS, [None, row["asset"]]).to_pylist() if row["asset"] else [],
            "groups": at.query(f"{groups} order by 1 desc", [row["id"]]).to_pylist(),
        }

    def map_file(self, id: str) -> Path:
        """The store's own copy of a map, as a Cloud Optimized GeoTIFF. Do not change it."""
        at = self._snapshot()
        return at.objects.path(find_map(at, id)["sha256"])

    def map_evidence(
        self,
        id: str,
        *,
        near: tuple[float, float] | None = None,
        limit: int = 60,
        offset: int = 0,
        snapshot: At = None,
    ) -> MapEvidence:
        """The ground evidence filed under a map's event, nearest first where it has a position.

        Distances run from `near` (lon, lat), by default the scene's centre.
        """
        require_page(limit, offset)
        if near and not (abs(near[0]) <= 180 and abs(near[1]) <= 90):
            raise UsageError("Give a longitude within 180 and a latitude within 90.")
        at = self._snapshot(snapshot)
        row = find_map(at, id)
        near = near or _centre(at, row)
        found = at.query(_GROUND, [row["event"]])
        distances = distance_km(*(near or (np.nan, np.nan)), found["lon"], found["lat"])
        found = found.append_column("distance_km", pa.array(distances, from_pandas=True))
        page = at.query(_NEAREST_FIRST, [limit, offset], evidence=found)
        return MapEvidence(row["id"], row["event"], near, page, len(found))


def find_map(snapshot: Snapshot, id: str) -> dict[str, Any]:
    rows = snapshot.query(_NAMED, [id]).to_pylist()
    if not rows:
        raise NotFoundError(
            f"The store has no map {id!r}, and no mapped scene of that id. "
            "`groundlink damage maps STORE` lists the maps."
        )
    return rows[0] | {name: json.loads(rows[0][name]) for name in _AS_JSON}


def registered_event(snapshot: Snapshot, name: str) -> str:
    from groundlink.ingest.registry import Registry

    return Registry(snapshot).require(name)


def _centre(snapshot: Snapshot, map: dict[str, Any]) -> tuple[float, float] | None:
    """A scene with no coordinates may still have the position that its source gave."""
    places = [map, *snapshot.query(_SCENE_PLACE, [map["asset"]]).to_pylist()]
    return next(((p["lon"], p["lat"]) for p in places if p["lon"] is not None), None)
