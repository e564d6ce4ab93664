"""Approximate search: FAISS inverted lists of 4-bit codes, whose best are then scored exactly.

No number of lists suits every query. One that lies among the vectors has its neighbours in the
lists whose centres are nearly as close as the closest. How nearly, and how many codes to rescore,
are measured at building. Words and scenes lie far from all the centres, and read every list.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from groundlink.core.features import unit
from groundlink.core.progress import log
from groundlink.retrieval.exact import Found, cards, in_this_thread, scan, scan_for_one
from groundlink.retrieval.shelf import Arrays

# Of choosing lists: with no filter, and with one. Then of choosing codes, in those two cases.
_USUAL_RECALL, _THOROUGH_RECALL, _USUAL_CODES, _THOROUGH_CODES = 0.975, 0.998, 0.995, 0.999
_TRIALS, _FAR_TRIALS, _TRIAL_COUNT = 400, 48, 10
_DEPTHS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256)  # Codes rescored for each of ten hits.
_POINTS_PER_LIST, _ITERATIONS = 40, 8
_CODEBOOK_POINTS, _CODEBOOK_ITERATIONS = 1024, 8
_BLOCK = 20_000
_LEAST_LISTS = 2
_UNFILTERED = 0.9  # The least share that counts as all, so that a few withdrawals change nothing.
_COUNTED = 20_000  # Of a filter's positions, enough to tell how they fall among the lists.
_CODES_PER_VECTOR = 20  # As many are scanned in the time that one vector is scored exactly.


@dataclass(frozen=True)
class _Effort:
    reach: float  # How much less close than the closest a list may be.
    depth: float


class Allowed:
    """Some positions of a matrix, each once. It keeps what a search needs to know of them."""

    def __init__(self, positions: np.ndarray, size: int) -> None:
        self.positions, self.share = positions, len(positions) / max(size, 1)
        self._size, self._bitmap = size, np.zeros(0, np.uint8)
        self._counts: np.ndarray = np.zeros(0, int)

    def selector(self) -> Any:
        import faiss

        if self.share == 1:
            return None
        if len(self._bitmap) == 0:
            mask = np.zeros(self._size, bool)
            mask[self.positions] = True
            self._bitmap = np.packbits(mask, bitorder="little")
        return faiss.IDSelectorBitmap(self._bitmap)  # Which it keeps alive.

    def counts(self, owners: np.ndarray, lists: int) -> np.ndarray:
        """About how many lie in each list."""
        if len(self._counts) == 0:
            step = len(self.positions) // _COUNTED + 1
            self._counts = step * np.bincount(owners[self.positions[::step]], minlength=lists)
        return self._counts


class InvertedLists:
    def __init__(self, matrix: np.ndarray, arrays: Arrays) -> None:
        self._matrix, self._arrays = matrix, arrays
        self._centres, self._owners = arrays["centres"], arrays["owners"]
        self._least_closeness, far_depth, *efforts = arrays["efforts"].tolist()
        self._usual, self._thorough = _Effort(*efforts[:2]), _Effort(*efforts[2:])
        self._far = _Effort(math.inf, far_depth)

    @cached_property
    def _index(self) -> Any:
        import faiss

        codes = self._arrays["codes"]
        return faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(codes), len(codes)))

    @cached_property
    def _halves(self) -> np.ndarray:
        return np.vecdot(self._centres, self._centres) / 2

    def best(self, probes: np.ndarray, count: int, allowed: Allowed) -> list[Found]:
        if self._costs_more(_LEAST_LISTS / max(allowed.share, 1e-9), allowed):
            return scan(self._matrix, allowed.positions, probes, count)
        products, found = probes @ self._centres.T, []
        for probe, own in zip(probes, products, strict=True):
            lists, effort = self._lists(own / math.sqrt(probe @ probe or 1), count, allowed)
            positions = allowed.positions
            if not self._costs_more(len(lists), allowed):
                depth = count + (effort.depth - 1) * math.sqrt(_TRIAL_COUNT * max(count, 10))
                nominated = self.nominate(probe, lists, own[lists], math.ceil(depth), allowed)
                positions = nominated if len(nominated) >= count else positions
            found.append(scan_for_one(self._matrix, positions, probe, count))
        return found

    def _costs_more(self, lists: float, allowed: Allowed) -> bool:
        return lists > _CODES_PER_VECTOR * allowed.share * len(self._centres)

    def closeness(self, products: np.ndarray) -> np.ndarray:
        """Falls with the distance of a unit probe, by which vectors were given to lists."""
        return products - self._halves

    def _lists(
        self, products: np.ndarray, count: int, allowed: Allowed
    ) -> tuple[np.ndarray, _Effort]:
        closeness = self.closeness(products)
        closest = bar = closeness.max()
        effort = self._usual if allowed.share >= _UNFILTERED else self._thorough
        if allowed.share < _UNFILTERED or count > _TRIAL_COUNT:
            # As though lists had been made of the allowed vectors alone, and for ten hits.
            order = np.argsort(-closeness)
            met = allowed.counts(self._owners, len(order))[order].cumsum()
            enough = len(self._matrix) / len(order) * max(1, count / _TRIAL_COUNT)
            closest, bar = closeness[order.take(np.searchsorted(met, [1, enough]), mode="clip")]
        if closest < self._least_closeness:
            return np.arange(len(closeness)), self._far
        lists = (closeness >= bar - effort.reach).nonzero()[0]
        if len(lists) < _LEAST_LISTS:
            lists = np.argpartition(-closeness, _LEAST_LISTS)[:_LEAST_LISTS]
        return lists, effort

    def nominate(
        self,
        probe: np.ndarray,
        lists: np.ndarray,
        products: np.ndarray,
        depth: int,
        allowed: Allowed,
    ) -> np.ndarray:
        """FAISS's Python wrapper of this search takes no selector, so it is called as in C++."""
        import faiss

        parameters, selector = faiss.SearchParametersIVF(), allowed.selector()
        parameters.nprobe = len(lists)
        if selector is not None:
            parameters.sel = selector
        probe, point = probe @ self._arrays["rotation"], faiss.swig_ptr
        scores, positions = np.empty(depth, np.float32), np.empty(depth, np.int64)
        given = point(probe), depth, point(lists), point(products)
        with in_this_thread():
            self._index.search_preassigned_c(
                1, *given, point(scores), point(positions), False, parameters
            )
        return positions[positions >= 0]


def _rotation(width: int, random: np.random.Generator) -> np.ndarray:
    """Into an even width, as each code stands for two dimensions.

    CLIP puts a third of a text's energy in one dimension, whose code's error would drown the rest.
    """
    square = random.standard_normal((width + width % 2,) * 2)
    return np.ascontiguousarray(np.linalg.qr(square)[0][:width], np.float32)


def _blocks(matrix: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    for start in range(0, len(matrix), _BLOCK):
        rows = slice(start, start + _BLOCK)
        yield rows, matrix[rows].astype(np.float32)


def build_lists(matrix: np.ndarray) -> Arrays:
    random, lists = np.random.default_rng(0), 2 * math.isqrt(len(matrix))
    drawn = random.permutation(len(matrix))
    sample = matrix[np.sort(drawn[_TRIALS:][: _POINTS_PER_LIST * lists])].astype(np.float32)
    centres, owners = _cluster(matrix, sample, lists)
    rotation = _rotation(matrix.shape[1], random)
    arrays = {
        "codes": _encode(matrix, rotation, centres, owners, np.sort(drawn[:_CODEBOOK_POINTS])),
        "rotation": rotation,
        "centres": centres,
        "owners": owners.astype(np.int32),
        "efforts": np.zeros(6),
    }
    return arrays | {"efforts": _measure(matrix, arrays, drawn[:_TRIALS])}


def _cluster(matrix: np.ndarray, sample: np.ndarray, lists: int) -> tuple[np.ndarray, np.ndarray]:
    """Centres, and the nearest of them to each vector."""
    import faiss

    def cluster(gpu: bool) -> tuple[np.ndarray, np.ndarray]:
        means = faiss.Kmeans(
            sample.shape[1], lists, niter=_ITERATIONS, min_points_per_centroid=1, gpu=gpu
        )
        means.train(sample)
        return means.centroids, np.concatenate([means.assign(b)[1] for _, b in _blocks(matrix)])

    if cards():
        try:
            return cluster(gpu=True)
        except RuntimeError as error:
            log.warning(f"The GPU could not train the index ({error}), so the CPU does.")
    return cluster(gpu=False)


def _encode(
    matrix: np.ndarray,
    rotation: np.ndarray,
    centres: np.ndarray,
    owners: np.ndarray,
    sample: np.ndarray,
) -> np.ndarray:
    """A fast-scan index cannot be told a vector's list, but a plain one can, and converts to it."""
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned

    lists, width = len(centres), rotation.shape[1]
    quantizer = faiss.IndexFlatIP(width)
    quantizer.add(centres @ rotation)
    plain = faiss.IndexIVFPQ(quantizer, width, lists, width // 2, 4, faiss.METRIC_INNER_PRODUCT)
    plain.pq.cp.niter = _CODEBOOK_ITERATIONS
    plain.pq.train((matrix[sample] - centres[owners[sample]]) @ rotation)
    plain.is_trained = True
    for rows, block in _blocks(matrix):
        add_preassigned(plain, block @ rotation, owners[rows])
    return faiss.serialize_index(faiss.IndexIVFPQFastScan(plain))


def _measure(matrix: np.ndarray, arrays: Arrays, trials: np.ndarray) -> np.ndarray:
    """The least efforts that find the true neighbours of vectors that no centre was fitted to."""
    lists, near = InvertedLists(matrix, arrays), unit(matrix[trials].astype(np.float32))
    # Scenes and words lie far from ground evidence. A random direction is the hardest such case.
    far = unit(np.random.default_rng(0).standard_normal((_FAR_TRIALS, near.shape[1]), np.float32))
    others = Allowed(np.delete(np.arange(len(matrix)), trials), len(matrix))
    probes = np.vstack([near, far])
    truths = np.array([rows for rows, _ in scan(matrix, others.positions, probes, _TRIAL_COUNT)])
    products = probes @ arrays["centres"].T
    closeness = lists.closeness(products)
    closest = closeness.max(axis=1)
    gaps = closest[:, None] - np.take_along_axis(closeness, arrays["owners"][truths], axis=1)
    recalls = []  # [probes, depths]
    for i, probe in enumerate(probes):
        read = np.flatnonzero((closest[i] - closeness[i] <= gaps[i].max()) | (i >= len(near)))
        found = lists.nominate(probe, read, products[i, read], _DEPTHS[-1] * _TRIAL_COUNT, others)
        ranks = np.flatnonzero(np.isin(found, truths[i]))
        recalls.append(np.searchsorted(ranks, np.multiply(_DEPTHS, _TRIAL_COUNT)) / _TRIAL_COUNT)

    def depth(recalls: list[np.ndarray], wanted: float) -> int:
        """Equal vectors stand in for each other, so the deepest search sets what can be reached."""
        means = np.mean(recalls, axis=0)
        return _DEPTHS[np.argmax(means >= wanted * means[-1])]

    own = slice(len(near))
    usual, thorough = np.quantile(gaps[own], [_USUAL_RECALL, _THOROUGH_RECALL])
    least, far_depth = np.quantile(closest[own], 0.01), depth(recalls[len(near) :], _THOROUGH_CODES)
    depths = [depth(recalls[own], wanted) for wanted in (_USUAL_CODES, _THOROUGH_CODES)]
    return np.array([least, far_depth, usual, depths[0], thorough, depths[1]])
