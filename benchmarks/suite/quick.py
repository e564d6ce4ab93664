"""The `groundlink` command, with quick function encoders where the model is not the point."""

import zlib

import numpy as np

import groundlink as gl

_DIM = 48


def _colours(images):
    return [np.asarray(image.resize((4, 4)), np.float32).ravel() - 127.5 for image in images]


def _spectrum(waveforms):
    return [np.abs(np.fft.rfft(waveform, 2 * _DIM - 2)) + 1e-3 for waveform in waveforms]


def _words(texts):
    hashed = [[zlib.crc32(word.encode()) % _DIM for word in text.split()] for text in texts]
    return [np.bincount(words, minlength=_DIM) + 1e-3 for words in hashed]


gl.register_encoder(
    gl.function_encoder("quick", dim=_DIM, images=_colours, audio=_spectrum, text=_words)
)
ENCODERS = dict.fromkeys(("satellite", "photo", "audio", "video", "text"), "quick")

if __name__ == "__main__":
    from groundlink.app.cli import main

    main()
