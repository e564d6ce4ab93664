"""Importing vectors that were computed elsewhere, as a space of their own."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.core.records import MODALITY_OF, Failure, Modality, Role
from groundlink.curate.own_bundles import ImportReport
from groundlink.encoders.cache import imported_encoder
from groundlink.encoders.registry import EncoderSpec, list_encoders
from groundlink.store.commit import Commit
from groundlink.store.store import Store
from groundlink.store.vectors import MEMBER_OF, feature_rows, locate, matrix, read_vectors

Source: TypeAlias = pa.Table | str | os.PathLike[str]

_BATCH = 50_000
_REMEDY = "Give Parquet with a column `id`, and a column `vector` of lists of numbers."
_SAME_VECTOR = 0.9999  # A cosine. Two runs of one model differ by less.


def import_vectors(store: Store, source: Source, name: str, modality: Modality) -> ImportReport:
    """Vectors are scaled to unit length. A stored one never changes, as runs rest on it."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name in list_encoders():
        raise UsageError(
            f"{name!r} cannot name these vectors. Choose up to 64 letters, digits, dots and "
            "dashes that no encoder has as its name."
        )
    lengths: Counter[int] = Counter()
    for rows in _batches(source):  # A file that cannot be read to its end changes nothing.
        lengths.update(pc.list_value_length(rows["vector"]).drop_null().to_pylist())
    if not any(lengths):
        raise EvidenceError(_place(source), f"it holds no vector. {_REMEDY}")
    spec = imported_encoder(name, max(sorted(lengths), key=lengths.__getitem__))
    roles = [role for role, own in MODALITY_OF.items() if own == modality]
    added = unchanged = 0
    failed: list[Failure] = []
    for batch in _batches(source):
        with store.commit("import") as commit:
            for role, column in zip(roles, batch.column_names[1:], strict=False):
                rows = batch.select(["id", column])
                rows = rows.drop_null() if role == "pre" else rows
                new, known = _put(commit, rows, spec, role, failed)
                added, unchanged = added + new, unchanged + known
    return ImportReport(added, unchanged, failed, store.snapshot().number)


def _place(source: Source) -> str | os.PathLike[str]:
    return "the table" if isinstance(source, pa.Table) else source


def _batches(source: Source) -> Iterator[pa.Table]:
    try:
        if isinstance(source, pa.Table):
            batches = (source.slice(at, _BATCH) for at in range(0, len(source), _BATCH))
        else:
            file = pq.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            batches = (pa.Table.from_batches([rows]) for rows in file.iter_batches(_BATCH))
        for rows in batches:
            columns = {"id": pa.string(), "vector": pa.large_list(pa.float32())}
            if "pre_vector" in rows.column_names:
                columns["pre_vector"] = columns["vector"]
            yield rows.select(list(columns)).cast(pa.schema(columns))
    except (OSError, KeyError, pa.ArrowException) as error:
        reason = f"it cannot be read as vectors ({error}). {_REMEDY}"
        raise EvidenceError(_place(source), reason) from error


def _put(
    commit: Commit, rows: pa.Table, spec: EncoderSpec, role: Role, failed: list[Failure]
) -> tuple[int, int]:
    """How many of `rows` were new, and how many known. The others join `failed`."""
    located = locate(commit.base, pa.table({MEMBER_OF[role]: rows["id"]}), [role])[role]
    distinct = [*zip(*located.keys.to_pydict().values(), strict=True), None]
    keys = [distinct[row] for row in located.rows.tolist()]
    fits = pc.equal(pc.list_value_length(rows[1]), spec.dim).fill_null(False)
    vectors = np.zeros((len(rows), spec.dim), np.float32)
    vectors[fits.to_numpy()] = matrix(rows[1].filter(fits), spec.dim)
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    stored = read_vectors(commit.base, spec.space, spec.dim, keys)
    new: dict[tuple[str, str], np.ndarray] = {}
    unchanged = 0
    for id_, key, vector, norm, known in zip(
        rows["id"].to_pylist(), keys, vectors, norms, stored, strict=True
    ):
        if key is None:
            reason = f"the store has no {role} input of this id. See the `inputs` view."
        elif not 0 < norm < np.inf:
            reason = (
                f"its vector is not {spec.dim} finite numbers, or is all zeros. Compute it again."
            )
        elif not (known := new.get(key, known)).any():
            new[key] = (vector / norm).astype(np.float32)
            continue
        elif known @ vector / norm >= _SAME_VECTOR:
            unchanged += 1
            continue
        else:
            reason = f"{spec.name} has another vector for these bytes. Import under a new name."
        failed.append(Failure(str(id_), reason))
    if new:
        _register(commit, spec, MODALITY_OF[role])
        commit.put("features", feature_rows(spec.space, "fp32", list(new), list(new.values())))
    return len(new), unchanged


def _register(commit: Commit, spec: EncoderSpec, modality: Modality) -> None:
    known = commit.base.read("spaces", matching=("encoder", [spec.name])).to_pylist()
    for row in known:
        if row["space"] != spec.space:
            raise UsageError(
                f"The store has other vectors named {spec.name!r}, of {row['dim']} numbers from "
                f"the model {row['model']!r}. Choose another name."
            )
    if all(row["modality"] != modality for row in known):
        described = {"encoder": spec.name, "model": spec.model, "revision": spec.revision}
        commit.put(
            "spaces", [described | {"space": spec.space, "modality": modality, "dim": spec.dim}]
        )
