"""A generated video clip."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

_SECONDS, _FRAMES_A_SECOND, _RATE = 6, 2, 16_000


def write_clip(path: Path, view: np.ndarray, pitch: float | None) -> Path:
    """A slow pan over `view`, with a tone of `pitch` hertz or with no sound."""
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", rate=_FRAMES_A_SECOND)
        video.cctx.height, video.cctx.width = view.shape[:2]
        video.cctx.pix_fmt = "yuv420p"
        if pitch:
            audio = container.add_stream("aac", rate=_RATE, layout="mono")
            audio.cctx.bit_rate = 2 * _RATE
            tone = 0.5 * np.sin(2 * np.pi * pitch * (np.arange(_SECONDS * _RATE) / _RATE))
            sound = av.AudioFrame.from_ndarray(tone[None].astype(np.float32), "fltp", "mono")
            sound.sample_rate, sound.pts, sound.time_base = _RATE, 0, Fraction(1, _RATE)
            container.mux(audio.encode(sound) + audio.encode(None))
        for number in range(_SECONDS * _FRAMES_A_SECOND):
            frame = av.VideoFrame.from_ndarray(np.roll(view, 2 * number, axis=1), format="rgb24")
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path
