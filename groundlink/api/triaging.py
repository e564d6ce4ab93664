"""The workbench's queue of unassigned assets, each with its suggested event."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.api.browsing import Browsing
from groundlink.api.catalogue import Catalogue, Filters, Row
from groundlink.api.listing import LISTED, require_page
from groundlink.retrieval.suggestions import Suggester

_BYTES_AN_ASSET = 200  # Its judgement and its row, roughly.


@dataclass(frozen=True)
class Queue:
    assets: list[Row]
    total: int
    unencoded: int  # Candidates that have no features yet, and so no suggestion.
    snapshot: int


@dataclass(frozen=True)
class _Line:
    """All of a queue, from which its pages are cut."""

    suggester: Suggester
    ids: pa.ChunkedArray  # The suggester's, and then those that it has nothing to say of.
    nbytes: int


class Triaging(Browsing):
    def triage(self, filters: Filters, *, offset: int, limit: int) -> Queue:
        """Unassigned assets, the surest `suggestion` first. A rejected one is never made again."""
        require_page(limit, offset)
        catalogue = self._catalogue()
        line = catalogue.remembered(("triage", filters), partial(self._line, catalogue, filters))
        found, ids = line.suggester, line.ids[offset : offset + limit].to_pylist()
        rows = catalogue.rows([catalogue.position(id) for id in ids], LISTED).to_pylist()
        unjudged = dict.fromkeys(("suggestion", "probability", "basis"))
        assets = {row["id"]: row | unjudged | {"rejected": []} for row in rows}
        for s in found.explained(found.table[offset : offset + limit]):
            assets[s.id] |= {"suggestion": s.event, "probability": s.probability, "basis": s.basis}
        rejections = catalogue.snapshot.read("rejections", matching=("asset", ids))
        for row in rejections.sort_by("event").to_pylist():
            assets[row["asset"]]["rejected"].append(row["event"])
        page = [assets[id] for id in ids]
        return Queue(page, len(line.ids), found.unencoded, catalogue.snapshot.number)

    def _line(self, catalogue: Catalogue, filters: Filters) -> _Line:
        at = catalogue.snapshot
        ids = at.read("assets", ["id"], where="event is null")["id"]
        chosen = catalogue.ids_where(filters) if filters.condition else None
        if chosen is not None:
            ids = ids.filter(pc.is_in(ids, chosen))
        engine = self._engine()
        if engine.snapshot is not at:  # A commit has come between.
            engine = self._engine(at.number)
        found = Suggester(engine, engine.run_for("link", "siavt"), chosen)
        suggested = found.table["id"].combine_chunks()
        rest = ids.filter(pc.invert(pc.is_in(ids, suggested))).combine_chunks().sort()
        return _Line(found, pa.chunked_array([suggested, rest]), _BYTES_AN_ASSET * len(ids))
