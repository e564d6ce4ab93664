"""Reading the feature cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.features import Features, Space, Spaces
from groundlink.core.records import MODALITY_OF, Role
from groundlink.store.snapshot import Snapshot, literal
from groundlink.store.tables import values_in

# Where one input is cached in several precisions, the later in this list is used.
_BY_FIDELITY = ("int8", "bf16", "fp32")
_BLOCK_BYTES = 32 * 2**20
# Costs, as numbers of rows that could be scanned in the same time.
_SCANS_PER_PICK, _ROWS_PER_KEY, _ROWS_PER_LOOKUP, _NARROWING_ROWS = 6, 50, 100, 100_000

# What the `inputs` view needs of an asset.
INPUT_COLUMNS = ("id", "kind", "sha256", "part", "pre_sha256", "pre_part", "text_sha256")

# The column of a bundle that names the observation behind each role.
MEMBER_OF: dict[Role, str] = {
    "post": "scene",
    "pre": "scene",
    "photo": "photo",
    "audio": "segment",
    "video": "segment",
    "text": "post",
}

# Each observation as a bundle of itself alone.
ALONE = """
    select o.*,
           case when o.kind = 'satellite' then o.id end as scene,
           case when o.kind = 'photo' then o.id end as photo,
           case when o.kind = 'segment' then o.id end as segment,
           o.asset as post
    from observations o
"""


def matrix(column: pa.ChunkedArray, width: int) -> np.ndarray:
    return column.combine_chunks().flatten().to_numpy(zero_copy_only=False).reshape(-1, width)


def feature_rows(
    space: str, precision: str, keys: Sequence[tuple[str, str]], vectors: Sequence[np.ndarray]
) -> pa.Table:
    """Rows for the `features` table: a vector for each (content, part)."""
    return pa.table(
        {
            "content": [content for content, _ in keys],
            "part": [part for _, part in keys],
            "space": pa.repeat(space, len(keys)),
            "precision": pa.repeat(precision, len(keys)),
            "vector": pa.array(vectors, pa.list_(pa.float32())),
        }
    )


@dataclass(frozen=True)
class Located:
    """Where rows find their vectors. Many may share one, as bundles share a scene."""

    keys: pa.Table  # `content` and `part`, each pair once.
    rows: np.ndarray  # For each row its position among the keys, or -1.

    @classmethod
    def of(cls, keys: pa.Table) -> "Located":
        """From a key for each row, with a null `content` where it has none."""
        coded = _joined(keys).combine_chunks().dictionary_encode()
        rows = coded.indices.fill_null(-1).to_numpy()
        holder = np.empty(len(coded.dictionary), np.int64)
        holder[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
        return cls(keys.take(holder), rows)


def locate(snapshot: Snapshot, members: pa.Table, roles: Iterable[Role]) -> dict[Role, Located]:
    """The cache keys of rows that name their `scene`, `photo`, `segment` and `post`."""
    ids = {role: members[MEMBER_OF[role]].cast(pa.string()) for role in roles}
    distinct = {role: column.unique().drop_null() for role, column in ids.items()}
    wanted = pa.concat_tables(
        pa.table({"id": column, "role": pa.repeat(role, len(column))})
        for role, column in distinct.items()
    )
    if _NARROWING_ROWS + len(wanted) * _ROWS_PER_LOOKUP < snapshot.count("assets"):
        snapshot = snapshot.about(values_in(wanted, ["id"]), INPUT_COLUMNS)
    found = snapshot.query(
        "select id, role, content, part from inputs semi join wanted using (id, role)",
        wanted=wanted,
    )
    located = {}
    for role, column in ids.items():
        inputs = found.filter(pc.equal(found["role"], role))
        own = Located.of(inputs.select(["content", "part"]))
        rows = pc.index_in(column, inputs["id"]).fill_null(-1).to_numpy()
        located[role] = Located(own.keys, np.append(own.rows, np.int64(-1))[rows])
    return located


def scan_vectors(
    snapshot: Snapshot, space: Space, keys: pa.Table, precision: str | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of positions among the distinct `keys`, and their vectors, in the cache's order.

    Keys that the cache lacks are left out.
    """
    dataset, positions, offsets = None, np.arange(len(keys)), np.empty(0, np.int64)
    most = max(1, _BLOCK_BYTES // (4 * space.dim))

    def next_block() -> np.ndarray:
        nonlocal dataset, positions, offsets
        # After a purge the snapshot reads other files, in which the rows have moved. It may be
        # `_find` that learns of it.
        while (current := snapshot.dataset("features")) is not dataset:
            found, offsets = _find(snapshot, space, keys.take(positions), precision)
            dataset, positions = current, positions[found]
        if dataset is None or len(offsets) == 0:
            return np.empty((0, space.dim), np.float32)
        return matrix(_vectors_at(dataset, offsets[:most], most), space.dim)

    while len(positions) and len(block := snapshot.reading(next_block)):
        yield positions[: len(block)], block
        positions, offsets = positions[len(block) :], offsets[len(block) :]


def read_vectors(
    snapshot: Snapshot,
    space: str,
    dim: int,
    keys: Sequence[tuple[str, str] | None],
    precision: str | None = None,
) -> np.ndarray:
    """A row for each (content, part), of zeros where the cache has none."""
    columns = [pa.array([key and key[i] for key in keys], pa.string()) for i in (0, 1)]
    located = Located.of(pa.table(columns, names=["content", "part"]))
    return _gather(snapshot, Space(space, "", dim), located, precision)


def read_features(
    snapshot: Snapshot,
    members: pa.Table,
    spaces: Spaces,
    roles: Iterable[Role] = tuple(MODALITY_OF),
    precision: str | None = None,
) -> Features:
    """The cached vectors of rows that name their `scene`, `photo`, `segment` and `post`."""
    return Features.of(
        {
            role: _gather(snapshot, spaces[MODALITY_OF[role]], located, precision)
            for role, located in locate(snapshot, members, roles).items()
        }
    )


def _gather(
    snapshot: Snapshot, space: Space, located: Located, precision: str | None
) -> np.ndarray:
    vectors = np.zeros((len(located.rows), space.dim), np.float32)
    rows = np.flatnonzero(located.rows >= 0)
    holder = np.empty(len(located.keys), np.int64)
    holder[located.rows[rows]] = rows
    for positions, block in scan_vectors(snapshot, space, located.keys, precision):
        vectors[holder[positions]] = block
    sharing = rows[holder[located.rows[rows]] != rows]
    for some in np.array_split(sharing, len(sharing) * space.dim * 4 // _BLOCK_BYTES + 1):
        vectors[some] = vectors[holder[located.rows[some]]]
    return vectors


def _joined(keys: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(keys["content"], keys["part"], " ")


def _find(
    snapshot: Snapshot, space: Space, keys: pa.Table, precision: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the keys that are cached, and their rising offsets in the table."""
    where = f"space = {literal(space.id)}"
    if precision:
        where += f" and `precision` = {literal(precision)}"
    are_few = len(keys) * _ROWS_PER_KEY < snapshot.count("features")
    cached = snapshot.read(
        "features",
        ["content", "part", "precision", "_rowoffset"],
        where=where,
        matching=("content", keys["content"].to_pylist()) if are_few else None,
    )
    positions = pc.index_in(_joined(cached), _joined(keys)).fill_null(-1).to_numpy()
    offsets, stored = np.full(len(keys), -1), cached["_rowoffset"].to_numpy()
    for name in _BY_FIDELITY:
        chosen = pc.equal(cached["precision"], name).to_numpy() & (positions >= 0)
        offsets[positions[chosen]] = stored[chosen]
    found = np.argsort(offsets)[np.count_nonzero(offsets < 0) :]
    return found, offsets[found]


def _vectors_at(dataset: lance.LanceDataset, offsets: np.ndarray, most: int) -> pa.ChunkedArray:
    """The vectors at some leading `offsets`. Lance scans a row far sooner than it picks one."""
    first = int(offsets[0])
    near = offsets[offsets < first + most] - first
    if len(near) * _SCANS_PER_PICK < min(most, offsets[-1] - first):
        return dataset.take(pa.array(offsets), ["vector"])[0]
    span = dataset.to_table(columns=["vector"], offset=first, limit=int(near[-1]) + 1)[0]
    return span if len(near) == len(span) else span.take(near)
