"""What an evidence pack holds of each pick: its record, pictures and clip."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from groundlink.api.base import At, Base
from groundlink.api.browsing import Browsing, inert_name
from groundlink.api.packing import Pick
from groundlink.core.errors import GroundlinkError, UsageError
from groundlink.core.records import Failure
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot

MOST_BYTES = 512 << 20  # Of the pictures and clips in the report, which is made in memory.

_EMBEDDED = ("picture", "pre_picture", "clip")
_PICTURE_SIDE = 1280
_CLIP_SECONDS = 35.0  # A whole segment, even with the remainder of its recording.
_COARSE_DIGITS = 1  # Of a degree: about 11 km.
_DISTANCE = re.compile(r"\b\d[\d.,]{0,12} k?m\b")


class PackItems(Browsing):
    """Browses one moment of the store. A withdrawal made meanwhile still hides what it names."""

    def __init__(self, store: Base, at: At) -> None:
        super().__init__(store)
        self._at = at

    def _snapshot(self, snapshot: At = None) -> Snapshot:
        return super()._snapshot(self._at)

    def items(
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
        snapshot = self._snapshot().number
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

    def originals(self, items: Sequence[dict[str, Any]]) -> dict[str, Path]:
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


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
