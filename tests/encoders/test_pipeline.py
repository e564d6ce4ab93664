"""The pipeline's contract, checked with function encoders so that no model is needed."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundlink.core.errors import ModelError, UsageError
from groundlink.encoders.devices import core_count
from groundlink.encoders.pipeline import CHUNKS_AHEAD_PER_CORE, Item, embed_prompts, encode_items
from groundlink.encoders.registry import function_encoder
from groundlink.encoders.runtimes.loading import FunctionRuntime
from tests.encoders.helpers import encode, texts
from tests.samples import write_audio, write_photo, write_video


def mean_colours(images):
    return [np.asarray(image).mean(axis=(0, 1)) for image in images]


def numbers(words):
    return [[float(word), 1, 0] for word in words]


TOY = function_encoder(
    "colours",
    dim=3,
    images=mean_colours,
    audio=lambda waveforms: [[len(waveform) / 16000, 1, 0] for waveform in waveforms],
    text=numbers,
)


def encoding_threads():
    return [thread for thread in threading.enumerate() if "groundlink-worker" in thread.name]


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.one_of(st.integers(-99, 99).map(str), st.just("word")), max_size=300))
def test_each_item_comes_back_once_with_its_own_result(words):
    vectors, failures = encode(TOY, texts(*words))
    assert set(failures) == {index for index, word in enumerate(words) if word == "word"}
    for index in set(range(len(words))) - set(failures):
        assert vectors[index, 0] / vectors[index, 1] == pytest.approx(int(words[index]), abs=1e-3)


def test_bad_items_fail_with_a_reason_and_the_rest_go_on(tmp_path):
    photo = write_photo(tmp_path / "good.jpg")
    (tmp_path / "bad.jpg").write_bytes(b"not a picture")
    silent = write_video(tmp_path / "silent.mp4", sound=False)
    bad = {
        Item("photo", tmp_path / "bad.jpg"): "not an image",
        Item("photo", None): "names no file",
        Item("video", silent, "soon"): "not an interval",
        Item("audio", write_audio(tmp_path / "short.wav", 1), "5.000-6.000"): "no sound",
        Item("text", None, text=" \n"): "empty",
        Item("text", None, text="\ud83d"): "Unicode",
        Item("text", None, text="nan"): "not finite",
        Item("text", None, text="word"): "ValueError",
    }
    others = [Item("photo", tmp_path / "gone.jpg"), Item("audio", silent, "0.000-1.000")]
    _, failures = encode(TOY, [*bad, *others, Item("photo", photo), *texts("3")])
    assert set(failures) == set(range(len(bad) + len(others)))
    for index, expected in enumerate(bad.values()):
        assert expected in failures[index]


def test_a_vector_of_zeros_is_a_failure(tmp_path):
    black = write_photo(tmp_path / "black.png", pixels=np.zeros((8, 8, 3), np.uint8))
    assert "zero" in encode(TOY, [Item("photo", black)])[1][0]


def test_video_is_the_mean_of_its_normalised_frames(tmp_path):
    def draw(time):  # Bright red, then dim green, then blue.
        colour = [(240, 0, 0), (0, 60, 0), (0, 0, 240)][int(time // 5)]
        return np.full((64, 96, 3), colour, np.uint8)

    video = write_video(tmp_path / "clip.mp4", 15, draw=draw, fps=1)
    vectors, _ = encode(TOY, [Item("video", video, part) for part in ("0-10", "10-15")])
    np.testing.assert_allclose(vectors, [[0.707, 0.707, 0], [0, 0, 1]], atol=0.05)


def test_audio_is_the_interval_asked_for(tmp_path):
    vectors, _ = encode(TOY, [Item("audio", write_audio(tmp_path / "tone.wav", 5), "1.000-3.000")])
    assert vectors[0, 0] / vectors[0, 1] == pytest.approx(2, abs=0.01)


def test_work_waits_for_the_caller_and_stops_when_it_leaves(tmp_path):
    seen = []
    spec = function_encoder("counting", dim=3, images=lambda x: seen.extend(x) or mean_colours(x))
    ahead = core_count() * CHUNKS_AHEAD_PER_CORE * FunctionRuntime.batch_size
    photo = write_photo(tmp_path / "a.png", size=(8, 8))
    stream = encode_items(spec, [Item("photo", photo)] * (10 * ahead))
    next(stream)
    stream.close()
    assert 0 < len(seen) <= 2 * ahead
    assert not encoding_threads()


def test_ctrl_c_leaves_no_thread_behind():
    stream = encode_items(TOY, texts(*["1"] * 5000))
    next(stream)
    with pytest.raises(KeyboardInterrupt):
        stream.throw(KeyboardInterrupt)
    assert not encoding_threads()


def test_a_function_of_the_wrong_width_is_an_error():
    with pytest.raises(ModelError, match=r"shape \(1, 3\), not \(1, 4\)"):
        encode(function_encoder("narrow", dim=4, text=numbers), texts("1"))


def test_a_modality_that_the_encoder_lacks_is_refused_at_once():
    with pytest.raises(UsageError, match="does not encode text, only satellite, photo, video"):
        encode_items(function_encoder("eyes", dim=3, images=mean_colours), texts("1"))


def test_prompts_keep_their_order_and_a_bad_one_is_named():
    np.testing.assert_allclose(embed_prompts(TOY, ["0", "0.75"]), [[0, 1, 0], [0.6, 0.8, 0]])
    with pytest.raises(UsageError, match="'word'"):
        embed_prompts(TOY, ["1", "word"])
