"""Cutting recordings into segments. Sound and pictures of a segment share its interval."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from groundlink.core.records import Interval
from groundlink.store.marks import changed_assets, leave_mark, read_mark
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

Row = dict[str, Any]

WINDOW_SECONDS = 30.0
EVERY_WINDOW = "every window"
IS_RECORDING = "kind in ('video', 'audio')"
# A last window shorter than this joins the one before it.
_SHORTEST_SECONDS = 5.0

_UNCUT = "select id, sha256, duration from assets where id not in (select asset from segments)"
_MARK = "cut"


def windows(duration: float, seconds: float = WINDOW_SECONDS) -> list[Interval]:
    """Back-to-back intervals that cover a recording."""
    count = max(1, math.floor((duration - _SHORTEST_SECONDS) / seconds) + 1)
    edges = [i * seconds for i in range(count)] + [round(duration, 3)]
    return [Interval(edges[i], edges[i + 1]) for i in range(count)]


def segment_rows(
    recording: Mapping[str, Any], scored: Iterable[tuple[Interval, float | None]], basis: str
) -> list[Row]:
    return [
        {
            "id": f"{recording['id']}@{interval.start:g}",
            "asset": recording["id"],
            "sha256": recording["sha256"],
            "part": interval.part,
            "start_s": interval.start,
            "end_s": interval.end,
            "score": score,
            "basis": basis,
        }
        for interval, score in scored
    ]


def every_window(recording: Mapping[str, Any], seconds: float = WINDOW_SECONDS) -> list[Row]:
    unscored = [(window, None) for window in windows(recording["duration"], seconds)]
    return segment_rows(recording, unscored, EVERY_WINDOW)


def cut_recordings(store: Store) -> None:
    """Give every window to each recording that has no segments. This needs no model."""
    snapshot = store.snapshot()
    if _uncut(snapshot):
        _cut(store)
    leave_mark(snapshot, _MARK)


def _uncut(snapshot: Snapshot) -> list[Row]:
    ids = changed_assets(snapshot, read_mark(snapshot, _MARK), IS_RECORDING)
    columns, matching = ["id", "sha256", "duration"], None if ids is None else ("id", ids)
    recordings = snapshot.read("assets", columns, where=IS_RECORDING, matching=matching)
    if len(recordings) == 0:
        return []
    return snapshot.narrowed(assets=recordings).query(_UNCUT).to_pylist()


def _cut(store: Store) -> None:
    with store.commit("segment") as commit:
        recordings = _uncut(commit.base)
        for table in ("segments", "selections"):
            commit.end(table, [{"asset": recording["id"]} for recording in recordings])
        commit.put("segments", [row for recording in recordings for row in every_window(recording)])
