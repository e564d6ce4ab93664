"""Reading the features of any number of rows in bounded memory."""

import os
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from groundlink.core.feature_rows import DiskMatrix, FeatureRows
from groundlink.core.features import Spaces
from groundlink.core.records import MODALITY_OF, Modality, Role
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import locate, scan_vectors

_RESIDENT_BYTES = 2**29


def read_feature_rows(
    snapshot: Snapshot, members: pa.Table, spaces: Spaces, modalities: Iterable[Modality]
) -> FeatureRows:
    """What `read_features` gives. Vectors past a budget of memory go to the store's disk."""
    wanted, room = set(modalities), _RESIDENT_BYTES
    root = snapshot.folder.root
    distinct: dict[Role, np.ndarray | DiskMatrix] = {}
    positions = {}
    roles = [role for role, modality in MODALITY_OF.items() if modality in wanted]
    for role, located in locate(snapshot, members, roles).items():
        space = spaces[MODALITY_OF[role]]
        shape = 1 + len(located.keys), space.dim
        # A row with no key looks at the last slot, which stays 0.
        slots, filled = np.zeros(shape[0], np.int32), 1
        with snapshot.folder.writing():
            if (size := 4 * shape[0] * shape[1]) <= room:
                distinct[role], room = np.empty(shape, np.float32), room - size
            else:
                distinct[role] = DiskMatrix(shape, root if os.access(root, os.W_OK) else None)
            distinct[role][0:1] = np.zeros((1, space.dim), np.float32)
            for keys, block in scan_vectors(snapshot, space, located.keys):
                start, filled = filled, filled + len(block)
                distinct[role][start:filled] = block
                slots[keys] = np.arange(start, filled) * block.any(axis=1)
        positions[role] = slots[located.rows]
    return FeatureRows(distinct, positions)
