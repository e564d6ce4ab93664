"""The GPU's scheduling, with two CPU devices for cards and torch's own out-of-memory error."""

import threading
import uuid
import weakref
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from groundlink.core.errors import ModelError
from groundlink.encoders import devices, pipeline
from groundlink.encoders.pipeline import Item, encode_items
from groundlink.encoders.registry import find_encoder, list_encoders
from groundlink.encoders.runtimes import loading
from groundlink.encoders.runtimes.gpu import Program
from groundlink.encoders.runtimes.passes import Passes
from groundlink.encoders.spec import EncoderSpec, NetworkTower
from groundlink.encoders.workers import decoders, pool
from groundlink.encoders.workers.jobs import WorkerLostError
from groundlink.imagery.scenes import mapping, windows
from groundlink.imagery.scenes.mapping import map_scene
from tests.imagery.scene_helpers import COLOURS, ByColour, model_of, read_map, town, write_scene
from tests.samples import picture, write_photo
from tests.scale import troubled

CARDS = ["cpu:0", "cpu:1"]


@pytest.fixture
def two_cards(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 2)
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    for module in (pool, pipeline):
        monkeypatch.setattr(module, "cards", lambda d: CARDS if d == "cuda" else [d])


@pytest.fixture
def spec(monkeypatch):
    """A network that returns its input: the mean colour."""
    monkeypatch.setattr(loading, "open_weights", lambda spec, tower: {})
    monkeypatch.setattr(pipeline, "MANY_ITEMS", 10)
    tower = NetworkTower(troubled.prepare_or_die, troubled.unchanged, "", "float32", (3,))
    return EncoderSpec(uuid.uuid4().hex, "", "", 3, "", {"image": tower})


def photos(folder, count):
    paths = (write_photo(folder / f"{n}.png", pixels=picture(n, (9, 9))) for n in range(count))
    return [Item("photo", path) for path in paths]


def gather(stream):
    done = list(stream)
    vectors = [pair for one in done for pair in zip(one.indices, one.vectors, strict=True)]
    assert len(dict(vectors)) == len(vectors)
    return dict(vectors), {index: why for one in done for index, why in one.failures.items()}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 40), st.lists(st.integers(1, 70), min_size=1, max_size=4))
def test_running_out_of_memory_loses_nothing_and_is_learnt_from(room, counts):
    passes, refused, held = Passes(torch.device("cpu")), [], weakref.WeakSet()

    def forward(x, y):
        assert not held, "a failed pass still holds its memory"
        if len(x) > room:
            refused.append(len(x))
            held.add(activations := x * 2)
            raise torch.OutOfMemoryError(f"no room beside {len(activations)}")
        return x - y

    for count in counts:
        rows = np.arange(count * 2, dtype=np.float32).reshape(count, 2)
        np.testing.assert_array_equal(passes.run(forward, 3 * rows, list(rows)), 2 * rows)
    assert all(later <= (earlier + 1) // 2 for earlier, later in pairwise(refused))


def test_a_card_with_no_room_for_one_input_is_an_error():
    def forward(x):
        raise torch.OutOfMemoryError

    with pytest.raises(ModelError, match="too little memory"):
        Passes(torch.device("cpu")).run(forward, np.zeros((5, 2)))


def test_every_card_encodes_and_a_small_one_takes_smaller_batches(
    two_cards, spec, tmp_path, monkeypatch
):
    items, sizes, run = photos(tmp_path, 90), {card: [] for card in CARDS}, Program.run

    def run_with_little_memory(program, batch, output):
        if str(program._device) == "cpu:1" and len(batch) > 3:
            raise torch.OutOfMemoryError
        sizes[str(program._device)].append(len(batch))
        return run(program, batch, output)

    expected, _ = gather(encode_items(spec, items, precision="bf16", device="cpu"))
    monkeypatch.setattr(Program, "run", run_with_little_memory)
    vectors, failures = gather(encode_items(spec, items))
    assert not failures and sum(map(sum, sizes.values())) == len(items)
    np.testing.assert_equal(vectors, expected)
    assert min(map(len, sizes.values())) > 0 and max(sizes["cpu:0"]) > 3


def test_a_file_that_kills_its_decoder_fails_alone(two_cards, spec, tmp_path):
    items = photos(tmp_path, 30)
    write_photo(items[1].path, size=troubled.POISON_SIZE)
    items[2].path.write_bytes(b"not a picture")
    vectors, failures = gather(encode_items(spec, items))
    assert len(vectors) == 28 and "died" in failures[1] and "not an image" in failures[2]


def test_a_decoder_that_cannot_start_is_no_files_fault(two_cards, spec, tmp_path, monkeypatch):
    monkeypatch.setattr(decoders, "_idle", [])
    monkeypatch.setattr(decoders, "__name__", "no_such_module")
    with pytest.raises(ModelError, match="stopped as it started"):
        gather(encode_items(spec, photos(tmp_path, 10)))


def test_a_decoder_that_is_left_midway_answers_no_later_call(spec, tmp_path):
    first, second, tower = *photos(tmp_path, 2), spec.towers["image"]
    left = decoders.decode_apart({0: first, 1: first}, tower)
    next(left)
    left.close()
    wanted = ({5: second}, tower)
    np.testing.assert_equal(list(decoders.decode_apart(*wanted)), [*decoders.decode_here(*wanted)])


def test_every_built_in_tower_can_be_sent_to_a_decoder():
    for name in list_encoders():
        for tower in find_encoder(name).towers.values():
            if isinstance(tower, NetworkTower):
                assert list(decoders.decode_apart({}, tower)) == []


def test_cards_map_windows_in_batches_to_the_same_map(two_cards, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_SIDE", 64)
    monkeypatch.setattr(windows, "OVERLAP", 32)
    pixels = COLOURS[town()]
    pixels[:70, 100:200] = 0  # Whole windows of no data, amid a batch.
    scene, passes, forward = write_scene(tmp_path / "scene.tif", pixels), [], ByColour.forward
    plain = map_scene([model_of()], scene, scene, tmp_path / "plain.tif", device="cpu", tta=True)

    def forward_with_little_memory(network, before, after):
        if len(after) > 2:
            raise torch.OutOfMemoryError
        passes.append((id(network), len(after)))
        return forward(network, before, after)

    monkeypatch.setattr(ByColour, "forward", forward_with_little_memory)
    made = map_scene([model_of()], scene, scene, tmp_path / "cards.tif", tta=True)
    assert made.runtime == "pytorch fp32 on cuda"
    assert len({copy for copy, size in passes if size == 2}) == len(CARDS)
    assert (read_map(made.out) == read_map(plain.out)).all()
    assert not [thread for thread in threading.enumerate() if "groundlink-worker" in thread.name]


def test_a_window_that_kills_every_worker_ends_the_map(tmp_path, monkeypatch):
    attempts = []

    def lose(batch):
        attempts.append(batch)
        raise WorkerLostError("killed")

    monkeypatch.setattr(mapping, "hire", lambda *_: pool.Workers(1, lose, threading.Event()))
    scene = write_scene(tmp_path / "scene.tif", COLOURS[town()])
    with pytest.raises(ModelError, match="died 3 times"):
        map_scene([model_of()], scene, scene, tmp_path / "map.tif")
    assert len(attempts) == 3 and [file.name for file in tmp_path.iterdir()] == ["scene.tif"]
