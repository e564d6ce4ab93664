"""The batch function of encoding: a chunk of items in, and their vectors and failures out."""

import platform
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.encoders.items import Item
from groundlink.encoders.runtimes.loading import InputRefusedError, Runtime, load_runtime
from groundlink.encoders.spec import EncoderSpec, Medium, NetworkTower, Precision
from groundlink.encoders.workers.decoders import Decoded, Tower, decode_apart, decode_here
from groundlink.encoders.workers.jobs import Seat

_MOST_THREADS_PER_CARD = 32


@dataclass(frozen=True)
class Encoded:
    """Row i of `vectors` (float32, unit length) belongs to the item at `indices[i]`."""

    indices: list[int]
    vectors: np.ndarray
    failures: dict[int, str]


class UnseenFileError(UsageError):
    """It stops the job: a worker that lacks the store would report every file as bad."""


@dataclass(frozen=True)
class Chunk:
    """Some items of one medium, by their indices."""

    items: Mapping[int, Item]
    sizes: Mapping[Path, int] = field(
        default_factory=dict
    )  # Of its files, as the sender sees them.


@dataclass(frozen=True)
class EncodeJob:
    spec: EncoderSpec
    medium: Medium
    precision: Precision
    decodes_apart: bool

    def threads(self, seat: Seat) -> int:
        """A card gets one to spare, so that the cores go on decoding while it runs a batch."""
        return seat.cores if seat.device == "cpu" else min(seat.cores + 1, _MOST_THREADS_PER_CARD)

    def start(self, seat: Seat) -> Callable[[Chunk], Encoded]:
        tower = self.spec.towers[self.medium]
        runtime = load_runtime(self.spec, self.medium, self.precision, seat.device)
        decode = decode_apart if self.decodes_apart else decode_here

        def encode(chunk: Chunk) -> Encoded:
            _require_files(chunk.sizes)
            sums = _Sums(tower, runtime, self.spec.dim)
            with closing(decode(chunk.items, tower)) as decoded:
                sums.add(decoded, seat.stop)
            return sums.result(chunk.items)

        return encode


def file_sizes(paths: Iterable[Path]) -> dict[Path, int]:
    """Of those that this machine sees."""
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = path.stat().st_size
    return sizes


def _require_files(sizes: Mapping[Path, int]) -> None:
    seen = file_sizes(sizes)
    for path, size in sizes.items():
        if seen.get(path) != size:
            raise UnseenFileError(
                f"{path}: the Ray worker on {platform.node()} does not see this file. Mount the "
                "store and its linked files at the same paths on each node, or use an s3:// store."
            )


class _Sums:
    """A chunk's vectors in the making. Inputs are batched by shape and never padded."""

    def __init__(self, tower: Tower, runtime: Runtime, dim: int) -> None:
        self._tower = tower
        self._runtime = runtime
        self._dim = dim
        self._sums: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(dim))
        self._failures: dict[int, str] = {}

    def add(self, decoded: Decoded, stop: threading.Event) -> None:
        batches: dict[object, list[tuple[int, Any]]] = defaultdict(list)
        for index, content in decoded:
            if stop.is_set():
                break
            if isinstance(content, EvidenceError):
                self._failures[index] = content.reason
                continue
            shape = content.shape if isinstance(self._tower, NetworkTower) else None
            batches[shape].append((index, content))
            if len(batches[shape]) == self._runtime.batch_size:
                self._run(batches.pop(shape))
        while batches and not stop.is_set():
            self._run(batches.popitem()[1])

    def _run(self, batch: list[tuple[int, Any]]) -> None:
        try:
            vectors = self._runtime([content for _, content in batch])
        except InputRefusedError as error:
            if len(batch) == 1:
                self._failures[batch[0][0]] = f"{error}. Check the input and the function."
                return
            for entry in batch:
                self._run([entry])
            return
        for (index, _), vector in zip(batch, _unit(vectors), strict=True):
            self._sums[index] += vector

    def result(self, wanted: Iterable[int]) -> Encoded:
        indices, vectors = [], []
        for index in wanted:
            vector = _unit(self._sums[index])
            if index not in self._failures and np.isfinite(vector).all():
                indices.append(index)
                vectors.append(vector)
            else:
                reason = "its vector is zero or not finite. Check that it holds real content."
                self._failures.setdefault(index, reason)
        return Encoded(
            indices, np.array(vectors, np.float32).reshape(-1, self._dim), self._failures
        )


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Rows of unit length. A row with no direction becomes NaN."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return vectors / np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)
