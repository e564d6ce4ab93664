"""The cache of fingerprints: files of many, which never change and can be deleted."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.file import LanceFileReader, LanceFileWriter

from groundlink.core.errors import StoreError
from groundlink.curate.near_duplicates import SIDE
from groundlink.store.folder import CACHE, Folder

DIRECTORY = f"{CACHE}/fingerprints/packs-{SIDE}"
FULL_PACK = 20_000  # Frames.

_MOST_SMALL_PACKS = 16
_KEYS = ["key", "frames"]
# `frames` is the picture's number of them.
_SCHEMA = pa.schema(
    {"key": pa.int64(), "frames": pa.int32(), "content": pa.string(), "pixels": pa.binary(SIDE**2)}
)


@dataclass(frozen=True)
class _Pack:
    name: str
    keys: pa.Table  # With `frames`.
    rows: LanceFileReader | pa.Table  # In memory where the disk is full or read-only.

    def take(self, rows: np.ndarray) -> pa.Table:
        """`rows` must rise."""
        if isinstance(self.rows, pa.Table):
            return self.rows.take(rows)
        return self.rows.take_rows(rows.tolist()).to_table()


@dataclass(frozen=True)
class Frames:
    """Some frames of the packs, read when they are asked for."""

    _packs: Sequence[_Pack]
    _places: np.ndarray  # [n, 2]: a pack, and a row of it.
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, frames: np.ndarray) -> np.ndarray:
        """uint8 [n, SIDE, SIDE]."""
        pixels = self.column(frames, "pixels")
        flat = np.frombuffer(pixels.buffers()[1] or b"", np.uint8, len(frames) * SIDE**2)
        return flat.reshape(-1, SIDE, SIDE)

    def column(self, frames: np.ndarray, name: str) -> pa.Array:
        places, back = np.unique(self._places[frames], axis=0, return_inverse=True)
        parts = [
            self._packs[pack].take(places[places[:, 0] == pack, 1])[name].combine_chunks()
            for pack in np.unique(places[:, 0]).tolist()
        ]
        return pa.chunked_array(parts, _SCHEMA.field(name).type).combine_chunks().take(back)


class Packs:
    """A frame's key is its picture's, plus its number."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._packs: list[_Pack] = []
        for name in sorted(folder.names(DIRECTORY)):
            with suppress(OSError, ValueError):  # Gone or damaged: its frames are made again.
                self._packs.append(self._open(f"{DIRECTORY}/{name}"))

    def hold(self, keys: np.ndarray) -> bool:
        return pc.is_in(pa.array(keys), self._every()["key"]).false_count == 0

    def find(self, keys: np.ndarray) -> Frames:
        """The frames of these keys that are kept, in the order of the packs."""
        rows, found, _ = self._rows(keys)
        order = np.argsort(rows)
        return self._frames(rows[order], found[order])

    def pictures(self, keys: np.ndarray) -> tuple[Frames, np.ndarray]:
        """All frames of the kept pictures, in order, and each one's position among `keys`."""
        rows, found, counts = self._rows(keys)
        asked = np.flatnonzero(np.isin(keys, found))
        at = np.searchsorted(found, keys[asked])
        rows, found, counts = rows[at], found[at], counts[at]
        numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        frames = self._frames(*(np.repeat(first, counts) + numbers for first in (rows, found)))
        return frames, np.repeat(asked, counts)

    def add(self, pictures: Sequence[tuple[int, str, np.ndarray]]) -> None:
        """Each picture is a key, a content hash and uint8 [frames, SIDE, SIDE]."""
        described = [
            (key + number, len(frames), content)
            for key, content, frames in pictures
            for number in range(len(frames))
        ]
        prints = np.concatenate([frames for _, _, frames in pictures])
        pixels = pa.Array.from_buffers(
            _SCHEMA.field("pixels").type, len(prints), [None, pa.py_buffer(prints.ravel())]
        )
        rows = pa.table([*zip(*described, strict=True), pixels], schema=_SCHEMA)
        small = [pack for pack in self._packs if pack.name and len(pack.keys) < FULL_PACK]
        joined = small if len(small) >= _MOST_SMALL_PACKS else []
        name = f"{DIRECTORY}/{uuid.uuid4().hex}.lance"
        try:
            with self._folder.scratch() as scratch:
                with LanceFileWriter(str(scratch), _SCHEMA) as writer:
                    for pack in joined:
                        writer.write_batch(pack.take(np.arange(len(pack.keys))))
                    writer.write_batch(rows)
                self._folder.publish(scratch, name)
            written = self._open(name)
            self._folder.remove(pack.name for pack in joined)
        except (OSError, ValueError, StoreError):  # Such a store can still be audited.
            written, joined = _Pack("", rows.select(_KEYS), rows), []
        gone = {pack.name for pack in joined}
        self._packs = [*(pack for pack in self._packs if pack.name not in gone), written]

    def _rows(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows of all packs together, their rising keys, and their pictures' numbers of frames."""
        every = self._every()
        rows = np.flatnonzero(pc.is_in(every["key"], pa.array(keys, pa.int64())).to_numpy())
        found, counts = (column.take(rows).to_numpy() for column in every.columns)
        found, first = np.unique(found, return_index=True)  # Two jobs may have made the same.
        return rows[first], found, counts[first]

    def _every(self) -> pa.Table:
        none = _SCHEMA.empty_table().select(_KEYS)
        return pa.concat_tables([none, *(pack.keys for pack in self._packs)])

    def _frames(self, rows: np.ndarray, keys: np.ndarray) -> Frames:
        starts = np.cumsum([0, *(len(pack.keys) for pack in self._packs)])
        packs = np.searchsorted(starts, rows, "right") - 1
        return Frames(list(self._packs), np.stack([packs, rows - starts[packs]], axis=1), keys)

    def _open(self, name: str) -> _Pack:
        path = str(self._folder.path(name))
        keys = LanceFileReader(path, columns=_KEYS).read_all(batch_size=2**20).to_table()
        return _Pack(name, keys, LanceFileReader(path))
