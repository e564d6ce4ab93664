"""Features of more rows than memory holds. Each distinct vector is kept once."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from multiprocessing.reduction import DupFd
from pathlib import Path
from typing import Any

import numpy as np

from groundlink.core.features import Features
from groundlink.core.records import MODALITY_OF, Modality, Role


class DiskMatrix:
    """float32 rows in a file with no name. Nothing of it outlasts its user, even after a kill.

    Rows are read, not mapped: mapped pages would count towards the process's memory.
    """

    def __init__(self, shape: tuple[int, int], folder: Path | None) -> None:
        with tempfile.TemporaryFile(dir=folder) as file:
            self._attach(shape, os.dup(file.fileno()))

    def _attach(self, shape: tuple[int, int], descriptor: int) -> None:
        self.shape, self._descriptor, self._row_bytes = shape, descriptor, 4 * shape[1]
        weakref.finalize(self, os.close, descriptor)

    def __setitem__(self, rows: slice, vectors: np.ndarray) -> None:
        with os.fdopen(self._descriptor, "wb", closefd=False) as file:
            file.seek(rows.start * self._row_bytes)
            file.write(np.ascontiguousarray(vectors, np.float32).data)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        size, starts = self._row_bytes, (rows.astype(np.int64) * self._row_bytes).tolist()
        content = bytearray().join([os.pread(self._descriptor, size, start) for start in starts])
        return np.frombuffer(content, np.float32).reshape(len(rows), self.shape[1])

    def __getstate__(self) -> tuple[tuple[int, int], Any]:
        """A DataLoader's spawned workers are handed the open file."""
        return self.shape, DupFd(self._descriptor)

    def __setstate__(self, state: tuple[tuple[int, int], Any]) -> None:
        self._attach(state[0], state[1].detach())


@dataclass(frozen=True)
class FeatureRows:
    """As `Features`, but `take` and `only` copy no vector."""

    distinct: dict[Role, np.ndarray | DiskMatrix]  # The first row is zeros, and stands for absent.
    positions: dict[Role, np.ndarray]  # Of each row's vector among those.

    @property
    def present(self) -> dict[Role, np.ndarray]:
        return {role: positions > 0 for role, positions in self.positions.items()}

    def __len__(self) -> int:
        return len(next(iter(self.positions.values())))

    def take(self, rows: np.ndarray | list[int] | slice) -> "FeatureRows":
        return FeatureRows(self.distinct, {role: at[rows] for role, at in self.positions.items()})

    def only(self, modalities: Iterable[Modality]) -> "FeatureRows":
        kept = set(modalities)
        positions = {role: at * (MODALITY_OF[role] in kept) for role, at in self.positions.items()}
        return FeatureRows(self.distinct, positions)

    def any_present(self) -> np.ndarray:
        return np.any(list(self.present.values()), axis=0)

    def read(self, modalities: Iterable[Modality] = MODALITY_OF.values()) -> Features:
        wanted = set(modalities)
        positions = {role: at for role, at in self.positions.items() if MODALITY_OF[role] in wanted}
        return Features(
            {role: self.distinct[role][at] for role, at in positions.items()},
            {role: at > 0 for role, at in positions.items()},
        )

    def bytes_when_read(self) -> int:
        return 4 * len(self) * sum(matrix.shape[1] for matrix in self.distinct.values())
