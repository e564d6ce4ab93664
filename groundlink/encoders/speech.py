"""Speech recognition with Whisper (Radford et al., 2022), behind Silero's voice detector.

Whisper invents text over silence, noise and music, so it is given only the stretches in which the
detector hears a voice. Decoding is greedy, with no fallback to sampling and no prompt from the
text before, which would let one mistake spread.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from groundlink.core.errors import ModelError, UsageError
from groundlink.core.records import Interval
from groundlink.encoders.devices import choose_device
from groundlink.encoders.hub import model_folder
from groundlink.encoders.models.whisper import WINDOW_SECONDS
from groundlink.encoders.published import SPEECH_MODELS
from groundlink.encoders.spec import SAMPLE_RATE
from groundlink.media.captions import Cue

DEFAULT_MODEL = "whisper-base"
REVISIONS = {name: model.revision for name, model in SPEECH_MODELS.items()}

_TICK = 0.02  # Seconds between two timestamp tokens.
_MOST_TOKENS = 224
_MARGIN = 0.3  # Seconds kept on either side of a voice.
_LEAST_PROGRESS = 0.7  # Seconds. Less than this after the last cue is only its margin.
_LONG_PAUSE = 3.0  # Whisper's timestamps drift across a longer one.
# The thresholds of Whisper's paper, section 4.5.
_NO_SPEECH = 0.6
_LOWEST_LOG_PROBABILITY = -1.0
_MOST_COMPRESSIBLE = 2.4


@dataclass(frozen=True)
class Heard:
    """Times are from the start of the waveform. The next waveform should start at `until`."""

    cues: list[Cue]
    until: float


def model_name(model: str) -> str:
    """The one spelling of a model: a name in `REVISIONS`, or a folder's absolute path."""
    name = "whisper-" + model.lower().removeprefix("openai/").removeprefix("whisper-")
    if name in REVISIONS:
        return name
    if (Path(model) / "config.json").is_file():
        return str(Path(model).resolve())
    raise UsageError(
        f"There is no speech model {model!r}. Choose from {', '.join(REVISIONS)}, "
        "or give the folder of a multilingual Whisper model in the format of transformers."
    )


def language_code(language: str) -> str:
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    name = language.strip().lower()
    code = TO_LANGUAGE_CODE.get(name, name.replace("_", "-").partition("-")[0])
    if code not in LANGUAGES:
        raise UsageError(
            f"Whisper knows no language {language!r}. Give a code or an English name, "
            "such as es or Spanish, or leave it out to have it detected."
        )
    return code


def listen(waveform: np.ndarray, model: str, language: str | None, device: str) -> Heard:
    """The first stretch of speech in up to `WINDOW_SECONDS` of mono sound at `SAMPLE_RATE`."""
    length = len(waveform) / SAMPLE_RATE
    more_follows = length > WINDOW_SECONDS - _TICK
    voices = _voices(waveform)
    if not voices:
        return Heard([], length - _MARGIN if more_follows else length)
    if more_follows and voices[0].start > _LONG_PAUSE:
        return Heard([], voices[0].start - _MARGIN)
    start, end = voices[0].start, _pause_to_stop_at(voices, length, more_follows)
    speech = waveform[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
    found = _whisper(model, choose_device(device)).cues(speech, language)
    cues = [Cue(start + cue.start, min(end, start + cue.end), cue.text) for cue in found]
    if cues and start + _LEAST_PROGRESS < cues[-1].end < end - _LEAST_PROGRESS:
        end = cues[-1].end  # Whisper leaves out a sentence that it does not hear to its end.
    elif more_follows and end > length - _MARGIN and cues and cues[-1].start > length / 3:
        end = cues.pop().start  # With no pause to stop at, it may break off in a word.
    return Heard([cue for cue in cues if _is_spoken(cue, voices)], end)


def _pause_to_stop_at(voices: Sequence[Interval], length: float, more_follows: bool) -> float:
    for voice, following in pairwise(voices):
        if following.start - voice.end > _LONG_PAUSE:
            return voice.end
    cut_off = more_follows and voices[-1].end > length - _MARGIN
    if cut_off and len(voices) > 1 and voices[-2].end > length / 2:
        return voices[-2].end
    return voices[-1].end


def _is_spoken(cue: Cue, voices: Sequence[Interval]) -> bool:
    """False for a cue with no voice under it, with no word, or that goes round in a loop."""
    text = cue.text.encode()
    return (
        any(min(cue.end, voice.end) > max(cue.start, voice.start) for voice in voices)
        and any(letter.isalnum() for letter in cue.text)
        and len(text) <= _MOST_COMPRESSIBLE * len(zlib.compress(text))
    )


def _voices(waveform: np.ndarray) -> list[Interval]:
    detector = _detector()
    from silero_vad import get_speech_timestamps_sequence

    found = get_speech_timestamps_sequence(waveform, detector, speech_pad_ms=round(_MARGIN * 1000))
    return [Interval(voice["start"] / SAMPLE_RATE, voice["end"] / SAMPLE_RATE) for voice in found]


@cache
def _detector() -> Any:
    import torch

    import groundlink.encoders.runtimes.ort  # noqa: F401 - Silero would start it with telemetry.

    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)  # That import sets one thread for the whole process.
    return load_silero_vad(sequence=True)


class _Whisper:
    def __init__(self, model: str, device: str) -> None:
        import torch
        from transformers import WhisperForConditionalGeneration, WhisperProcessor
        from transformers.utils.logging import disable_progress_bar

        source = model_folder(SPEECH_MODELS[model]) if model in SPEECH_MODELS else model
        disable_progress_bar()
        try:
            self._processor = WhisperProcessor.from_pretrained(source, local_files_only=True)
            network = WhisperForConditionalGeneration.from_pretrained(
                source, local_files_only=True, use_safetensors=True, dtype=torch.float32
            )
            self._settings = network.generation_config
            self._languages: dict[str, int] = dict(self._settings.lang_to_id)
        except Exception as error:  # A damaged or foreign model raises errors of any kind.
            raise ModelError(
                f"The speech model {source} could not be loaded ({type(error).__name__}). "
                "Download it anew, or give --model the folder of a multilingual Whisper model "
                "with safetensors weights."
            ) from error
        self._network, self._device = network.to(device).eval(), device
        self._first_timestamp: int = self._settings.no_timestamps_token_id + 1

    def cues(self, waveform: np.ndarray, language: str | None) -> list[Cue]:
        import torch

        with torch.inference_mode():
            tokens = self._decode(waveform, language)
        cues = list(self._timed(tokens, len(waveform) / SAMPLE_RATE))
        return cues[:-1] if len(tokens) == _MOST_TOKENS and len(cues) > 1 else cues

    def _decode(self, waveform: np.ndarray, language: str | None) -> list[int]:
        """Tokens of text and of time; none if Whisper itself doubts that anything was said."""
        import torch
        from transformers import WhisperTimeStampLogitsProcessor

        settings = self._settings
        mel = self._processor(waveform, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        sound = self._network.get_encoder()(mel["input_features"].to(self._device))
        past = None

        def following(tokens: list[int]) -> torch.Tensor:
            nonlocal past
            output = self._network(
                encoder_outputs=sound,
                decoder_input_ids=torch.tensor([tokens], device=self._device),
                cache=past,
                use_cache=True,
            )
            past = output.cache
            return output.logits[0, -1].cpu()

        opening = following([settings.decoder_start_token_id]).softmax(-1)
        no_speech = float(opening[settings.no_timestamps_token_id - 1])
        spoken = self._language_token(language, opening.numpy())
        logits = following([spoken, settings.task_to_id["transcribe"]])
        timestamp_rules = WhisperTimeStampLogitsProcessor(settings, begin_index=0)
        tokens: list[int] = []
        log_probability = 0.0
        while len(tokens) < _MOST_TOKENS:
            logits[settings.suppress_tokens or []] = -torch.inf
            allowed = timestamp_rules(torch.tensor([tokens], dtype=torch.long), logits[None])[0]
            token = int(allowed.argmax())
            log_probability += float(allowed.log_softmax(-1)[token])
            if token == settings.eos_token_id:
                break
            tokens.append(token)
            logits = following([token])
        unsure = log_probability / (len(tokens) + 1) < _LOWEST_LOG_PROBABILITY
        return [] if unsure and no_speech > _NO_SPEECH else tokens

    def _language_token(self, language: str | None, opening: np.ndarray) -> int:
        if language is None:
            return max(self._languages.values(), key=lambda token: opening[token])
        if f"<|{language}|>" not in self._languages:
            raise UsageError(f"This model does not know {language!r}. Choose another model.")
        return self._languages[f"<|{language}|>"]

    def _timed(self, tokens: Sequence[int], length: float) -> Iterator[Cue]:
        """Text stands between two timestamps. The last may lack its second."""
        start = 0.0
        text: list[int] = []
        for token in (*tokens, self._first_timestamp + round(length / _TICK)):
            if token < self._first_timestamp:
                text.append(token)
                continue
            time = (token - self._first_timestamp) * _TICK
            if text:
                words = self._processor.tokenizer.decode(
                    text, skip_special_tokens=True, clean_up_tokenization_spaces=False
                )
                yield Cue(start, time, words.strip())
            start, text = time, []


_whisper = cache(_Whisper)
