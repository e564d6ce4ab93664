"""torch, for GPUs: bf16 matrix products, fused attention and pinned batches.

The same code runs on a CPU, where it serves requests for bf16.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch.nn import functional

from groundlink.encoders.layers import MID_GREY, Activation, Linear, Norm, Ops, Weights
from groundlink.encoders.runtimes.loading import GPU_BATCH
from groundlink.encoders.runtimes.passes import Passes, loading_onto
from groundlink.encoders.spec import NetworkTower, Precision

_ACTIVATIONS: dict[Activation, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": functional.gelu,
    "tanh_gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": functional.relu,
}


class TorchRuntime:
    def __init__(
        self, tower: NetworkTower, weights: Weights, precision: Precision, device: str
    ) -> None:
        # The most that a thread gathers. `Passes` finds how many of them the card takes at once.
        self.batch_size = 64 if device == "cpu" else GPU_BATCH
        self._passes = Passes(torch.device(device))
        self._program = Program(torch.device(device), precision)
        with loading_onto(device):
            self._output = tower.forward(self._program, weights, Program.INPUT)

    def __call__(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        return self._passes.run(lambda x: self._program.run(x, self._output).float(), inputs)


class Program(Ops):
    """`Ops` that move weights to the device once and record torch calls. A value is a step's index.

    Sums and norms stay in float32: in bf16 the residual stream loses its small terms.
    """

    INPUT = -1

    def __init__(self, device: torch.device, precision: Precision) -> None:
        self._device = device
        self._dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self._steps: list[tuple[Callable[..., torch.Tensor], tuple[int, ...]]] = []
        self._last_use: dict[int, int] = {}

    def run(self, batch: torch.Tensor, output: int) -> torch.Tensor:
        values = {self.INPUT: batch}
        for index, (function, inputs) in enumerate(self._steps):
            values[index] = function(*(values[x] for x in inputs))
            values = {x: values[x] for x in values if self._last_use.get(x) != index}
        return values[output]

    def _step(self, function: Callable[..., torch.Tensor], *inputs: int) -> int:
        self._last_use.update(dict.fromkeys(inputs, len(self._steps)))
        self._steps.append((function, inputs))
        return len(self._steps) - 1

    def _load(self, array: np.ndarray, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self._device, dtype)

    def linear(self, x: int, layer: Linear, *, exact: bool = False) -> int:
        dtype = torch.float32 if exact else self._dtype
        weight, bias = self._load(layer.weight, dtype), self._load(layer.bias, dtype)
        return self._step(lambda x: functional.linear(x.to(dtype), weight, bias), x)

    def embed_patches(self, pixels: int, layer: Linear) -> int:
        return self.linear(self._step(lambda x: x.to(self._dtype) - MID_GREY, pixels), layer)

    def convolve(self, x: int, layer: Linear, stride: int) -> int:
        weight, bias = self._load(layer.weight, self._dtype), self._load(layer.bias, self._dtype)
        padding = weight.shape[2] // 2
        return self._step(
            lambda x: functional.conv1d(x.to(self._dtype), weight, bias, stride, padding), x
        )

    def convolve_image(self, x: int, layer: Linear, stride: int) -> int:
        weight, bias = self._load(layer.weight, self._dtype), self._load(layer.bias, self._dtype)
        padding = weight.shape[2] // 2
        return self._on_planes(
            lambda x: functional.conv2d(x.to(self._dtype), weight, bias, stride, padding), x
        )

    def max_pool(self, x: int) -> int:
        return self._on_planes(lambda x: functional.max_pool2d(x, 3, stride=2, padding=1), x)

    def _on_planes(self, function: Callable[[torch.Tensor], torch.Tensor], x: int) -> int:
        return self._step(lambda x: function(x.movedim(3, 1)).movedim(1, 3), x)

    def pool_regions(self, x: int, labels: int) -> int:
        def pool(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            x, index = x.float(), labels.long().expand_as(x)
            empty = x.new_empty(1, int(labels.max()) + 1, x.shape[2])
            pooled = [
                empty.scatter_reduce(1, index, x, reduction, include_self=False)
                for reduction in ("amax", "mean")
            ]
            return torch.cat(pooled, dim=2)

        return self._step(pool, x, labels)

    def columns(self, x: int, start: int, stop: int) -> int:
        return self._step(lambda x: x[..., start:stop], x)

    def norm(self, x: int, norm: Norm) -> int:
        gain, bias, epsilon = self._load(norm.gain), self._load(norm.bias), norm.epsilon
        return self._step(
            lambda x: functional.layer_norm(x.float(), gain.shape, gain, bias, epsilon), x
        )

    def activate(self, x: int, activation: Activation) -> int:
        return self._step(_ACTIVATIONS[activation], x)

    def attend(self, query: int, key: int, value: int, heads: int, causal: bool) -> int:
        def attend(*inputs: torch.Tensor) -> torch.Tensor:
            q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in inputs)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
            return mixed.transpose(1, 2).flatten(2)

        return self._step(attend, query, key, value)

    def add(self, x: int, y: int) -> int:
        return self._step(torch.add, x, y)

    def look_up(self, ids: int, table: np.ndarray) -> int:
        rows = self._load(table)
        return self._step(lambda ids: functional.embedding(ids, rows), ids)

    def add_positions(self, x: int, table: np.ndarray) -> int:
        rows = self._load(table)
        return self._step(lambda x: x + rows[: x.shape[1]], x)

    def prepend(self, x: int, token: np.ndarray) -> int:
        first = self._load(token)
        return self._step(lambda x: torch.cat([first.expand(len(x), 1, -1), x], dim=1), x)

    def token(self, x: int, index: int) -> int:
        return self._step(lambda x: x[:, index, None], x)

    def mean(self, x: int) -> int:
        return self._step(lambda x: x.mean(dim=1), x)

    def transpose(self, x: int) -> int:
        return self._step(lambda x: x.transpose(1, 2), x)
