"""Epochs from a DataLoader over one .npy file per feature: `FOLDER WORKERS EPOCHS BATCH`.

A feature that bundles share is one file, an absent one is not read, the files are in the page
cache, and the workers stay between epochs.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset


class Files(Dataset[dict[str, Any]]):
    def __init__(self, folder: str) -> None:
        listing = json.loads(Path(folder, "bundles.json").read_text())
        self.folder, self.bundles = folder, listing["bundles"]
        self.absent = {role: np.zeros(dim, np.float32) for role, dim in listing["dims"].items()}

    def __len__(self) -> int:
        return len(self.bundles)

    def __getitem__(self, index: int) -> dict[str, Any]:
        bundle = self.bundles[index]
        return {
            "id": bundle["id"],
            "features": {
                role: np.load(f"{self.folder}/{name}") if name else self.absent[role]
                for role, name in bundle["files"].items()
            },
            "mask": {role: name is not None for role, name in bundle["files"].items()},
            "type": bundle["type"],
            "severity": bundle["severity"],
        }


def time_epochs(open_loader: Callable[[], Iterable[dict[str, Any]]], epochs: int) -> dict[str, Any]:
    """The first epoch's time includes opening. `checksum` shows that two sides read the same."""
    seconds, loader = [], None
    for _ in range(epochs):
        started, bundles, checksum = time.perf_counter(), 0, 0.0
        loader = loader or open_loader()
        for batch in loader:
            bundles += len(batch["id"])
            checksum += sum(float(v.numpy()[:, -1].sum()) for v in batch["features"].values())
        seconds.append(time.perf_counter() - started)
    return {"seconds": seconds, "bundles": bundles, "checksum": checksum}


if __name__ == "__main__":
    workers, epochs, size = map(int, sys.argv[2:])

    def files() -> DataLoader[dict[str, Any]]:
        return DataLoader(
            Files(sys.argv[1]), size, True, num_workers=workers, persistent_workers=workers > 0
        )

    print(json.dumps(time_epochs(files, epochs)))
