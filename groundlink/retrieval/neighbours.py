"""The stored vectors nearest to vectors that the user gives."""

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from groundlink.core.errors import UsageError
from groundlink.core.features import Space
from groundlink.core.records import Role
from groundlink.retrieval.pool import Pool, Selection

_COLUMNS = ("id", "asset", "kind", "event", "path")
_BATCH = 4096


def probes_of(vectors: ArrayLike, space: Space) -> np.ndarray:
    """float32 [queries, dim], of unit length."""
    remedy = f"Give one vector of {space.dim} numbers, as {space.encoder} makes, or a row for each."
    try:
        probes = np.array(vectors, np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The query is not an array of numbers ({error}). {remedy}") from error
    if probes.shape[1:] != (space.dim,) or not len(probes):
        raise UsageError(f"The query has the shape {np.shape(vectors)}. {remedy}")
    lengths = np.sqrt(np.vecdot(probes, probes))
    if not 0 < lengths.min() <= lengths.max() < np.inf:
        row = np.argmin(np.isfinite(lengths) & (lengths > 0))
        raise UsageError(
            f"Query {row} is all zeros or not finite, so it has no direction. {remedy}"
        )
    return (probes / lengths[:, None]).astype(np.float32, order="C")


def neighbours(
    pool: Pool, among: Selection, role: Role, probes: np.ndarray, count: int
) -> pa.Table:
    count = max(1, min(count, len(among)))
    found = [
        own
        for start in range(0, len(probes), _BATCH)
        for own in pool.nearest(among, role, probes[start : start + _BATCH], count)
    ]
    rows, scores = (np.concatenate(side) for side in zip(*found, strict=True))
    counts = [len(own) for own, _ in found]
    queries = np.arange(len(found)).repeat(counts)
    ranks = np.concatenate([np.arange(1, length + 1) for length in counts])
    columns = [pa.array(queries), pa.array(ranks), *pool.table(rows, _COLUMNS), pa.array(scores)]
    return pa.Table.from_arrays(columns, ["query", "rank", *_COLUMNS, "score"])
