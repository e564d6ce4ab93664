"""Replaying a training step as a CUDA graph, by the whole-network recipe of PyTorch's CUDA notes.

A head's step is hundreds of kernels that each take less time to run than to launch.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from groundlink.fusion.inputs import Batch, Inputs

_WARM_UP_STEPS = 3

_Head = TypeVar("_Head", bound=type[nn.Module])
_replayable: set[type[nn.Module]] = set()


def replayable(head: _Head) -> _Head:
    """Mark a head whose step on a GPU has fixed shapes, reads no value and changes no attribute.

    Subclasses do not inherit the mark: a replay would silently skip whatever they do in Python.
    """
    _replayable.add(head)
    return head


def can_replay(head: nn.Module) -> bool:
    return type(head) in _replayable and next(head.parameters()).is_cuda


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    batch: Batch  # The tensors that the graph reads,
    loss: Tensor  # and the one that it writes.


class Replayer:
    """Does what `step` does, once for each call. A graph is recorded for each size of batch.

    `step` must begin by setting the gradients to None, so that each graph has its own.
    """

    def __init__(self, step: Callable[[Batch], Tensor], device: torch.device) -> None:
        self._step, self._device = step, device
        self._stream = torch.cuda.Stream(device)
        self._warmed: dict[int, int] = {}
        self._recordings: dict[int, _Recording] = {}

    def __call__(self, batch: Batch) -> Tensor:
        size = len(batch.targets)
        with torch.cuda.device(self._device):
            if self._warmed.setdefault(size, 0) < _WARM_UP_STEPS:
                self._warmed[size] += 1
                return self._warm_up(batch)
            if size not in self._recordings:
                self._recordings[size] = self._record(batch)
            recording = self._recordings[size]
            for fixed, given in zip(recording.batch.tensors(), batch.tensors(), strict=True):
                fixed.copy_(given)
            recording.graph.replay()
            return recording.loss.clone()

    def _warm_up(self, batch: Batch) -> Tensor:
        """A real step, in which the optimiser and the libraries make what they make once."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            loss = self._step(batch)
        torch.cuda.synchronize()
        return loss

    def _record(self, batch: Batch) -> _Recording:
        """Recording runs nothing, so it moves no weight."""
        *vectors, mask, targets, weights, rows = (tensor.clone() for tensor in batch.tensors())
        fixed, graph = Batch(Inputs(vectors, mask), targets, weights, rows), torch.cuda.CUDAGraph()
        # Other threads, such as a server's, stay free to use the card.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            loss = self._step(fixed)
        return _Recording(graph, fixed, loss)
