"""The commands for video and audio."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, say, say_rest, show_rows

app = Typer()

Ids = Annotated[list[str] | None, Argument(help="Recordings' ids. By default, all recordings.")]

_MOST_SHOWN = 10
_LENGTHS = {
    "length": "duration",
    "searched": "kept_s",
    "off topic": "off_topic_s",
    "repeated": "repeated_s",
    "over the limit": "over_limit_s",
}


@app.command()
def segment(
    store: opt.Store,
    ids: Ids = None,
    where: opt.Where = None,
    every_window: Annotated[
        bool, Option("--every-window", help="Search all of each recording, and select nothing.")
    ] = False,
    queries: Annotated[
        list[str] | None, Option("--query", help="Words to look for, beside the event's.")
    ] = None,
    window_seconds: Annotated[
        float | None, Option(help="A window's length, a multiple of 5. At first 30.")
    ] = None,
    max_segments: Annotated[
        int | None, Option(help="The most segments kept of one recording. At first 100.")
    ] = None,
    max_minutes: Annotated[
        float | None, Option(help="The most minutes kept of one recording. At first 30.")
    ] = None,
    min_score: Annotated[
        float | None, Option(help="Below this, from 0 to 1, a window is off topic. At first 0.1.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Forget earlier choices first.")] = False,
    device: opt.Device = "auto",
    as_json: opt.Json = False,
) -> None:
    """Choose which parts of long recordings are searched. Later builds keep to the choice."""
    report = groundlink.open(store).segment(
        *ids or (),
        where=where,
        every_window=every_window or None,
        queries=queries or None,
        window_seconds=window_seconds,
        max_segments=max_segments,
        max_minutes=max_minutes,
        min_score=min_score,
        reset=reset,
        device=device,
    )
    finish(report, as_json, describe_segment)


@app.command()
def transcribe(
    store: opt.Store,
    ids: Ids = None,
    where: opt.Where = None,
    model: Annotated[
        str | None,
        Option(help="whisper-tiny, whisper-base (the default), whisper-small or a model's folder."),
    ] = None,
    language: Annotated[
        str | None, Option(help="Such as es or Spanish. By default it is detected.")
    ] = None,
    device: opt.Device = "auto",
    as_json: opt.Json = False,
) -> None:
    """Transcribe recordings that have no captions. A rerun resumes."""
    report = groundlink.open(store).transcribe(
        *ids or (), where=where, model=model, language=language, device=device
    )
    finish(report, as_json, describe_transcribe)


def describe_segment(report: dict[str, Any]) -> None:
    say("Segmented: {segments:,} segments of {recordings:,} recordings.".format(**report))
    if not (shortened := report["shortened"]):
        return
    total = report["kept_s"] + report["left_out_s"]
    say(f"Left out of the search: {_clock(report['left_out_s'])} of {_clock(total)}.")
    show_rows(
        [
            {"recording": row["id"]} | {title: _clock(row[key]) for title, key in _LENGTHS.items()}
            for row in shortened[:_MOST_SHOWN]
        ]
    )
    say_rest(shortened, _MOST_SHOWN, "The `recordings` view")
    say("Nothing was deleted. To search all of it: groundlink segment STORE [ID...] --every-window")


def describe_transcribe(report: dict[str, Any]) -> None:
    say(
        "Transcribed: {transcribed:,} recordings into {passages:,} passages, in {seconds:.1f} s. "
        "Passed over: {unchanged:,} done before, {captioned:,} with captions, "
        "{without_sound:,} without sound.".format(**report)
    )
    if report["no_speech"]:
        say(f"No speech was heard in {len(report['no_speech']):,} of them.")


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
