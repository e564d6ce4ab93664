from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from groundlink.core.errors import UsageError
from groundlink.encoders.workers.jobs import Seat
from groundlink.imagery.inference import decide, predict_tile, tile_probabilities
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.registry import DEFAULT_NETWORK, build_network
from groundlink.imagery.runtimes import onnx_cpu
from groundlink.imagery.runtimes.choice import choose_engine
from groundlink.imagery.runtimes.pytorch import TorchRuntime
from groundlink.imagery.scenes.windows import OVERLAP, WINDOW_SIDE, Windows
from tests.imagery.scene_helpers import COLOURS, model_of, seeded, town


class Convolving(DamageNetwork):
    def __init__(self, then=None):
        super().__init__()
        self.layer, self.then = nn.Conv2d(6, 5, 3, padding=1), then

    def forward(self, before, after):
        logits = self.layer(torch.cat([before, after], 1))
        return Output(self.then(logits) if self.then else logits, logits)


def noise(height, width):
    return np.random.default_rng(1).integers(0, 256, (2, height, width, 3), np.uint8)


def test_a_building_needs_more_than_half_of_the_probability():
    pixels = np.array([[0.4, 0.25, 0.35], [0.6, 0.4, 0.0], [0.5, 0.5, 0.0]], np.float32)
    assert decide(pixels.T[:, None]).tolist() == [[2, 0, 0]]


@pytest.mark.parametrize("shape", [(1, 1), (33, 70), (40, 2100), (1200, 40)])
def test_a_tile_of_any_size_is_predicted(shape):
    truth = np.random.default_rng(0).integers(0, 5, shape)
    assert np.array_equal(predict_tile([model_of()], COLOURS[truth], COLOURS[truth]), truth)


def test_a_vote_gives_each_building_one_class():
    truth = town()
    image = COLOURS[truth]
    image[50:60, 50:80] = COLOURS[2]
    assert not np.array_equal(predict_tile([model_of()], image, image), truth)
    assert np.array_equal(predict_tile([model_of()], image, image, vote=True), truth)


@pytest.mark.parametrize("tta", [False, True])
def test_mirroring_the_pair_mirrors_the_result_only_with_tta(tta):
    networks, pair = [seeded(Convolving)], noise(32, 64)
    straight = tile_probabilities(networks, *pair, tta=tta)
    mirrored = tile_probabilities(networks, *pair[:, :, ::-1], tta=tta)
    assert np.allclose(straight, mirrored[..., ::-1], atol=1e-5) == tta
    assert networks[0].training


def test_an_ensemble_is_the_mean_of_models_with_the_same_classes():
    models, pair = [model_of(), model_of(seeded(Convolving))], noise(32, 32)
    networks = [model.network for model in models]
    alone = [tile_probabilities([network], *pair) for network in networks]
    assert np.allclose(tile_probabilities(networks, *pair), np.mean(alone, 0), atol=1e-6)
    other = replace(models[1], card=replace(models[1].card, classes=("no", "yes")))
    with pytest.raises(UsageError, match="cannot be averaged"):
        predict_tile([models[0], other], *pair)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 250_000))
def test_windows_overlap_their_neighbours_and_no_others(length):
    windows = Windows.over((length, 1))
    side, starts = windows.window[0], np.array(windows.lefts)
    assert side <= WINDOW_SIDE and starts[0] == 0 and 0 <= starts[-1] + side - length < 32
    assert (np.diff(starts) <= side - OVERLAP).all() and (starts[2:] >= starts[:-2] + side).all()
    assert not (starts % 32).any()


def test_windows_that_disagree_wholly_leave_no_step():
    windows, blended = Windows.over((2000, 1400)), np.full((1400, 2000), np.nan)
    shape = (1, *windows.window[::-1])
    results = (np.full(shape, index % 2, np.float32) for index in range(len(windows.boxes)))
    for (x, y, width, height), block in windows.blend(results):
        blended[y : y + height, x : x + width] = block[0]
    assert (blended.min(), blended.max()) == (0, 1)
    assert max(np.abs(np.diff(blended, axis=axis)).max() for axis in (0, 1)) < 4 / OVERLAP


def test_the_default_network_compiles_to_what_pytorch_computes():
    network = seeded(lambda: build_network(DEFAULT_NETWORK, 5, pretrained=False))
    for layer in network.modules():  # A fresh block's last norm is 0, and would hide its branch.
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.weight, 0.9)
            nn.init.constant_(layer.bias, 0.1)
    engine, pair = (
        choose_engine([model_of(network)], (288, 160), 1000, False, "cpu"),
        noise(160, 288)[:, None],
    )
    expected = TorchRuntime(network)(*pair)
    assert engine.name == "onnxruntime fp32 on cpu" and expected[0, 0].std() > 1e-3
    np.testing.assert_allclose(engine.start(Seat("cpu", 1))(pair), expected, atol=1e-4)


def test_only_plain_wide_convolutions_are_rewritten():
    kinds = [{}, {"bias": False}, {"groups": 2}, {"dilation": 2, "padding": 2}, {"padding": 0}]
    kinds += [{"stride": 2}, {}]
    wide = seeded(lambda: [nn.Conv2d(64, 64, 3, **{"padding": 1} | kind) for kind in kinds])
    network = seeded(lambda: Convolving(nn.Sequential(nn.Conv2d(5, 64, 1), *wide))).eval()
    graph, pair = model_of(network).graph(), noise(32, 96)[:, None]
    graph = onnx_cpu.specialised(graph, (96, 32))
    model = onnx.load_from_string(graph)
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node].count("Conv") == 6
    compiled = onnx_cpu.OnnxRuntime(graph, 1)
    np.testing.assert_allclose(compiled(*pair), TorchRuntime(network)(*pair), rtol=1e-4)


@pytest.mark.parametrize(
    "then",
    [lambda x: torch.fft.ifft2(torch.fft.fft2(x)).real, lambda x: x * int(x.shape[2]) / 64],
    ids=["unknown operator", "size fixed by tracing"],
)
def test_a_network_that_exports_wrongly_or_not_at_all_runs_in_pytorch(then):
    engine = choose_engine([model_of(Convolving(then))], (64, 64), 1, False, "cpu")
    assert engine.name == "pytorch fp32 on cpu"
