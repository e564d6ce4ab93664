"""Evidence packs: chosen evidence with its provenance, in files that are safe to pass on."""

from __future__ import annotations

import base64
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from groundlink.api.base import At, StrPath
from groundlink.api.browsing import Browsing, inert_name
from groundlink.api.files import format_of, write_table
from groundlink.core.drafts import replacing
from groundlink.core.errors import GroundlinkError, UsageError
from groundlink.core.records import Failure
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot

if TYPE_CHECKING:
    from groundlink.retrieval.hits import Hit

MOST_ITEMS = 500
MOST_BYTES = 512 << 20  # Of the pictures and clips in the report, which is made in memory.

_EMBEDDED = ("picture", "pre_picture", "clip")
_PICTURE_SIDE = 1280
_CLIP_SECONDS = 35.0  # A whole segment, even with the remainder of its recording.
_COARSE_DIGITS = 1  # Of a degree: about 11 km.
_DISTANCE = re.compile(r"\b\d[\d.,]{0,12} k?m\b")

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


class Packing(Browsing):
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
        format = format_of(out, ("zip", "html"))
        if originals and format != "zip":
            raise UsageError("Only a .zip can hold the original files. Export a zip.")
        chosen = {pick.id: pick for pick in _as_picks([picks] if isinstance(picks, str) else picks)}
        if not 1 <= len(chosen) <= MOST_ITEMS:
            raise UsageError(f"A pack holds 1 to {MOST_ITEMS} items, not {len(chosen):,}.")
        source = self if snapshot is None else _AsOf(self, snapshot)
        items, failed, number = source._items(list(chosen.values()), exact_positions)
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
                _write_archive(draft, report, items, source._originals(items) if originals else {})
        return PackReport(len(items), str(out), number, failed)

    def _items(
        self, picks: Sequence[Pick], exact_positions: bool
    ) -> tuple[list[dict[str, Any]], list[Failure], int]:
        media: dict[Pick, dict[str, Any]] = {}
        items, failed, size = [], [], 0
        for pick in picks:
            try:
                media[pick] = self._media(pick.id)
            except GroundlinkError as error:
                failed.append(Failure(pick.id, str(error)))
                continue
            size += sum(len(media[pick].get(name, "")) for name in _EMBEDDED)
            if size > MOST_BYTES:
                raise UsageError(f"The pack is over {MOST_BYTES >> 20} MiB. Pick fewer recordings.")
        # Clips can take minutes, so the records are read last: what was withdrawn since stays out.
        snapshot = self.newest_snapshot()
        for pick, shown in media.items():
            try:
                row = self.asset(pick.id)
            except GroundlinkError as error:
                failed.append(Failure(pick.id, str(error)))
                continue
            item = row | vars(pick) | shown | {"asset": row["id"], "snapshot": snapshot}
            item["position"] = None if row["lon"] is None else "as recorded"
            items.append(item if exact_positions else _coarsened(item))
        return items, failed, snapshot

    def _media(self, id: str) -> dict[str, Any]:
        row = self.asset(id)
        item: dict[str, Any] = {}
        if row["kind"] in ("satellite", "photo", "video", "audio"):
            item["picture"] = _base64(self.thumbnail(id, _PICTURE_SIDE))
        if row["pre_sha256"]:
            item["pre_picture"] = _base64(self.thumbnail(id, _PICTURE_SIDE, pre=True))
        if row["kind"] in ("video", "audio"):
            item["start"] = start = row["start"] or 0.0
            item["end"] = end = min(row["end"] or row["duration"], start + _CLIP_SECONDS)
            item["clip"] = _base64(self.clip(id, start, end))
        return item

    def _originals(self, items: Sequence[dict[str, Any]]) -> dict[str, Path]:
        """By their names in the archive, which are their hashes."""
        locator, files = Locator(self._snapshot()), {}
        for item in items:
            for sha256, path in (
                (item["sha256"], item["path"]),
                (item["pre_sha256"], item["pre_path"]),
            ):
                if path:
                    name = f"originals/{inert_name(sha256, path)}"
                    files[name] = locator.locate(sha256, path, item["linked"])
        return files


def _coarsened(item: dict[str, Any]) -> dict[str, Any]:
    """A distance from a scene gives a place away, whichever of the two was the query.

    So does a score, which falls with distance. A "scene" with no footprint may be a drone's photo.
    """
    clauses = (item["basis"] or "").split("; ")
    kept = [clause for clause in clauses if not _DISTANCE.search(clause)]
    item = item | {"basis": "; ".join(kept) or None}
    if item["lon"] is not None or kept != clauses:
        item["score"] = None
    if item["lon"] is not None and not (item["kind"] == "satellite" and item["footprint"]):
        item |= {name: round(item[name], _COARSE_DIGITS) for name in ("lon", "lat")}
        item |= {"position": "rounded to 0.1°", "footprint": None}
    return item


class _AsOf(Packing):
    """Browses an earlier snapshot. A withdrawal made meanwhile still hides what it names."""

    def __init__(self, store: Packing, at: At) -> None:
        super().__init__(store._location)
        self._opened, self._at = store._store(), at

    def _snapshot(self, snapshot: At = None) -> Snapshot:
        return super()._snapshot(self._at)


def _as_picks(picks: Iterable[str | Pick | Hit]) -> Iterator[Pick]:
    for pick in picks:
        if isinstance(pick, str | Pick):
            yield Pick(pick) if isinstance(pick, str) else pick
        else:
            yield from (Pick(id, None, pick.score, pick.basis) for id in pick.members or [pick.id])


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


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
