"""GDACS RSS feeds, as a source of events."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from groundlink.core.errors import EvidenceError
from groundlink.core.geo import EARTH_RADIUS_KM
from groundlink.ingest.entries import EventFacts, Listing
from groundlink.ingest.registry import checked
from groundlink.ingest.values import parse_number, parse_position, parse_time
from groundlink.ingest.web import MAX_DOCUMENT_BYTES
from groundlink.media.files import file_version, reading
from groundlink.media.limits import require_within

_NAMESPACES = {
    "gdacs": "http://www.gdacs.org",
    "geo": "http://www.w3.org/2003/01/geo/wgs84_pos#",
}
_KEPT = ("title", "link", "gdacs:country", "gdacs:alertlevel", "gdacs:severity")


def read_feed_file(path: Path) -> Listing:
    require_within(path, file_version(path).size, MAX_DOCUMENT_BYTES, "bytes", "Split it.")
    with reading(path):
        return read_feed(str(path), path.read_bytes())


def read_feed(source: str, content: bytes) -> Listing:
    try:
        items = ElementTree.fromstring(content).findall("channel/item")
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # Or an odd encoding.
        raise EvidenceError(source, f"the feed is not whole ({error}). Fetch it again.") from error
    listing = Listing()
    for number, item in enumerate(items, 1):
        try:
            listing.events.append(checked(_facts(item, source)))
        except ValueError as error:
            listing.fail(EvidenceError(f"{source}, item {number}", str(error)))
    return listing


def _facts(item: ElementTree.Element, source: str) -> EventFacts:
    def text(tag: str) -> str | None:
        return item.findtext(tag, "", _NAMESPACES).strip() or None

    event = text("guid") or f"{text('gdacs:eventtype') or ''}{text('gdacs:eventid') or ''}"
    starts_at, ends_at = (
        parse_time(time) if (time := text(f"gdacs:{tag}")) else None
        for tag in ("fromdate", "todate")
    )
    lon, lat = parse_position(text("geo:Point/geo:long"), text("geo:Point/geo:lat"))
    box = text("gdacs:bbox")
    return EventFacts(
        event=event,
        source=source,
        name=text("gdacs:eventname"),
        hazard=text("gdacs:eventtype") or _hazard_code(event),
        aliases=tuple(filter(None, [text("gdacs:glide")])),
        starts_at=starts_at,
        ends_at=ends_at,
        lon=lon,
        lat=lat,
        radius_km=_radius_km(box) if box and lon is not None else None,
        extra={tag.removeprefix("gdacs:"): value for tag in _KEPT if (value := text(tag))},
    )


def _hazard_code(event: str) -> str | None:
    """GDACS's ids are a code and a number, as in TC1000643."""
    return event[:2] if re.fullmatch(r"[A-Z]{2}\d+", event) else None


def _radius_km(box: str) -> int | None:
    """A cyclone's box can lie an ocean away from it, so only the box's height is used."""
    edges = [parse_number(edge) for edge in box.split()]  # West, east, south and north.
    if not (len(edges) == 4 and 0 <= edges[3] - edges[2] <= 180):
        raise ValueError(f"its box {box!r} is not four angles in order. Correct or remove it.")
    return round(math.radians(edges[3] - edges[2]) / 2 * EARTH_RADIUS_KM) or None
