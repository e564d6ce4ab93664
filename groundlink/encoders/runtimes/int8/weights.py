"""Prepares weights for 8-bit arithmetic: rotation of the residual stream, and rounding."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from groundlink.encoders.layers import Block, Linear, Norm

CODE_LIMIT = 127
TINY = 1e-20


@dataclass(frozen=True)
class Rounded:
    codes: np.ndarray  # int8, [out, in]
    steps: np.ndarray  # What one code is worth, for each output.


class BareNorm(Norm):
    """What is left of a norm once its gain and bias are folded into the layers that read it."""

    @classmethod
    def after(cls, norm: Norm) -> Self:
        return cls(np.ones_like(norm.gain), np.zeros_like(norm.bias), norm.epsilon)


class RotatedNorm(BareNorm):
    """A bare norm of a rotated stream."""


def folded(layer: Linear, norm: Norm) -> Linear:
    """The layer that gives the same result when the norm before it is left bare."""
    return Linear(layer.weight * norm.gain, layer.bias + layer.weight @ norm.bias)


def round_weight(weight: np.ndarray) -> Rounded:
    steps = _steps(weight, CODE_LIMIT)
    return Rounded(np.rint(weight / steps[:, None]).astype(np.int8), steps)


def round_pixel_weight(weight: np.ndarray) -> Rounded:
    """Round a layer over interleaved RGB pixels by error diffusion.

    Rounding running sums leaves errors that cancel between neighbouring pixels and between
    channels, which in an image are nearly equal. Plain rounding costs CLIP 0.03 of cosine.
    """
    steps = _steps(weight, CODE_LIMIT - 3)  # Diffusion moves a code by up to 2, a pair by 4.
    exact = (weight.astype(np.float64) / steps[:, None]).reshape(len(weight), -1, 3)
    sums = np.rint(exact.cumsum(axis=1).cumsum(axis=2))
    codes = np.diff(np.diff(sums, axis=1, prepend=0), axis=2, prepend=0)
    return Rounded(codes.reshape(weight.shape).astype(np.int8), steps)


def _steps(weight: np.ndarray, limit: int) -> np.ndarray:
    """The finest steps at which no code, and no sum of a pair of codes, exceeds the limit.

    Without VNNI, x86 multiplies by `vpmaddubsw`, which adds each pair of neighbouring products in
    16 bits and saturates. With activations up to 255, a pair's codes may add up to 128.
    """
    pairs = weight[:, 0:-1:2] + weight[:, 1::2]
    peak = np.maximum(np.abs(weight).max(axis=1), np.abs(pairs).max(axis=1))
    return np.maximum(peak, TINY) / limit


def rotation(width: int) -> np.ndarray:
    """A fixed random rotation that leaves the all-ones direction alone.

    It keeps a token's mean and length, so it passes through a layer norm that has no gain.
    """
    index = np.arange(width)
    waves = np.cos(np.pi * np.outer(index + 0.5, index) / width)  # The DCT: column 0 is all ones.
    waves /= np.linalg.norm(waves, axis=0)
    # The legacy generator, because its stream is the same in every version of NumPy.
    random = np.random.RandomState(0)
    signs = np.where(index == 0, 1, random.choice([-1, 1], width))
    return ((waves * signs) @ waves[random.permutation(width)].T).astype(np.float32)


def rotate_block(block: Block, turn: np.ndarray) -> Block:
    """The same block for a stream multiplied by `turn`, with its norms' gains folded in.

    A few channels of a transformer's stream are far larger than the rest, and would set the step
    for all. Rotation spreads them evenly (QuaRot, Ashkboos et al., 2024; here for layer norms).
    """

    def reading(layer: Linear, norm: Norm) -> Linear:
        layer = folded(layer, norm)
        return Linear(layer.weight @ turn, layer.bias)

    def writing(layer: Linear) -> Linear:
        return Linear(turn.T @ layer.weight, layer.bias @ turn)

    return replace(
        block,
        attention_norm=RotatedNorm.after(block.attention_norm),
        query=reading(block.query, block.attention_norm),
        key=reading(block.key, block.attention_norm),
        value=reading(block.value, block.attention_norm),
        output=writing(block.output),
        mlp_norm=RotatedNorm.after(block.mlp_norm),
        expand=reading(block.expand, block.mlp_norm),
        contract=writing(block.contract),
    )
