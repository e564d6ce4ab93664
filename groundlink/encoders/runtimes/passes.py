"""Passes of a torch network over a batch, in pieces as large as its device has room for."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from groundlink.core.errors import ModelError
from groundlink.core.progress import log

Inputs = Sequence[np.ndarray] | np.ndarray


class Passes:
    """It tries a whole batch. When memory runs out it halves the size, and keeps to that.

    Sizes are counted in bytes of input, so a limit found on long inputs lets more short ones by.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._most_bytes = math.inf
        self._launching = threading.Lock()  # One pass's activations at a time.

    def run(self, forward: Callable[..., torch.Tensor], *arguments: Inputs) -> np.ndarray:
        """`forward` takes a batch of each argument. Any thread may call this."""
        batches = [self._stacked(inputs) for inputs in arguments]
        count, each = len(batches[0]), batches[0][0].nbytes
        pieces, done = [], 0
        while done < count:
            with self._launching:
                size = max(1, int(min(count - done, self._most_bytes / each)))
                result = self._try(forward, [batch[done : done + size] for batch in batches])
                if result is None:
                    self._halve(size, each)
                    continue
            pieces.append(self._fetched(result))
            done += size
            del result  # The next pass may need its memory.
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _try(
        self, forward: Callable[..., torch.Tensor], batches: list[torch.Tensor]
    ) -> torch.Tensor | None:
        """The retry is left to the caller: while an error is handled, it holds the activations."""
        try:
            with torch.inference_mode():
                return forward(*(x.to(self._device, non_blocking=True) for x in batches))
        except torch.OutOfMemoryError:
            return None

    def _halve(self, size: int, each: int) -> None:
        if size == 1:
            raise _too_small(self._device)
        half = math.ceil(size / 2)
        self._most_bytes = half * each
        log.info(f"{self._device} has no room for {size} inputs at once, and now takes {half}")

    def _stacked(self, inputs: Inputs) -> torch.Tensor:
        batch = self._on_host((len(inputs), *inputs[0].shape), getattr(torch, inputs[0].dtype.name))
        np.stack(list(inputs), out=batch.numpy())
        return batch

    def _fetched(self, result: torch.Tensor) -> np.ndarray:
        if self._device.type != "cpu":
            result = self._on_host(result.shape, result.dtype).copy_(result)
        return result.numpy()

    def _on_host(self, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=self._device.type == "cuda")


@contextmanager
def loading_onto(device: torch.device | str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise _too_small(device) from error


def _too_small(device: torch.device | str) -> ModelError:
    return ModelError(
        f"{device} has too little memory for the model and one input. Free the card, hide it "
        "with CUDA_VISIBLE_DEVICES, or use device cpu."
    )
