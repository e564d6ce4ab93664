"""Writing an interval of a recording as a file of its own."""

import heapq
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError
from groundlink.core.records import Interval
from groundlink.media.audio import sound_pieces
from groundlink.media.files import StrPath
from groundlink.media.frames import FrameReader
from groundlink.media.playback import describe_recording
from groundlink.media.recordings import Recording, open_recording

_SOUND_CODECS = {".mp4": "aac", ".m4a": "aac", ".wav": "pcm_s16le", ".flac": "flac"}
_RATE = 48000
_TICK = Fraction(1, 90000)

Packets = Iterator["av.Packet[Any]"]


def write_clip(path: StrPath, interval: Interval, out: StrPath) -> None:
    """Write `interval` to an .mp4 (H.264 and AAC), or its sound alone to an .m4a, .wav or .flac.

    The clip is encoded afresh, so it starts on the frame shown at the interval's start. It carries
    none of the source's tags. `out` appears only once it is whole.
    """
    path, out = Path(path), Path(out)
    suffix = out.suffix.lower()
    if suffix not in _SOUND_CODECS:
        raise UsageError(f"{out}: a clip's name must end in {', '.join(_SOUND_CODECS)}.")
    info = describe_recording(path)
    if out.exists() and out.samefile(path):
        raise UsageError(f"{out}: the clip would replace its source. Choose another name.")
    interval = Interval(interval.start, min(interval.end, info.duration or 0))
    if not 0 <= interval.start < interval.end:
        raise UsageError(f"{path}: choose an interval within its {info.duration} seconds.")
    with_video = info.has_video and suffix == ".mp4"
    if not (with_video or info.has_audio):
        raise UsageError(f"{path}: it has no sound. Write the clip as .mp4.")

    index_first = {"movflags": "faststart"} if suffix in (".mp4", ".m4a") else {}
    with (
        replacing(out) as draft,
        open_recording(path) as pictures,  # Each track needs a read position of its own.
        open_recording(path) as sound,
        av.open(draft, "w", container_options=index_first) as clip,
    ):
        tracks = []
        if with_video:
            size = info.width or 0, info.height or 0
            tracks.append(_video_track(clip, pictures, interval, size))
        if info.has_audio:
            tracks.append(_sound_track(clip, sound, interval, _SOUND_CODECS[suffix]))
        for packet in heapq.merge(*tracks, key=lambda p: float((p.dts or 0) * p.time_base)):
            clip.mux(packet)


def _video_track(
    clip: OutputContainer, source: Recording, interval: Interval, size: tuple[int, int]
) -> Packets:
    reader = FrameReader(source)
    stream = clip.add_stream("libx264", options={"crf": "20", "preset": "veryfast", "bf": "0"})
    encoder = stream.cctx
    width, height = (side + side % 2 for side in size)  # 4:2:0 needs even sides.
    encoder.width, encoder.height, encoder.time_base = width, height, _TICK
    encoder.pix_fmt, encoder.colorspace = "yuv420p", Colorspace.ITU709

    def packets() -> Packets:
        for frame, (start, end) in reader.frames_within(interval):
            picture = av.VideoFrame.from_image(reader.display(frame)).reformat(
                width,
                height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            picture.pts, picture.time_base = round((start - interval.start) / _TICK), _TICK
            picture.duration = round((end - start) / _TICK)
            yield from stream.encode(picture)
        yield from stream.encode(None)

    return packets()


def _sound_track(
    clip: OutputContainer, source: Recording, interval: Interval, codec: str
) -> Packets:
    channels = min(2, source.audio.cctx.layout.nb_channels) if source.audio else 1
    layout = "stereo" if channels == 2 else "mono"
    # FFmpeg's default AAC coder can hang on a pure tone between silences.
    options = {"aac_coder": "fast"} if codec == "aac" else {}
    stream: Any = clip.add_stream(codec, rate=_RATE, layout=layout, options=options)
    written = 0

    def encode(samples: "np.ndarray[Any, Any]") -> Packets:
        nonlocal written
        if samples.size:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout)
            frame.sample_rate, frame.pts, frame.time_base = _RATE, written, Fraction(1, _RATE)
            written += samples.shape[1]
            yield from stream.encode(frame)

    def silence_until(sample: int) -> Packets:
        while written < sample:
            yield from encode(np.zeros((channels, min(_RATE, sample - written)), np.float32))

    def packets() -> Packets:
        for at, piece in sound_pieces(source, interval, _RATE, layout):
            yield from silence_until(at)
            yield from encode(piece[:, written - at :])
        yield from silence_until(round((interval.end - interval.start) * _RATE))
        yield from stream.encode(None)

    return packets()
