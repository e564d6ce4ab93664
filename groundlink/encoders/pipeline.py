"""Turns items into vectors, with decoding, inference and the caller's writing overlapped.

Each worker takes a chunk of items, decodes it and runs the model on it. On a CPU, decoders and
runtimes release the interpreter lock, so threads suffice, and no core waits for another.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from groundlink.core.errors import UsageError
from groundlink.encoders.built import built_once
from groundlink.encoders.chunks import Chunk, Encoded, EncodeJob, UnseenFileError, file_sizes
from groundlink.encoders.devices import CLUSTER, cards, place, resolve_precision
from groundlink.encoders.items import Item
from groundlink.encoders.runtimes.cpu import recipe
from groundlink.encoders.runtimes.loading import GPU_BATCH, load_runtime
from groundlink.encoders.spec import (
    MEDIUM_OF,
    EncoderSpec,
    Medium,
    NetworkTower,
    Precision,
    fingerprint,
)
from groundlink.encoders.workers.jobs import WorkerLostError
from groundlink.encoders.workers.pool import Workers, hire

__all__ = ["Encoded", "Item", "embed_prompts", "encode_items", "resolve_precision"]

# Chunks hold only vectors once done, so the workers can run far ahead of a caller that is writing.
CHUNKS_AHEAD_PER_CORE = 32
# Only texts of one length share a batch, so a chunk needs many of them to fill its batches.
TEXT_BATCHES_PER_CHUNK = 16
# Fewer are done before a second card has its model, or decoding processes have started.
MANY_ITEMS = 256

_ACTOR_BATCH = 32  # For one core, far more work than a call costs.
_CRASHES = (
    "its worker died on it, twice. Convert it to another format, or give workers more memory."
)


def encode_items(
    spec: EncoderSpec, items: Sequence[Item], *, precision: str = "auto", device: str = "auto"
) -> Generator[Encoded, None, None]:
    """Stream every item's vector or failure, a few at a time and in no set order."""
    placement = place(spec, precision, device)
    by_medium: dict[Medium, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        if MEDIUM_OF.get(item.modality) not in spec.towers:
            raise UsageError(
                f"{spec.name} does not encode {item.modality}, only {', '.join(spec.modalities)}. "
                "Choose another encoder."
            )
        by_medium[MEDIUM_OF[item.modality]].append(index)
    return _stream(spec, items, by_medium, *placement)


def embed_prompts(spec: EncoderSpec, texts: Sequence[str]) -> np.ndarray:
    """Vectors of a fixed list of prompts, kept on disk so that later processes load no model."""

    def embed() -> np.ndarray:
        vectors = np.empty((len(texts), spec.dim), np.float32)
        items = [Item("text", None, text=text) for text in texts]
        for encoded in encode_items(spec, items, device="cpu"):
            for index, reason in encoded.failures.items():
                raise UsageError(f"The prompt {texts[index]!r} cannot be encoded: {reason}")
            vectors[encoded.indices] = encoded.vectors
        return vectors

    def embed_here() -> np.ndarray:
        return Context().run(embed)  # An empty context names no cluster.

    def build(folder: Path) -> None:
        np.save(folder / "vectors.npy", embed_here())

    if not isinstance(spec.towers.get("text"), NetworkTower):
        return embed_here()  # The cache is shared by all stores, and cannot see a function change.
    name = f"{spec.name}-prompts-{fingerprint(list(texts))}-{recipe(spec)}"
    return np.load(built_once(name, build) / "vectors.npy")


def _stream(
    spec: EncoderSpec,
    items: Sequence[Item],
    by_medium: dict[Medium, list[int]],
    precision: Precision,
    device: str,
) -> Generator[Encoded, None, None]:
    remote = CLUSTER.get() is not None
    is_small = len(items) < MANY_ITEMS and not remote
    device = cards(device)[0] if is_small else device
    for medium, indices in by_medium.items():
        apart = device != "cpu" and medium != "text" and not is_small
        if remote:
            size = _ACTOR_BATCH if device == "cpu" else GPU_BATCH
        else:
            size = load_runtime(spec, medium, precision, cards(device)[0]).batch_size
        size *= TEXT_BATCHES_PER_CHUNK if medium == "text" else 1
        workers = hire(EncodeJob(spec, medium, precision, apart), device, len(indices))
        chunks = ({i: items[i] for i in chunk} for chunk in _chunks(indices, size, workers.count))
        encode = partial(_encode, workers, spec.dim, remote or apart)
        ahead = workers.count * CHUNKS_AHEAD_PER_CORE
        yield from workers.stream(encode, chunks, ahead, in_order=False)


def _chunks(indices: list[int], size: int, workers: int) -> Iterator[list[int]]:
    """Chunks shrink towards the end, so that the workers finish together."""
    start = 0
    while start < len(indices):
        end = start + min(size, math.ceil((len(indices) - start) / (2 * workers)))
        yield indices[start:end]
        start = end


def _encode(
    workers: Workers[Chunk, Encoded], dim: int, elsewhere: bool, items: Mapping[int, Item]
) -> Encoded:
    """If another process dies on the items, they are tried singly, so that only the cause fails."""
    if not elsewhere:
        return workers.run(Chunk(items), attempts=1)
    with suppress(WorkerLostError):
        return _send(workers, items, attempts=1)
    indices, vectors, failures = [], [], {}
    for index, item in items.items():
        try:
            alone = _send(workers, {index: item}, attempts=2)
        except WorkerLostError:
            failures[index] = _CRASHES
            continue
        indices += alone.indices
        vectors += list(alone.vectors)
        failures |= alone.failures
    return Encoded(indices, np.array(vectors, np.float32).reshape(-1, dim), failures)


def _send(workers: Workers[Chunk, Encoded], items: Mapping[int, Item], attempts: int) -> Encoded:
    """Another process has a working folder of its own, and may be on another machine."""
    paths = {i: item.path.absolute() for i, item in items.items() if isinstance(item.path, Path)}
    items = {**items, **{i: replace(items[i], path=path) for i, path in paths.items()}}
    sizes = file_sizes(set(paths.values()))
    while True:
        try:
            return workers.run(Chunk(items, sizes), attempts)
        except UnseenFileError:
            if len(left := file_sizes(sizes)) == len(sizes):
                raise
            sizes = left  # One was withdrawn meanwhile, and is gone from here too.
