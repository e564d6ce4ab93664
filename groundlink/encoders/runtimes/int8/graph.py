"""`Ops` that write an int8 ONNX graph. No step depends on more than one token."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
from onnx import TensorProto

from groundlink.encoders.layers import MID_GREY, Activation, Block, Linear, Norm, Transformer
from groundlink.encoders.runtimes.graph import CONTRIB, Graph, Value, ints, scalar
from groundlink.encoders.runtimes.int8.weights import (
    TINY,
    BareNorm,
    RotatedNorm,
    Rounded,
    folded,
    rotate_block,
    rotation,
    round_pixel_weight,
    round_weight,
)

SIGNED_ZERO = 128
RECTIFIED_ZERO = 16  # An activation function's output is never far below zero.
# After rotation a normalised token is close to Gaussian, and 8 bits are best spent on 4 sigma.
GAUSSIAN_STEP = 4 / 128


@dataclass(frozen=True)
class Codes:
    """Activations as bytes. Their step is a constant, or a value for each token."""

    value: Value
    zero: int
    step: float | Value


class QuantisedGraph(Graph):
    def __init__(self, weights_file: BinaryIO) -> None:
        super().__init__(weights_file)
        self._codes: dict[Value, Codes] = {}
        self._gaussian: set[Value] = set()
        self._norms: dict[Value, tuple[Value, Norm]] = {}  # For an output, what was normalised.
        self._folds_norms = False

    def linear(self, x: Value, layer: Linear, *, exact: bool = False) -> Value:
        if exact:
            return super().linear(x, layer)
        if x not in self._codes:
            self._codes[x] = self._quantise(x)
        if x in self._norms:
            layer = folded(layer, self._norms[x][1])
        return self._multiply(self._codes[x], round_weight(layer.weight), layer.bias)

    def embed_patches(self, pixels: Value, layer: Linear) -> Value:
        codes = Codes(pixels, MID_GREY, 1.0)
        return self._multiply(codes, round_pixel_weight(layer.weight), layer.bias)

    def look_up(self, ids: Value, table: np.ndarray) -> Value:
        rows = super().look_up(ids, table.astype(np.float16))
        return self.node("Cast", rows, to=TensorProto.FLOAT)

    def transformer(self, x: Value, transformer: Transformer) -> Value:
        final_norm = transformer.final_norm
        turn = rotation(len(final_norm.gain))
        blocks = [rotate_block(block, turn) for block in transformer.blocks]
        rotated = replace(transformer, blocks=blocks, final_norm=RotatedNorm.after(final_norm))
        x = super().transformer(self.node("MatMul", x, turn), rotated)
        turn_back = Linear(final_norm.gain[:, None] * turn, final_norm.bias)
        return self.linear(x, turn_back, exact=True)

    def post_norm_transformer(self, x: Value, blocks: Sequence[Block]) -> Value:
        """Its gains are part of the stream, which therefore cannot be rotated."""
        self._folds_norms = True
        return super().post_norm_transformer(x, blocks)

    def activate(self, x: Value, activation: Activation) -> Value:
        # The tanh form is quicker, and differs by under 0.001: far less than a step.
        return super().activate(x, "tanh_gelu" if activation == "gelu" else activation)

    def norm(self, x: Value, norm: Norm) -> Value:
        y = super().norm(x, norm)
        if isinstance(norm, RotatedNorm):
            self._gaussian.add(y)
        elif self._folds_norms:
            self._norms[y] = x, norm
        return y

    def _quantise(self, x: Value) -> Codes:
        zero = SIGNED_ZERO if x.floor is None else RECTIFIED_ZERO
        if x in self._gaussian:
            return Codes(self._round(x, GAUSSIAN_STEP, zero), zero, GAUSSIAN_STEP)
        if x in self._norms:
            stream, norm = self._norms[x]
            # No element of a normalised token exceeds the root of its width, and some come near.
            widest = len(norm.gain) ** 0.5 / (255 - zero)
            bare = super().norm(stream, BareNorm.after(norm))
            return Codes(self._round(bare, widest, zero), zero, widest)
        peak = self.node("ReduceMax", self.node("Abs", x) if x.floor is None else x, ints(-1))
        least_step = TINY if x.floor is None else -x.floor / zero
        step = self.node("Max", self.node("Div", peak, scalar(255 - zero)), scalar(least_step))
        scaled = self.node("Mul", x, self.node("Reciprocal", step))
        return Codes(self._round(scaled, 1, zero), zero, step)

    def _round(self, x: Value, step: float, zero: int) -> Value:
        return self.node("QuantizeLinear", x, scalar(step), np.array(zero, np.uint8))

    def _multiply(self, x: Codes, weight: Rounded, bias: np.ndarray) -> Value:
        def product(step: float, bias: np.ndarray | None) -> Value:
            scales = (scalar(step), weight.steps, np.array(x.zero, np.uint8), None)
            inputs = (x.value, weight.codes.T, *scales, bias)
            return self.node("MatMulIntegerToFloat", *inputs, domain=CONTRIB)

        if isinstance(x.step, Value):
            return self.node("Add", self.node("Mul", product(1, None), x.step), bias)
        return product(x.step, bias)
