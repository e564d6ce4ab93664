"""Timed text, from a subtitle file or from a video's own subtitle track."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from groundlink.media.files import StrPath, read_text, reading, sniff

_LONGEST_ROLL_GAP = 0.05  # A cue that follows later than this repeats on purpose.
_MOST_ROLLED_LINES = 20
_DRAWING = re.compile(r"\{(?=[^{}]*\\p[1-9])[^{}]*\}[^{]*")
_STYLE = re.compile(r"\{\\[^{}]*\}")


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    text: str


def read_captions(path: StrPath) -> list[Cue]:
    """The cues of an SRT, WebVTT or ASS file, or of a recording's default text track, in order.

    Markup is dropped. A recording with no such track has no cues.
    """
    import av

    from groundlink.media.recordings import open_recording

    path = Path(path)
    if sniff(path) == "recording":
        with open_recording(path) as recording:
            track = recording.subtitles
            return _unroll(_cues(track, recording.origin)) if track else []
    text = io.BytesIO(read_text(path).lstrip().encode())
    with (
        reading(path, av.FFmpegError),
        av.open(text, "r", container_options={"format_whitelist": "srt,webvtt,ass"}) as container,
    ):
        return _unroll(_cues(container.streams.subtitles[0], 0.0))


def _cues(track: Any, origin: float) -> Iterator[Cue]:
    """FFmpeg decodes every text format to an ASS event, whose ninth field is the text."""
    for packet in track.container.demux(track):
        if packet.size and packet.pts is not None:
            start = float(packet.pts * packet.time_base) - origin
            end = start + float((packet.duration or 0) * packet.time_base)
            for event in packet.decode():
                text = event.ass.decode(errors="replace").split(",", 8)[-1]
                text = _STYLE.sub("", _DRAWING.sub("", text))
                text = re.sub(r"\\[Nn]", "\n", text).replace(r"\h", " ")
                text = text.replace(r"\{{}", "{").replace(r"\{", "{").replace(r"\}", "}")
                yield Cue(round(max(0.0, start), 3), round(max(0.0, end), 3), text)


def _unroll(cues: Iterable[Cue]) -> list[Cue]:
    """Keep each line once. Live and automatic captions show it again as it scrolls up."""
    kept: list[Cue] = []
    on_screen: list[str] = []
    screen_until = 0.0
    for cue in sorted(cues, key=lambda cue: cue.start):
        lines = [" ".join(line.split()) for line in cue.text.splitlines() if line.strip()]
        if cue.start > screen_until + _LONGEST_ROLL_GAP:
            on_screen = []
        counts = range(min(len(lines), len(on_screen), _MOST_ROLLED_LINES), 0, -1)
        repeated = next((count for count in counts if lines[:count] == on_screen[-count:]), 0)
        if lines[repeated:]:
            kept.append(replace(cue, text=" ".join(lines[repeated:])))
        elif lines:
            kept[-1] = replace(kept[-1], end=max(kept[-1].end, cue.end))
        on_screen, screen_until = lines, cue.end
    return kept
