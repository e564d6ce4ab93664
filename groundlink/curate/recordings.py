"""Bringing each recording's segments into line with its event, its transcript and the limits."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow.compute as pc

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Failure, Interval
from groundlink.curate.choices import Choices
from groundlink.curate.frames import CachedEncoder
from groundlink.curate.relevance import either, event_queries, score_pictures, score_words
from groundlink.curate.segments import IS_RECORDING, Row, every_window, segment_rows
from groundlink.curate.selection import (
    SHORT_CLIP_WINDOWS,
    Choice,
    Timeline,
    select,
    steps,
    steps_under,
)
from groundlink.encoders.pipeline import Item
from groundlink.encoders.spec import fingerprint
from groundlink.store.marks import Mark, changed_assets, leave_mark, read_mark
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.tables import values_in

_GENERAL_TABLES = ("events", "segment_choices")  # A change to these may bear on any recording.


@dataclass(frozen=True)
class Shortened:
    """A recording of which only some is searched. All lengths are in seconds."""

    id: str
    duration: float
    segments: int
    kept_s: float
    repeated_s: float
    off_topic_s: float
    over_limit_s: float
    basis: str


@dataclass(frozen=True)
class SegmentReport:
    recordings: int
    changed: int  # Recordings whose segments this run changed.
    segments: int
    kept_s: float
    left_out_s: float
    shortened: list[Shortened]  # Most left out first.
    failed: list[Failure]
    snapshot: int


@dataclass(frozen=True)
class _Plan:
    """All that a recording's segments depend on. With neither encoder, every window is kept."""

    recording: Row
    choice: Choice
    queries: list[str]
    passages: list[Row]
    pictures: CachedEncoder | None
    words: CachedEncoder | None

    @property
    def digest(self) -> str:
        return fingerprint(
            self.recording["sha256"],
            astuple(self.choice),
            self.queries,
            [(passage["part"], passage["text_sha256"]) for passage in self.passages],
            [encoder and encoder.spec.space for encoder in (self.pictures, self.words)],
        )


def curate_recordings(
    store: Store, ids: Collection[str] | None, pictures: CachedEncoder, words: CachedEncoder
) -> SegmentReport:
    """Select the segments of these recordings, or of all, unless nothing has changed for them."""
    snapshot = store.snapshot()
    name = f"segment-{fingerprint(pictures.spec.space, words.spec.space)}"
    due = _due(snapshot, read_mark(snapshot, name)) if ids is None else ids
    selections = snapshot.read("selections", matching=None if due is None else ("asset", due))
    digests = {r["asset"]: r["digest"] for r in selections.to_pylist()}
    stored = _stored_segments(snapshot, due)
    whole: dict[str, list[Row]] = {}
    changed, failed = 0, {}
    for plan in _plans(snapshot, due, pictures, words):
        id_ = plan.recording["id"]
        if not (plan.pictures or plan.words):
            rows = every_window(plan.recording, plan.choice.window_seconds)
            if rows != stored[id_]:
                whole[id_] = rows
        elif plan.digest != digests.get(id_):
            try:
                rows, selection = _select(plan)
                changed += _save(store, {id_: rows}, [selection])
            except EvidenceError as error:
                failed[id_] = Failure(error.source, error.reason)
    changed += _save(store, whole, []) if whole else 0
    if ids is None:
        leave_mark(snapshot, name, left=sorted(failed))
    return _report(store.snapshot(), ids, changed, list(failed.values()))


def _due(snapshot: Snapshot, mark: Mark | None) -> set[str] | None:
    """The assets whose plan may have changed since the mark. None stands for all."""
    if mark is None or any(snapshot.changes(t, mark.snapshot) for t in _GENERAL_TABLES):
        return None
    ids = changed_assets(snapshot, mark, f"{IS_RECORDING} or kind = 'transcript'")
    selected = values_in(snapshot.changes("selections", mark.snapshot), ["asset"])
    return None if ids is None else {*ids, *selected, *mark.facts["left"]}


def _plans(
    snapshot: Snapshot, ids: Collection[str] | None, pictures: CachedEncoder, words: CachedEncoder
) -> Iterator[_Plan]:
    choices = Choices(snapshot)
    events = {row["event"]: row for row in snapshot.read("events").to_pylist()}
    recordings = snapshot.read(
        "assets",
        ["id", "event", "sha256", "path", "linked", "duration", "has_video"],
        where=IS_RECORDING,
        matching=None if ids is None else ("id", ids),
    )
    passages: dict[str, list[Row]] = defaultdict(list)
    transcripts = snapshot.read(
        "assets",
        ["parent", "part", "text", "text_sha256"],
        where="kind = 'transcript'",
        matching=("parent", recordings["id"].to_pylist()),
    )
    for passage in transcripts.sort_by("part").to_pylist():
        passages[passage["parent"]].append(passage)
    for recording in recordings.sort_by("id").to_pylist():
        choice, event = choices.of(recording["id"]), events.get(recording["event"])
        queries = [*(event_queries(event) if event else ()), *choice.queries]
        long = recording["duration"] > SHORT_CLIP_WINDOWS * choice.window_seconds
        scored = bool(queries) and long and not choice.every_window
        seen = scored and recording["has_video"] and pictures.spec.reads_queries
        said = passages[recording["id"]] if scored else []
        yield _Plan(
            recording, choice, queries, said, pictures if seen else None, words if said else None
        )


def _select(plan: _Plan) -> tuple[list[Row], Row]:
    """The rows of `segments`, and the one of `selections`."""
    recording = plan.recording
    spans = steps(Interval(0.0, recording["duration"]))
    by_picture, by_words = np.full((2, len(spans)), np.nan)
    frames = None
    if plan.pictures:
        frames = plan.pictures.frames(recording, spans)
        by_picture = score_pictures(plan.pictures.spec, frames, plan.queries)
    passages = [(Interval.from_part(p["part"]), p["text"]) for p in plan.passages]
    if plan.words:
        vectors = plan.words.vectors(
            [((p["text_sha256"], ""), Item("text", None, text=p["text"])) for p in plan.passages]
        )
        scores = score_words(plan.words.spec, vectors, plan.queries)
        for (interval, _), score in zip(passages, scores, strict=True):
            under = steps_under(interval, len(spans))
            by_words[under] = np.fmax(by_words[under], score)
    timeline = Timeline(recording["duration"], either(by_picture, by_words), frames, passages)
    selection = select(timeline, plan.choice)
    used = {"pictures": plan.pictures, "words": plan.words}
    basis = " and ".join(name for name, encoder in used.items() if encoder)
    row = {"asset": recording["id"], "sha256": recording["sha256"], "digest": plan.digest}
    row |= {f"{reason}_s": seconds for reason, seconds in selection.left_out.items()}
    return segment_rows(recording, selection.kept, basis), row


def _stored_segments(snapshot: Snapshot, ids: Collection[str] | None) -> dict[str, list[Row]]:
    stored: dict[str, list[Row]] = defaultdict(list)
    rows = snapshot.read("segments", matching=None if ids is None else ("asset", ids))
    for row in rows.sort_by("start_s").to_pylist():
        stored[row["asset"]].append(row)
    return stored


def _save(store: Store, segments: dict[str, list[Row]], selections: Sequence[Row]) -> int:
    """Replace the segments of the recordings that are still there, and count those that differ."""
    with store.commit("segment") as commit:
        current = commit.base.read("assets", ["id", "sha256"], matching=("id", segments))
        live = {
            r["id"] for r in current.to_pylist() if r["sha256"] == segments[r["id"]][0]["sha256"]
        }
        stored = _stored_segments(commit.base, live)
        before = {row["id"]: row for id_ in live for row in stored[id_]}
        after = {row["id"]: row for id_ in live for row in segments[id_]}
        commit.end("segments", [{"id": id_} for id_ in before.keys() - after.keys()])
        commit.put("segments", [row for id_, row in after.items() if row != before.get(id_)])
        commit.end("selections", [{"asset": id_} for id_ in live])
        commit.put("selections", [row for row in selections if row["asset"] in live])
    return sum(stored[id_] != segments[id_] for id_ in live)


def _report(
    snapshot: Snapshot, ids: Collection[str] | None, changed: int, failed: list[Failure]
) -> SegmentReport:
    columns, matching = ["id", "kind", "sha256", "duration"], None if ids is None else ("id", ids)
    recordings = snapshot.read("assets", columns, where=IS_RECORDING, matching=matching)
    rows = snapshot.narrowed(assets=recordings).query(
        """
        select * exclude (event, kind), repeated_s + off_topic_s + over_limit_s as left_out_s
        from recordings order by left_out_s desc, id
        """
    )
    shortened = rows.filter(pc.field("left_out_s") != 0).drop_columns("left_out_s")
    return SegmentReport(
        recordings=len(rows),
        changed=changed,
        segments=sum(rows["segments"].to_pylist()),
        kept_s=round(sum(rows["kept_s"].to_pylist()), 3),
        left_out_s=round(sum(rows["left_out_s"].to_pylist()), 3),
        shortened=[Shortened(**row) for row in shortened.to_pylist()],
        failed=failed,
        snapshot=snapshot.number,
    )
