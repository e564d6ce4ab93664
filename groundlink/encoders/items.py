"""What can be encoded, and how each kind is read into a tower's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Interval, Modality
from groundlink.encoders.spec import SAMPLE_RATE, FunctionTower, NetworkTower
from groundlink.media.files import failing_alone


@dataclass(frozen=True)
class Item:
    """One thing to encode. `part` is an image's window, or an interval of a recording."""

    modality: Modality
    path: PathLike[str] | None
    part: str = ""
    text: str | None = None


def read_inputs(item: Item, tower: NetworkTower | FunctionTower) -> Iterator[Any]:
    """The inputs whose vectors are averaged into the item's, read one at a time."""
    with failing_alone(str(item.path or item.modality)):
        for content in _decode(item, tower.short_side):
            if isinstance(tower, NetworkTower):
                yield from tower.prepare(content)
            else:
                yield content


def _decode(item: Item, short_side: int | None) -> Iterator[Any]:
    if item.modality == "text":
        yield _text(item)
        return
    if item.path is None:
        raise EvidenceError(item.modality, "it names no file. Give its path.")
    path = Path(item.path)  # A reference to an object in a bucket downloads it here.
    if item.modality == "video":
        from groundlink.media.video import frame_times, read_frames

        yield from read_frames(path, frame_times(_interval(item)), short_side)
    elif item.modality == "audio":
        from groundlink.media.audio import read_audio

        waveform = read_audio(path, _interval(item), SAMPLE_RATE)
        if not len(waveform):
            raise EvidenceError(path, f"it holds no sound in {item.part} s. Check its track.")
        yield waveform
    else:
        from groundlink.media.images import read_image

        yield read_image(path, item.part, short_side)


def _text(item: Item) -> str:
    if not item.text or item.text.isspace():
        raise EvidenceError("text", "the text is empty. Give some words.")
    try:
        item.text.encode()
    except UnicodeEncodeError as error:
        raise EvidenceError("text", "the text is not valid Unicode. Save it as UTF-8.") from error
    return item.text


def _interval(item: Item) -> Interval:
    try:
        return Interval.from_part(item.part)
    except ValueError as error:
        reason = f"{item.part!r} is not an interval. Give seconds as START-END."
        raise EvidenceError(str(item.path), reason) from error
