"""Cached features as a PyTorch Dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, SequentialSampler

from groundlink.core.features import Spaces
from groundlink.core.records import Modality
from groundlink.core.taxonomy import SEVERITY_LEVELS
from groundlink.store.feature_rows import read_feature_rows
from groundlink.store.snapshot import Snapshot

IGNORED = -100  # The `ignore_index` of PyTorch's losses.


class BundleDataset(Dataset[dict[str, Any]]):
    """Bundles with at least one cached vector. Their vectors are in memory, or if many on disk.

    An item has `id`; `features` and `mask`, each a dict by role; and `type` and `severity`, as
    positions in `classes`, or -100 where there is no label. A list of rows gives a whole batch.
    """

    def __init__(
        self, snapshot: Snapshot, split: str | None, modalities: Sequence[Modality], spaces: Spaces
    ) -> None:
        bundles = snapshot.query(
            """
            select id, scene, photo, segment, post, type, severity from bundles
            where $1::text is null or split = $1 order by id
            """,
            [split],
        )
        features = read_feature_rows(snapshot, bundles, spaces, modalities)
        rows = np.flatnonzero(features.any_present())
        self.left_out = len(bundles) - len(rows)
        self._features = features.take(rows)
        # Those of the whole snapshot, so that every split numbers them alike.
        types = snapshot.query(
            "select distinct label from usable_labels where task = 'type' order by label"
        )
        self.classes = {"type": types["label"].to_pylist(), "severity": list(SEVERITY_LEVELS)}
        self.snapshot = snapshot.number
        self.ids = bundles["id"].to_numpy()[rows]
        self._targets = {}
        for task, classes in self.classes.items():
            numbers = pc.index_in(bundles[task], pa.array(classes, pa.string())).fill_null(IGNORED)
            self._targets[task] = numbers.to_numpy()[rows].astype(np.int64)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int | list[int]) -> dict[str, Any]:
        rows = np.atleast_1d(index)
        read = self._features.take(rows).read()
        part = slice(None) if np.ndim(index) else 0

        def tensors(arrays: Mapping[Any, np.ndarray]) -> dict[str, torch.Tensor]:
            return {name: torch.from_numpy(array)[part] for name, array in arrays.items()}

        return {
            "id": self.ids[rows].tolist()[part],
            "features": tensors(read.vectors),
            "mask": tensors(read.present),
            **tensors({task: targets[rows] for task, targets in self._targets.items()}),
        }

    def loader(self, batch_size: int, shuffle: bool = False) -> DataLoader[dict[str, Any]]:
        """Gathers each batch in one step, where a plain DataLoader stacks it item by item."""
        order = (RandomSampler if shuffle else SequentialSampler)(self)
        return DataLoader(self, None, sampler=BatchSampler(order, batch_size, drop_last=False))
