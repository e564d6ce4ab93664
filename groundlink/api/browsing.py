"""Looking through the assets: pages of them, their pictures and media, and events' coverage."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from cachetools import LRUCache

from groundlink.api import renditions
from groundlink.api.base import Base
from groundlink.api.catalogue import Catalogue, Filters, Row
from groundlink.api.confined_sql import ConfinedSql
from groundlink.api.listing import LISTED, require_page
from groundlink.core.errors import UsageError
from groundlink.core.records import Interval
from groundlink.ingest.names import is_media_name
from groundlink.store.locator import Locator
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot

Renditions = LRUCache[tuple[Any, ...], bytes]

LARGEST_PICTURE = 2048  # Pixels on the long side.
LONGEST_CLIP = 120.0  # Seconds.
MOST_PLACES = 5000

_RENDITION_BYTES = 256 << 20
_FILE = ("id", "kind", "path", "sha256", "part", "linked", "duration", "has_video", "has_audio")
_PRE_FILE = ("pre_path", "pre_sha256", "pre_part")
_PLACES = f"""
    with located as materialized (
        select id, kind, event, footprint, lon, lat
        from _assets where lon is not null and ($1 is null or event = $1)
    )
    select id, kind, event, coalesce(footprint, format('POINT ({{}} {{}})', lon, lat)) as wkt,
           (select count(*) from located) as total
    from (from located order by hash(id) limit {MOST_PLACES}) order by hash(id)
"""


@dataclass(frozen=True)
class Page:
    assets: pa.Table
    total: int  # On all pages.
    next: str | None  # The `after` of the next page.
    snapshot: int


@dataclass(frozen=True)
class Media:
    path: Path
    name: str  # Its hash, with the source's suffix if that is one of a media file.
    playable_type: str | None  # Set for a recording that browsers play as it is.


@dataclass(frozen=True)
class Coverage:
    kinds: pa.Table  # event, kind, assets, located, dated. The unassigned have a null event.
    days: pa.Table  # event, day, assets: by the day of capture.
    snapshot: int


class Browsing(Base):
    """Renditions are kept in memory only, and reached only through the newest snapshot."""

    def __init__(self, store: Base) -> None:
        super().__init__(store._location)
        self._opened = store._store()
        self._confined = ConfinedSql(self._opened.folder.address)
        self._listed: Catalogue | None = None
        self._renditions: Renditions = LRUCache(_RENDITION_BYTES, getsizeof=len)
        self._browsing = threading.Lock()

    def assets(self, filters: Filters, *, after: str | None, limit: int) -> Page:
        """A page of assets in the order of their ids, from the first id above `after`."""
        require_page(limit)
        catalogue = self._catalogue()
        chosen = catalogue.select(filters)
        start = catalogue.start_after(chosen, after)
        rows = catalogue.rows(chosen[start : start + limit], LISTED)
        last = rows["id"][-1].as_py() if start + limit < len(chosen) else None
        return Page(rows, len(chosen), last, catalogue.snapshot.number)

    def facets(self) -> dict[str, list[Row]]:
        """The commonest events, kinds, sources and licences, with their numbers of assets."""
        return self._catalogue().facets

    def asset(self, id: str) -> Row:
        """An asset's row, or that of a segment's recording with the segment's `start` and `end`."""
        columns = [name for name in TABLES["assets"].columns if name != "digest"]
        row, interval = self._catalogue().observation(id, columns)
        if row["kind"] == "transcript" and row["parent"]:
            interval = Interval.from_part(row["part"])
        start, end = interval or (None, None)
        return row | {"start": start, "end": end}

    def thumbnail(self, id: str, size: int = 384, *, pre: bool = False) -> bytes:
        """A JPEG of a photo, a scene or its `pre` image, a video's frame, or a sound's waveform."""
        if not 16 <= size <= LARGEST_PICTURE:
            raise UsageError(f"The size is {size}. Ask for 16 to {LARGEST_PICTURE} pixels.")
        catalogue = self._catalogue()
        row, interval = catalogue.observation(id, [*_FILE, *_PRE_FILE])
        if pre:
            row |= {name.removeprefix("pre_"): row[name] for name in _PRE_FILE}
        if row["kind"] not in ("satellite", "photo", "video", "audio") or not row["sha256"]:
            raise UsageError(f"{id!r} has no {'pre image' if pre else 'picture'}.")
        shown = interval or Interval(0, row["duration"] or 0)

        def draw(path: Path) -> bytes:
            if row["kind"] in ("satellite", "photo"):
                return renditions.still(path, row["part"] or "", size)
            if row["kind"] == "video" and row["has_video"]:
                return renditions.frame(path, shown.start + min(1, shown.end - shown.start), size)
            return renditions.waveform(path, shown, size)

        return self._rendition(catalogue, row, (shown, size), draw)

    def media(self, id: str) -> Media:
        """The file of an asset, or of a segment's recording, as it came."""
        catalogue = self._catalogue()
        row, _ = catalogue.observation(id, _FILE)
        path = _locate(catalogue, row)
        media_type = renditions.playable_type(path) if row["kind"] in ("video", "audio") else None
        return Media(path, inert_name(row["sha256"], row["path"]), media_type)

    def clip(self, id: str, start: float | None = None, end: float | None = None) -> bytes:
        """An MP4 that any browser plays: of a segment, or of up to 120 s of a recording."""
        catalogue = self._catalogue()
        row, interval = catalogue.observation(id, _FILE)
        if row["kind"] not in ("video", "audio"):
            raise UsageError(f"{id!r} is no recording, so it has no clip.")
        whole = interval or Interval(0, row["duration"])
        start = whole.start if start is None else start
        end = min(whole.end, start + LONGEST_CLIP) if end is None else end
        if not 0 < round(end - start, 3) <= LONGEST_CLIP:
            raise UsageError(f"Give a start and an end at most {LONGEST_CLIP:g} s after it.")
        cut = Interval(start, end)
        return self._rendition(catalogue, row, (cut,), lambda path: renditions.clip(path, cut))

    def coverage(self) -> Coverage:
        """How much evidence of each kind every event has, and when it was captured."""
        catalogue = self._catalogue()
        return catalogue.remembered("coverage", partial(_coverage, catalogue.snapshot))

    def places(self, event: str | None = None) -> Row:
        """Footprints and positions as GeoJSON. Of more than 5,000, a fixed sample of `total`."""
        import shapely

        catalogue = self._catalogue()
        sample = partial(catalogue.snapshot.query, _PLACES, [event])
        located = catalogue.remembered(("places", event), sample)
        shapes = shapely.from_wkt(located["wkt"].to_numpy())
        described = located.select(["id", "kind", "event"]).to_pylist()
        features = [
            {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": row}
            for shape, row in zip(shapes, described, strict=True)
        ]
        total = located["total"][0].as_py() if features else 0
        return {"type": "FeatureCollection", "features": features, "total": total}

    def _catalogue(self) -> Catalogue:
        with self._browsing:
            snapshot, listed = self._snapshot(), self._listed
            if listed is None or listed.snapshot is not snapshot:
                listed = self._listed = Catalogue(snapshot, self._confined)
                for key in [key for key in self._renditions if key[0] not in listed]:
                    del self._renditions[key]
            return listed

    def _rendition(
        self, catalogue: Catalogue, row: Row, form: tuple[Any, ...], make: Callable[[Path], bytes]
    ) -> bytes:
        key = row["id"], row["sha256"], row["part"], *form
        with self._browsing:
            content = self._renditions.get(key)
        if content is None:
            content = make(_locate(catalogue, row))
            with self._browsing:
                if len(content) <= _RENDITION_BYTES and self._listed is catalogue:
                    self._renditions[key] = content
        return content


def inert_name(sha256: str, path: str) -> str:
    """A name for a copy of a file, under which it opens as media or not at all."""
    return sha256 + (Path(path).suffix.lower() if is_media_name(path) else "")


def _coverage(snapshot: Snapshot) -> Coverage:
    kinds = snapshot.query("""
        select event, kind, count(*) as assets, count(lon) as located,
               count(captured_at) as dated
        from _assets group by all order by all
    """)
    days = snapshot.query("""
        select event, captured_at::date as day, count(*) as assets
        from _assets where captured_at is not null group by all order by all
    """)
    return Coverage(kinds, days, snapshot.number)


def _locate(catalogue: Catalogue, row: Row) -> Path:
    if row["path"] is None:
        raise UsageError(f"{row['id']!r} is only text, and has no file.")
    return Locator(catalogue.snapshot).locate(row["sha256"], row["path"], row["linked"])
