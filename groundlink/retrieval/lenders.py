"""The saved vectors that are still a snapshot's own, and so need not be read from its tables."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from groundlink.retrieval.candidates import Sheet, digests
from groundlink.retrieval.changes import between
from groundlink.retrieval.channels import Channel, Offer, Vectors
from groundlink.retrieval.shelf import Arrays, Shelf
from groundlink.store.snapshot import Snapshot


class Lenders:
    """A key names an input and not its vector, which encoding at a higher precision replaces.

    So a layer lends only what a row held that stood in the `indexed` snapshot, and only if that
    has not been encoded since. `struck` gives the other rows, by layer and route.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        shelf: Shelf,
        indexed: int = 0,
        layers: Sequence[dict[str, str]] = (),
        struck: Arrays | None = None,
    ) -> None:
        self._snapshot, self._shelf, self._indexed = snapshot, shelf, indexed
        self._layers, self._struck = layers, struck or {}

    @cached_property
    def encoded_since(self) -> np.ndarray:
        """The keys of the inputs that have gained a vector in either snapshot."""
        where = between(self._indexed, self._snapshot.number)
        rows = self._snapshot.history("features", ["content", "part"], where=where)
        return digests(pc.binary_join_element_wise(*rows.columns, "").to_pylist())

    def offers(
        self, channel: Channel, sheets: Collection[Sheet], keys: np.ndarray
    ) -> Iterator[Offer]:
        """`keys` are among the channel's for these sheets."""
        for number, files in enumerate(self._layers):
            if not (arrays := self._shelf.get(files.get(channel.file))):
                continue
            vectors = Vectors(arrays)
            positions = vectors.positions(keys)
            if (positions >= 0).any():
                held = np.zeros(len(vectors.keys) + 1, bool)  # The last is where -1 points.
                for route in channel.routes:
                    struck = self._struck[f"{number}.{route}"]
                    held[np.delete(arrays[f"{route}.positions"], struck)] = True
                is_sound = held[positions] & ~np.isin(keys, self._outdated(channel, sheets))
                yield vectors.matrix, np.where(is_sound, positions, -1)

    def _outdated(self, channel: Channel, sheets: Collection[Sheet]) -> np.ndarray:
        return np.concatenate(
            [
                channel.keys(sheet)[np.isin(sheet.keys(slot), self.encoded_since)]
                for sheet in sheets
                for slot in channel.slots
            ]
        )
