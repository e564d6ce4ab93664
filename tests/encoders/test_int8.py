"""The int8 arithmetic on single layers, at the inputs most likely to overflow it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundlink.encoders.layers import Block, Linear, Norm
from groundlink.encoders.runtimes.cpu import GRAPH_FILE, OnnxRuntime
from groundlink.encoders.runtimes.graph import Graph
from groundlink.encoders.runtimes.int8.graph import QuantisedGraph
from groundlink.encoders.runtimes.int8.weights import rotation, round_pixel_weight, round_weight
from groundlink.encoders.spec import NetworkTower


def compile_layer(folder, layer, rectified=False):
    def forward(ops, weights, x):
        return ops.linear(ops.activate(x, "quick_gelu") if rectified else x, layer)

    tower = NetworkTower(list, forward, "", "float32", ("tokens", layer.weight.shape[1]))
    QuantisedGraph.export(tower, {}, folder / GRAPH_FILE)
    return OnnxRuntime(folder)


def draw(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rectified", [False, True])
def test_aligned_extremes_do_not_saturate(rectified, tmp_path):
    """Each input meets a row of weights that it matches, which makes every sum its largest."""
    lanes = np.arange(256)
    patterns = [lanes >= 0, lanes < 2, lanes % 4 < 2, lanes % 2, lanes % 32 == 0, lanes % 8 == 1]
    rows = np.array([*patterns, np.sign(draw(0, 256)), np.abs(draw(1, 256))], np.float32)
    weight = np.concatenate([rows, -rows])
    x = 50 * weight
    seen = np.maximum(x, 0) if rectified else x
    runtime = compile_layer(tmp_path, Linear(weight, np.zeros(16, np.float32)), rectified)
    bound = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weight, axis=1))
    assert (np.abs(runtime([x])[0] - seen @ weight.T) / bound).max() < 0.04


@pytest.mark.parametrize("shape", [(16, 64), (48, 4096), (10, 71)])
def test_any_number_of_tokens_gives_each_its_own_result(shape, tmp_path):
    layer = Linear(draw(0, *shape), draw(1, shape[0]))
    runtime = compile_layer(tmp_path, layer)
    x = draw(2, 123, shape[1]) * np.logspace(-2, 3, 123, dtype=np.float32)[:, None]
    x[7] = 0
    together = runtime([x])[0]
    error = np.linalg.norm(together - x @ layer.weight.T - layer.bias, axis=1)
    assert (error <= 0.04 * np.linalg.norm(x, axis=1) * np.sqrt(shape[0])).all()
    for tokens in (1, 4, 5, 6, 50, 51):
        np.testing.assert_array_equal(runtime([x[-tokens:]])[0], together[-tokens:])


def test_a_post_norm_stream_keeps_a_channel_that_holds_nearly_all_of_a_token(tmp_path):
    width = 64
    norm = Norm(1 + draw(0, width) / 4, draw(1, width), 1e-12)
    query, key, value, output, expand, contract = (
        Linear(draw(seed, width, width) / 8, draw(seed + 10, width)) for seed in range(2, 8)
    )
    output.bias[5] = 300
    block = Block(norm, query, key, value, output, norm, expand, contract, 2, "gelu")

    def forward(ops, weights, x):
        return ops.post_norm_transformer(x, [block])

    x = draw(20, 12, width)
    results = []
    for graph in (Graph, QuantisedGraph):
        (folder := tmp_path / graph.__name__).mkdir()
        tower = NetworkTower(list, forward, "", "float32", ("tokens", width))
        graph.export(tower, {}, folder / GRAPH_FILE)
        results.append(OnnxRuntime(folder)([x])[0])
    exact, rounded = results
    assert (np.linalg.norm(rounded - exact, axis=1) < 0.05 * np.linalg.norm(exact, axis=1)).all()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.sampled_from([0, 0.1, 1, 5]), st.sampled_from([0, 1, -30]))
def test_codes_stay_within_the_bounds_of_16_bit_sums(seed, power, offset):
    weight = np.sign(draw(seed, 4, 192)) * np.abs(draw(seed + 1, 4, 192)) ** power + offset
    for rounding in (round_weight, round_pixel_weight):
        rounded = rounding(weight)
        codes = rounded.codes.astype(int)
        assert np.abs(codes[:, ::2] + codes[:, 1::2]).max() <= 128
        assert np.abs(codes - weight / rounded.steps[:, None]).max() <= 2.001


def test_rotation_keeps_lengths_and_means_and_spreads_each_channel():
    turn = rotation(768)
    np.testing.assert_allclose(turn @ turn.T, np.eye(768), atol=1e-5)
    np.testing.assert_allclose(np.ones(768) @ turn, 1, atol=1e-4)
    assert np.abs(turn).max() < 0.25
