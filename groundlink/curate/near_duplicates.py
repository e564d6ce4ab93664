"""Finding copies of a picture that were resized, recompressed or cropped. Arrays in, arrays out.

A fingerprint is a small grey thumbnail. Its coarse shape, under each likely crop, is looked up in
an index to propose a few pairs. A pair counts only if its fine detail agrees once the two are
aligned, which pictures that merely look alike never achieve.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from groundlink.core.features import unit

if TYPE_CHECKING:
    import faiss

SIDE = 48
READ_SIDE = 4 * SIDE  # A picture decoded at this short side gives the same fingerprint.

_INNER = slice(5, SIDE - 5)  # What a copy is compared by: logos and crops take the margins.
_OFFSETS = (np.arange(SIDE, dtype=np.float32) - (SIDE - 1) / 2)[_INNER]

# A view says where a copy starts and ends along each axis of its original.
_SPANS = ((0, 1), (0, 0.9), (0.1, 1), (0.07, 0.93))
# Two copies cut from opposite sides, or a camera that has panned.
_PANS = [((0.1, 1.1), (y, y + 1)) for y in (-0.1, 0, 0.1)] + [((0, 1), (0.1, 1.1))]
# A change of shape, such as from 4:3 to a square.
_STRIPS = [((0, 1), (cut, 1 - cut))[::way] for cut in (0.12, 0.17) for way in (1, -1)]
_EDGES = np.array([*product(_SPANS, _SPANS), ((0.1, 0.9),) * 2, *_PANS, *_STRIPS], np.float32)
_SCALES, _SHIFTS = _EDGES[..., 1] - _EDGES[..., 0], (_EDGES.mean(axis=2) - 0.5) * SIDE
# Each view, and then each undone: where the original lies about its copy.
_BOTH_WAYS = np.concatenate([_SCALES, 1 / _SCALES]), np.concatenate([_SHIFTS, -_SHIFTS / _SCALES])

_FREQUENCIES = 7
_NEIGHBOURS = 8
_LEAST_SHAPE = 0.7
_LEAST_DETAIL = 0.8
_LEAST_TEXTURED = 0.1
_NOISE = 1.5  # In grey levels: fainter detail than this does not survive compression.
_EXACT_LIMIT = 256
_UNCOMPRESSED_LIMIT = 5000
_PROBES = 8
# How much lower a shape may score when it is compressed, and when its view is undone.
_SLACK, _UNDONE_SLACK = 0.03, 0.12
_BATCH = 512


class Prints(Protocol):
    """Fingerprints, which need not all be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class KeyedPrints(Prints, Protocol):
    @property
    def keys(self) -> np.ndarray: ...


def fingerprint(image: Image.Image) -> np.ndarray:
    """uint8 [SIDE, SIDE], whatever the picture's shape."""
    return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def near_duplicate_pairs(
    prints: Prints, owners: np.ndarray | None = None, new: np.ndarray | None = None
) -> np.ndarray:
    """[pairs, 2] rows of `prints` that show one picture, the lower first.

    Rows with one owner, such as a video's frames, are not paired. With the mask `new`, only pairs
    that include a new row are sought. Many copies of one picture come as a chain, not every pair.
    """
    rows = np.arange(len(prints))
    owners = rows if owners is None else owners
    new = np.ones(len(rows), bool) if new is None else new
    found = [np.empty((0, 2), np.int64)]
    for originals, copies in ((rows[new], rows), (rows[~new], rows[new])):
        for original, copy, view in _proposals(prints, owners, originals, copies):
            same = _agreement(prints[original], prints[copy], view) >= _LEAST_DETAIL
            found.append(np.stack([original[same], copy[same]], axis=1))
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)


def first_copies(prints: np.ndarray) -> np.ndarray:
    """For each row, the first row that shows the same picture: itself, if none comes before it."""
    first = np.arange(len(prints))
    pairs = near_duplicate_pairs(prints)
    while (first[pairs[:, 0]] != first[pairs[:, 1]]).any():
        np.minimum.at(first, pairs, first[pairs].min(axis=1, keepdims=True))
    return first


class ShapeIndex:
    """The shapes of many pictures, at 32 bytes each, to which more can be added."""

    def __init__(self, lists: "faiss.Index") -> None:
        self._lists = lists

    @classmethod
    def adding(cls, index: "ShapeIndex | None", prints: KeyedPrints) -> "ShapeIndex":
        shapes = _own_shapes(prints, np.arange(len(prints)))
        index = index or cls(_trained(shapes, refined=False))
        index._lists.nprobe = 2 * _PROBES  # A pair is sought from one side only.
        index._lists.add_with_ids(shapes, prints.keys)
        return index

    @classmethod
    def from_bytes(cls, content: np.ndarray) -> "ShapeIndex":
        import faiss

        return cls(faiss.deserialize_index(content))

    def to_bytes(self) -> np.ndarray:
        import faiss

        return faiss.serialize_index(self._lists)

    def copies_of(self, prints: Prints, find: Callable[[np.ndarray], KeyedPrints]) -> np.ndarray:
        """The keys of likely copies or originals of `prints`. `find` gives prints by their keys."""
        found = [np.empty(0, np.int64)]
        for rows in _batches(np.arange(len(prints))):
            ours = prints[rows]
            shapes = _shapes(ours, *_BOTH_WAYS)
            scores, nearest = self._lists.search(shapes.reshape(-1, shapes.shape[2]), _NEIGHBOURS)
            least = _LEAST_SHAPE - np.tile(
                np.repeat([_SLACK, _UNDONE_SLACK], len(_EDGES)), len(rows)
            )
            asked, rank = np.nonzero((scores >= least[:, None]) & (nearest >= 0))
            row, keys = asked // shapes.shape[1], nearest[asked, rank]
            likely = _likeliest(scores[asked, rank], row, keys, _NEIGHBOURS)
            kept = find(np.unique(keys[likely]))
            likely, by_key = likely[np.isin(keys[likely], kept.keys)], np.argsort(kept.keys)
            row, keys = row[likely], keys[likely]
            others = kept[by_key[np.searchsorted(kept.keys, keys, sorter=by_key)]]
            for batch in _batches(np.arange(len(keys))):
                same = _either_way(ours[row[batch]], shapes[row[batch]], others[batch])
                found.append(keys[batch[same]])
        return np.unique(np.concatenate(found))


def _either_way(ours: np.ndarray, shapes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which pairs show one picture. `shapes` are ours, under each view and each undone."""
    likeness = np.einsum("nvd,nd->nv", shapes, _own_shapes(others, np.arange(len(others))))
    same = _confirmed(ours, others, likeness[:, : len(_EDGES)])
    cut = ~same & (likeness[:, len(_EDGES) :].max(axis=1) >= _LEAST_SHAPE - _UNDONE_SLACK)
    if cut.any():
        views = _shapes(others[cut], _SCALES, _SHIFTS)
        likeness = np.einsum("nvd,nd->nv", views, shapes[cut, 0])
        same[cut] = _confirmed(others[cut], ours[cut], likeness)
    return same


def _confirmed(originals: np.ndarray, copies: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    same = likeness.max(axis=1) >= _LEAST_SHAPE
    if same.any():
        views = likeness[same].argmax(axis=1)
        same[same] = _agreement(originals[same], copies[same], views) >= _LEAST_DETAIL
    return same


def _proposals(
    prints: Prints, owners: np.ndarray, originals: np.ndarray, copies: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Batches of an original, a possible copy, and the view under which they are most alike."""
    if not (len(originals) and len(copies)):
        return
    search = _searcher(_own_shapes(prints, copies))
    for rows in _batches(originals):
        shapes = _shapes(prints[rows], _SCALES, _SHIFTS)
        scores, nearest = search(shapes.reshape(-1, shapes.shape[2]))
        asked, rank = np.nonzero((scores >= _LEAST_SHAPE) & (nearest >= 0))
        original, copy = rows[asked // len(_EDGES)], copies[nearest[asked, rank]]
        apart = np.flatnonzero(owners[original] != owners[copy])
        likely = _likeliest(
            scores[asked, rank][apart], original[apart], owners[copy[apart]], _NEIGHBOURS
        )
        for batch in _batches(apart[likely]):
            yield original[batch], copy[batch], asked[batch] % len(_EDGES)


def _likeliest(scores: np.ndarray, rows: np.ndarray, others: np.ndarray, most: int) -> np.ndarray:
    """Positions of the best score of each pair, and of no more than `most` pairs for each row."""
    order = np.argsort(-scores, kind="stable")
    pairs = np.stack([rows, others], axis=1)[order]
    kept = order[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]
    kept = kept[np.argsort(rows[kept], kind="stable")]
    return kept[np.arange(len(kept)) - np.searchsorted(rows[kept], rows[kept]) < most]


def _batches(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))


def _searcher(shapes: np.ndarray) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Inverted lists, so that a shape meets only those near it. A few shapes need none."""
    if len(shapes) <= _EXACT_LIMIT:
        rows = np.arange(len(shapes))
        return lambda asked: (asked @ shapes.T, np.broadcast_to(rows, (len(asked), len(rows))))
    lists = _trained(shapes, refined=True)
    lists.add(shapes)
    return lambda asked: lists.search(asked, 2 * _NEIGHBOURS)


def _trained(shapes: np.ndarray, refined: bool) -> "faiss.Index":
    """Many shapes are compressed, and searched far sooner. `refined` keeps their scores exact."""
    import faiss

    count, dim = shapes.shape
    codes = f"PQ{dim}x4fs{',RFlat' * refined}" if count > _UNCOMPRESSED_LIMIT else "Flat"
    cells = 2 * math.isqrt(count) if count > _EXACT_LIMIT else 1
    index = faiss.index_factory(dim, f"IVF{cells},{codes}", faiss.METRIC_INNER_PRODUCT)
    lists = faiss.extract_index_ivf(index)
    lists.cp.min_points_per_centroid, lists.cp.max_points_per_centroid = 1, 40
    lists.nprobe = _PROBES
    index.train(shapes)
    return index


def _sampler(scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """[n, inner, SIDE] matrices that read the inner pixels of a view along one axis."""
    at = np.clip((SIDE - 1) / 2 + shift[:, None] + scale[:, None] * _OFFSETS, 0, SIDE - 1)
    return np.maximum(0, 1 - np.abs(at[:, :, None] - np.arange(SIDE, dtype=np.float32)))


def _own_shapes(prints: Prints, rows: np.ndarray) -> np.ndarray:
    whole = _SCALES[:1], _SHIFTS[:1]
    return np.concatenate([_shapes(prints[some], *whole)[:, 0] for some in _batches(rows)])


def _shapes(prints: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """[n, views, dim] unit vectors: the lowest cosine frequencies of each view."""
    frequency = np.arange(_FREQUENCIES, dtype=np.float32)
    cosines = np.cos(np.pi * frequency[:, None] * (_OFFSETS / len(_OFFSETS) + 0.5))
    across, down = (cosines @ _sampler(scales[:, i], shifts[:, i]) for i in (0, 1))
    terms = down @ _detail(prints, 1.0, 5.0)[:, None] @ across.mT
    return unit(terms.reshape(*terms.shape[:2], -1)[:, :, 1:])


def _blur(images: np.ndarray, sigma: float) -> np.ndarray:
    pixels = np.arange(SIDE, dtype=np.float32)
    distances = np.abs(pixels[:, None] - pixels) / sigma
    weights = np.exp(-0.5 * distances**2) * (distances < 4)  # Denormal weights are very slow.
    weights /= weights.sum(axis=1, keepdims=True)
    return weights @ images @ weights.T


def _detail(prints: np.ndarray, finest: float, coarsest: float) -> np.ndarray:
    """A band of detail at even contrast, so that one shared horizon or border counts for little."""
    pixels = prints.astype(np.float32)
    band = _blur(pixels, finest) - _blur(pixels, coarsest)
    return band / np.sqrt(_blur(band**2, coarsest) + _NOISE**2)


def _agreement(originals: np.ndarray, copies: np.ndarray, view: np.ndarray) -> np.ndarray:
    """The correlation of fine detail after alignment (inverse compositional Lucas-Kanade)."""
    count, scale, shift = len(view), _SCALES[view], _SHIFTS[view]
    for band in ((1.2, 4.0), (0.6, 1.6)):
        moving, fixed = _detail(originals, *band), _detail(copies, *band)
        down, across = (slope[:, _INNER, _INNER] for slope in np.gradient(fixed, axis=(1, 2)))
        slopes = np.stack([across, down, across * _OFFSETS, down * _OFFSETS[:, None]], axis=1)
        slopes = slopes.reshape(count, 4, -1)
        inverse = np.linalg.inv(slopes @ slopes.mT + np.eye(4, dtype=np.float32))
        target = fixed[:, _INNER, _INNER].reshape(count, -1)
        for _ in range(3):
            error = _seen(moving, scale, shift) - target
            step = (inverse @ (slopes @ error[:, :, None]))[:, :, 0]
            scale = scale / (1 + np.clip(step[:, 2:], -0.1, 0.1))
            shift = shift - scale * step[:, :2]
    correlation = (unit(_seen(moving, scale, shift)) * unit(target)).sum(axis=1)
    return correlation * (_textured(fixed) >= _LEAST_TEXTURED)


def _textured(detail: np.ndarray) -> np.ndarray:
    """The share with corners in it. Blank frames and straight edges agree, and prove nothing."""
    down, across = np.gradient(detail, axis=(1, 2))
    xx, yy, xy = (_blur(term, 1.5) for term in (across**2, down**2, across * down))
    return (xx * yy - xy**2 > 0.02 * (xx + yy))[:, _INNER, _INNER].mean(axis=(1, 2))


def _seen(images: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
    across, down = (_sampler(scale[:, axis], shift[:, axis]) for axis in (0, 1))
    return (down @ images @ across.mT).reshape(len(images), -1)
