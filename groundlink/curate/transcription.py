"""Transcribing recordings that came with no captions, half a minute of sound at a time."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from groundlink.core.errors import EvidenceError
from groundlink.core.progress import progress
from groundlink.core.records import Failure, Interval
from groundlink.curate.segments import Row
from groundlink.encoders import speech
from groundlink.encoders.cache import COMMIT_SECONDS
from groundlink.encoders.spec import SAMPLE_RATE
from groundlink.ingest.transcripts import READ_AT_INGEST, transcript_rows
from groundlink.media.audio import read_audio
from groundlink.media.captions import Cue
from groundlink.media.files import failing_alone
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

_CAPTIONED = f"kind = 'transcript' and text_route in {READ_AT_INGEST}"


@dataclass
class TranscribeReport:
    transcribed: int = 0
    passages: int = 0  # Added by this run.
    no_speech: list[str] = field(default_factory=list)  # Of those transcribed.
    unchanged: int = 0
    captioned: int = 0  # Passed over, as are the next.
    without_sound: int = 0
    failed: list[Failure] = field(default_factory=list)
    seconds: float = 0.0
    snapshot: int = 0


def transcribe(
    store: Store, ids: Collection[str] | None, model: str | None, language: str | None, device: str
) -> TranscribeReport:
    """Transcribe these recordings, or all, from where an earlier run stopped.

    Naming another model or language than a transcript was made with replaces it.
    """
    started, report = time.perf_counter(), TranscribeReport()
    asked: Row = {
        "model": None if model is None else speech.model_name(model),
        "language": None if language is None else speech.language_code(language),
    }
    asked = {name: value for name, value in asked.items() if value}
    snapshot = store.snapshot()
    recordings = snapshot.read(
        "assets",
        ["id", "sha256", "path", "linked", "duration", "has_audio"],
        where="kind in ('video', 'audio')",
        matching=None if ids is None else ("id", ids),
    )
    captioned = set(snapshot.read("assets", ["parent"], where=_CAPTIONED)["parent"].to_pylist())
    states = {(r["asset"], r["sha256"]): r for r in snapshot.read("transcriptions").to_pylist()}
    for recording in recordings.sort_by("id").to_pylist():
        key = {"asset": recording["id"], "sha256": recording["sha256"]}
        state = states.get((recording["id"], recording["sha256"]))
        if state is None or state | asked != state:
            defaults: Row = {"model": speech.DEFAULT_MODEL, "language": None}
            state = key | defaults | (state or {}) | asked
            state |= {"revision": speech.REVISIONS.get(state["model"]), "done_s": 0, "passages": 0}
        if recording["id"] in captioned:
            report.captioned += 1
        elif not recording["has_audio"]:
            report.without_sound += 1
        elif state["done_s"] >= recording["duration"]:
            report.unchanged += 1
        else:
            try:
                _Job(store, recording, state, report).run(device)
            except EvidenceError as error:
                report.failed.append(Failure(recording["path"], error.reason))
    report.seconds, report.snapshot = time.perf_counter() - started, store.snapshot().number
    return report


class _Job:
    """One recording. Its passages and its progress are committed together."""

    def __init__(self, store: Store, recording: Row, state: Row, report: TranscribeReport) -> None:
        self._store, self._recording, self._state, self._report = store, recording, state, report
        self._position: float = state["done_s"]
        self._heard: list[list[Cue]] = []

    def run(self, device: str) -> None:
        recording, duration = self._recording, self._recording["duration"]
        locator = Locator(self._store.snapshot())
        path = locator.locate(recording["sha256"], recording["path"], recording["linked"])
        due = time.monotonic() + COMMIT_SECONDS
        with progress("Transcribing (seconds)", round(duration - self._position)) as advance:
            while (start := self._position) < duration:
                end = min(duration, start + speech.WINDOW_SECONDS)
                try:
                    with failing_alone(path):
                        sound = read_audio(path, Interval(start, end), SAMPLE_RATE)
                    heard = speech.listen(
                        sound, self._state["model"], self._state["language"], device
                    )
                except (EvidenceError, KeyboardInterrupt):
                    if self._heard:
                        self._commit()
                    raise
                self._heard.append(
                    [Cue(start + c.start, start + c.end, c.text) for c in heard.cues]
                )
                # The track may stop before the window does.
                exhausted = heard.until >= len(sound) / SAMPLE_RATE
                self._position = end if exhausted else round(start + heard.until, 3)
                advance(round(self._position) - round(start))
                if self._position >= duration or time.monotonic() > due:
                    if not self._commit():
                        return
                    due = time.monotonic() + COMMIT_SECONDS
        self._report.transcribed += 1
        if not self._state["passages"]:
            self._report.no_speech.append(recording["id"])

    def _commit(self) -> bool:
        """False, with nothing written, if the recording was changed or captioned meanwhile."""
        state = self._state
        with self._store.commit("transcribe") as commit:
            recording = _uncaptioned(commit.base, state["asset"])
            if recording is None or recording["sha256"] != state["sha256"]:
                return False
            if state["done_s"] == 0:
                commit.end("assets", [{"parent": state["asset"], "kind": "transcript"}])
            rows = [
                row
                for cues in self._heard
                for row in transcript_rows(recording, cues, state["model"])
            ]
            state = state | {"done_s": self._position, "passages": state["passages"] + len(rows)}
            commit.put("assets", rows)
            commit.put("transcriptions", [state])
        self._state, self._heard = state, []
        self._report.passages += len(rows)
        return True


def _uncaptioned(snapshot: Snapshot, id_: str) -> Row | None:
    if len(snapshot.read("assets", ["id"], where=_CAPTIONED, matching=("parent", [id_]))):
        return None
    return next(iter(snapshot.read("assets", matching=("id", [id_])).to_pylist()), None)
