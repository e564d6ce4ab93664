"""Files of named arrays, which are mapped and not read. They are a cache: any may be gone."""

import json
import mmap
import uuid
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from groundlink.store.folder import INDEXES, Folder

Arrays = dict[str, Any]  # NumPy or Arrow arrays, each of its own length.

_NUMPY = b"numpy"


class Shelf:
    """One directory of an index. A file never changes, and no name is used twice."""

    def __init__(self, folder: Folder, name: str) -> None:
        self.folder, self.directory = folder, f"{INDEXES}/{name}"
        self._mapped: WeakSet[mmap.mmap] = WeakSet()

    def names(self) -> list[str]:
        return sorted(self.folder.names(self.directory))

    def put(self, arrays: Mapping[str, Any], prefix: str) -> str:
        columns, layouts = {}, {}
        for key, array in arrays.items():
            if isinstance(array, np.ndarray):
                layouts[key] = array.dtype.str, array.shape
                array = pa.array(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            columns[key] = pa.LargeListArray.from_arrays([0, len(array)], array)
        batch = pa.record_batch(columns, metadata={_NUMPY: json.dumps(layouts)})
        name = f"{prefix}-{uuid.uuid4().hex}.arrow"
        with self.folder.scratch() as scratch:
            with pa.ipc.new_file(scratch, batch.schema) as file:
                file.write_batch(batch)
            self.folder.publish(scratch, f"{self.directory}/{name}")
        return name

    def get(self, name: str | None) -> Arrays | None:
        """None where there is no such file, or it is damaged."""
        if name is None:
            return None
        try:
            with self.folder.path(f"{self.directory}/{name}").open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            batch = pa.ipc.open_file(pa.py_buffer(mapped)).get_batch(0)
        except (OSError, ValueError):
            return None
        self._mapped.add(mapped)
        arrays: Arrays = {key: batch[key].values for key in batch.schema.names}
        for key, (kind, shape) in json.loads(batch.schema.metadata[_NUMPY]).items():
            arrays[key] = arrays[key].to_numpy().view(kind).reshape(shape)
        return arrays

    def lighten(self) -> None:
        """Give back the pages that have been read, which return on use, and Arrow's spare ones."""
        pa.default_memory_pool().release_unused()
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims them itself.
            for mapped in list(self._mapped):
                mapped.madvise(mmap.MADV_DONTNEED)

    def fetch(self, names: Iterable[str]) -> None:
        self.folder.fetch(f"{self.directory}/{name}" for name in names)

    def remove(self, names: set[str]) -> None:
        self.folder.remove(f"{self.directory}/{name}" for name in names)

    def changed_at(self, name: str) -> float:
        return self.folder.changed_at(f"{self.directory}/{name}")
