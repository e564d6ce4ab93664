"""events.csv: one row for each event."""

import json
import re
from contextlib import suppress
from pathlib import Path

from groundlink.core.records import Failure
from groundlink.ingest.entries import EventFacts, Listing, printable
from groundlink.ingest.manifest import POSITION_SYNONYMS
from groundlink.ingest.registry import checked, name_key
from groundlink.ingest.tables import TABLE_SUFFIXES, NoHeaderError, read_table
from groundlink.ingest.values import day_comes_first, given, parse_km, parse_position, parse_time

_COLUMNS = ("event", "hazard", "name", "aliases", "start", "end", "lon", "lat", "radius_km")
_SYNONYMS = POSITION_SYNONYMS | {
    "event id": "event",
    "alias": "aliases",
    "radius": "radius_km",
    **dict.fromkeys(("start date", "starts at"), "start"),
    **dict.fromkeys(("end date", "ends at"), "end"),
    **dict.fromkeys(("hazard type", "disaster type"), "hazard"),
}


def is_named_events(path: Path) -> bool:
    return path.stem.lower() == "events" and path.suffix.lower() in TABLE_SUFFIXES


def read_event_table(path: Path) -> Listing:
    """Raises NoHeaderError if the table is not one of events."""
    table = read_table(
        path, _COLUMNS, ("event",) if is_named_events(path) else ("hazard",), _SYNONYMS
    )
    if "event" not in table.columns:  # A survey of households may have a hazard and a name too.
        raise NoHeaderError(path, "no column is named 'event'. Add one if this lists events.")
    day_first = day_comes_first([*table.column("start"), *table.column("end")])
    listing = Listing(failed=table.failed, claimed={path})
    first_said: dict[str, EventFacts] = {}
    for row in table.rows:
        if "hazard" not in row.cells and row.cells.get("event", "").strip().lower() == "total":
            listing.skip(table.name_row(row), "it is a row of totals.")
            continue
        try:
            facts = checked(_facts(row.cells, str(path), day_first))
            if first_said.setdefault(name_key(facts.event), facts) != facts:
                raise ValueError("an earlier row says otherwise of this event. Keep one of them.")
        except ValueError as error:
            listing.failed.append(Failure(table.name_row(row, row.cells.get("event")), str(error)))
    listing.events = list(first_said.values())
    return listing


def _facts(cells: dict[str, str], source: str, day_first: bool | None) -> EventFacts:
    event, hazard, name, aliases, start, end, lon, lat, radius = (
        given(cells.get(column), "none", "unknown", "ongoing") for column in _COLUMNS
    )
    position = parse_position(lon, lat)
    return EventFacts(
        event=event or name or "",
        source=source,
        name=name,
        hazard=hazard,
        aliases=_aliases(aliases) if aliases else (),
        starts_at=parse_time(start, day_first) if start else None,
        ends_at=parse_time(end, day_first, is_end=True) if end else None,
        lon=position[0],
        lat=position[1],
        radius_km=parse_km(radius) if radius else None,
        extra={name: cell.strip() for name, cell in cells.items() if name not in _COLUMNS},
    )


def _aliases(cell: str) -> tuple[str, ...]:
    names = re.split(r"[;|\n]" if re.search(r"[;|\n]", cell) else ",", cell)
    if cell.startswith("["):  # A list from JSON or Parquet.
        with suppress(ValueError, RecursionError):
            names = [printable(str(name)) for name in json.loads(cell)]
    return tuple(name.strip() for name in names if name.strip())
