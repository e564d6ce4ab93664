"""Exact search among some rows of a float16 matrix, on the processor or on graphics cards."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np

from groundlink.core.progress import log
from groundlink.encoders.devices import gpu_count

Found = tuple[np.ndarray, np.ndarray]  # Positions and their scores, the best first.

SMALL_ROWS = 2048  # A matrix with no more is kept in float32, and is not worth importing FAISS for.
_CACHED_ROWS = 1024  # As many as stay in a core's cache between being gathered and scored.
_FEW_PROBES = 8
_BLOCK_CELLS = 2**23
_CARD_PROBES = 256  # Fewer do not repay copying the vectors to a card.
_CARD_ROWS = 2**18
_CARD_COUNT = 2048  # FAISS's limit.


def best_of(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of the highest scores, best first. Of equal ones, the earlier come first."""
    if len(scores) <= 4 * count:
        return np.argsort(-scores, kind="stable")[:count]
    best = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return best[np.argsort(-scores[best], kind="stable")[:count]]


def merged(parts: list[Found], count: int) -> Found:
    """The best of several results, each of at most `count`."""
    if len(parts) == 1:
        return parts[0]
    positions, scores = (np.concatenate(side) for side in zip(*parts, strict=True))
    best = best_of(scores, count)
    return positions[best], scores[best]


@contextmanager
def in_this_thread() -> Iterator[None]:
    """For one probe. FAISS's idle threads spin, as NumPy's do, and each pool then stalls the other
    for milliseconds. OpenMP keeps the setting for each calling thread.
    """
    import faiss

    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)


def cards() -> int:
    """How many cards FAISS can use. Its CPU build finds none."""
    if not gpu_count():
        return 0
    import faiss

    return faiss.get_num_gpus()


def suits_cards(probes: np.ndarray, count: int) -> bool:
    return len(probes) >= _CARD_PROBES and count <= _CARD_COUNT and cards() > 0


def scan(matrix: np.ndarray, among: np.ndarray, probes: np.ndarray, count: int) -> list[Found]:
    """For each probe, the `count` of the rows `among` that have the greatest product with it."""
    if len(among) == 0:
        return [(among, np.zeros(0, np.float32))] * len(probes)
    if len(matrix) > SMALL_ROWS and len(probes) <= _FEW_PROBES:
        return [scan_for_one(matrix, among, probe, count) for probe in probes]
    if suits_cards(probes, count):
        try:
            return _on_cards(matrix, among, probes, count)
        except RuntimeError as error:
            log.warning(f"The GPU could not search ({error}), so the CPU does.")
    best = [(among[:0], np.zeros(0, np.float32))] * len(probes)
    for rows in _blocks(among, _BLOCK_CELLS // max(len(probes), matrix.shape[1]) + 1):
        for i, scores in enumerate(probes @ matrix[rows].astype(np.float32, copy=False).T):
            own = best_of(scores, count)
            best[i] = merged([best[i], (rows[own], scores[own])], count)
    return best


def scan_for_one(matrix: np.ndarray, among: np.ndarray, probe: np.ndarray, count: int) -> Found:
    """FAISS multiplies float16 ten times as fast as NumPy widens it. `among` is not empty."""
    import faiss

    parts = []
    for rows in _blocks(among, _CACHED_ROWS):
        index = faiss.IndexScalarQuantizer(
            len(probe), faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )
        index.add_sa_codes(matrix.take(rows, 0).view(np.uint8))
        with in_this_thread():
            scores, best = index.search(probe[None], min(count, len(rows)))
        parts.append((rows[best[0]], scores[0]))
    return merged(parts, count)


def _blocks(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def _on_cards(matrix: np.ndarray, among: np.ndarray, probes: np.ndarray, count: int) -> list[Found]:
    """A card is sent only the rows that qualify, since GPU indexes ignore a selector."""
    shares = [rows for rows in np.array_split(among, cards()) if len(rows)]
    with ThreadPoolExecutor(len(shares)) as threads:
        search = partial(_on_card, matrix, probes, count)
        blocks = [b for found in threads.map(search, shares, range(len(shares))) for b in found]
    return [merged([(r[i], s[i]) for r, s in blocks], count) for i in range(len(probes))]


def _on_card(
    matrix: np.ndarray, probes: np.ndarray, count: int, among: np.ndarray, card: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    import faiss

    resources, found = faiss.StandardGpuResources(), []
    for rows in _blocks(among, _CARD_ROWS):
        scores, best = faiss.knn_gpu(
            resources,
            probes,
            matrix[rows].astype(np.float32),  # Both sides must be of one type.
            min(count, len(rows)),
            metric=faiss.METRIC_INNER_PRODUCT,
            device=card,
        )
        found.append((rows[best], scores))
    return found
