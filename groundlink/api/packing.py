"""Evidence packs: chosen evidence with its provenance, in files that are safe to pass on."""

from __future__ import annotations

import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from groundlink.api.base import At, Base, StrPath
from groundlink.api.files import format_of, require_outside, write_table
from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError
from groundlink.core.records import Failure

if TYPE_CHECKING:
    from groundlink.retrieval.hits import Hit

MOST_ITEMS = 500

# Paths and the source's own columns are left out: they can name people and places.
_COLUMNS = pa.schema(
    dict.fromkeys(("id", "asset", "kind", "event", "source", "licence"), pa.string())
    | dict.fromkeys(("sha256", "pre_sha256", "text", "query", "basis"), pa.string())
    | dict.fromkeys(("score", "start", "end", "lon", "lat"), pa.float64())
    | dict.fromkeys(("position", "footprint"), pa.string())
    | {"captured_at": pa.timestamp("us", tz="UTC"), "snapshot": pa.int64()}
)


@dataclass(frozen=True)
class Pick:
    """An asset or segment for a pack, with what a search said of it."""

    id: str
    query: str | None = None
    score: float | None = None
    basis: str | None = None


@dataclass(frozen=True)
class PackReport:
    items: int
    out: str
    snapshot: int
    failed: list[Failure]


class Packing(Base):
    def pack(
        self,
        picks: Iterable[str | Pick | Hit],
        out: StrPath,
        *,
        title: str = "Evidence pack",
        note: str = "",
        exact_positions: bool = False,
        originals: bool = False,
        snapshot: At = None,
    ) -> PackReport:
        """Write a self-contained .html report, or a .zip of it with GeoJSON and CSV.

        Pictures and clips are encoded afresh with no tags, and the positions of ground evidence
        are rounded to 0.1°. `originals` adds the files as they came, EXIF and all.
        """
        from groundlink.api.pack_items import PackItems

        format = format_of(out, ("zip", "html"))
        require_outside(self._location, out)
        if originals and format != "zip":
            raise UsageError("Only a .zip can hold the original files. Export a zip.")
        chosen = {pick.id: pick for pick in _as_picks([picks] if isinstance(picks, str) else picks)}
        if not 1 <= len(chosen) <= MOST_ITEMS:
            raise UsageError(f"A pack holds 1 to {MOST_ITEMS} items, not {len(chosen):,}.")
        source = PackItems(self, snapshot)
        items, failed, number = source.items(list(chosen.values()), exact_positions)
        if not items:
            raise UsageError(f"Nothing could be packed. {failed[0].reason}")
        report = _render(
            title=title,
            note=note,
            items=items,
            failed=failed,
            snapshot=number,
            made_at=datetime.now(UTC),
            exact_positions=exact_positions,
            originals=originals,
        )
        with replacing(out) as draft:
            if format == "html":
                draft.write_text(report, "utf-8")
            else:
                _write_archive(draft, report, items, source.originals(items) if originals else {})
        return PackReport(len(items), str(out), number, failed)


def _as_picks(picks: Iterable[str | Pick | Hit]) -> Iterator[Pick]:
    for pick in picks:
        if isinstance(pick, str | Pick):
            yield Pick(pick) if isinstance(pick, str) else pick
        else:
            yield from (Pick(id, None, pick.score, pick.basis) for id in pick.members or [pick.id])


def _render(**values: Any) -> str:
    from jinja2 import Environment, PackageLoader

    templates = Environment(loader=PackageLoader("groundlink.api"), autoescape=True)
    return templates.get_template("pack.html").render(**values)


def _write_archive(
    path: Path, report: str, items: Sequence[dict[str, Any]], originals: dict[str, Path]
) -> None:
    table = pa.Table.from_pylist(list(items), _COLUMNS)
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
    ):
        archive.writestr("report.html", report)
        for name in ("evidence.csv", "evidence.geojson"):
            write_table(table, Path(folder, name))
            archive.write(Path(folder, name), name)
        for name, original in originals.items():
            archive.write(original, name, zipfile.ZIP_STORED)
