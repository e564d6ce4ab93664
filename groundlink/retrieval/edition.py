"""The candidates of a snapshot: the layers that `index` saved, less and plus what changed since.

A layer never changes. A row of it that no longer holds is struck out, and its successor goes in a
new layer, so neither a search nor `index` does work for the rest of the store.
"""

import json
import time
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from groundlink.core.features import Spaces
from groundlink.core.records import MODALITIES, ROUTES, Route
from groundlink.retrieval.candidates import Sheet, read_candidates
from groundlink.retrieval.changes import Changes, are_too_many
from groundlink.retrieval.channels import (
    Channel,
    Vectors,
    feature_channels,
    gather_vectors,
    with_lists,
)
from groundlink.retrieval.examples import choose_examples, renew_examples
from groundlink.retrieval.lenders import Lenders
from groundlink.retrieval.made import Made
from groundlink.retrieval.shelf import Arrays, Shelf
from groundlink.store.snapshot import Snapshot

_FORMAT = 2  # Raise it when a saved array would come out differently.
_EDITION = f"edition{_FORMAT}"
_LAYER_RATIO = 4  # A layer is merged with those after it unless it is this many times larger.
_LEAST_LAYER = 5000  # Rows, over all routes.
_ABANDONED_SECONDS = 24 * 3600


class Layer:
    """`files` names what is saved of it. Whatever is not is made in memory when first needed."""

    def __init__(
        self,
        edition: "Edition",
        read: Callable[[Route], Sheet],
        files: dict[str, str] | None = None,
        struck: Callable[[Route], np.ndarray] | None = None,
    ) -> None:
        self.files = files or {}
        self._snapshot, self._shelf = edition.snapshot, edition.shelf
        self._lenders = edition.lenders
        self._read, self._struck, self._once = read, struck, Made()

    def sheet(self, route: Route) -> Sheet:
        return self._once(("sheet", route), lambda: self._read(route))

    def standing(self, route: Route) -> np.ndarray:
        def mask() -> np.ndarray:
            standing = np.ones(len(self.sheet(route)), bool)
            if self._struck:
                standing[self._struck(route)] = False
            return standing

        return self._once(("standing", route), mask)

    def size(self) -> int:
        return sum(int(np.count_nonzero(self.standing(route))) for route in ROUTES)

    def arrays(self, name: str) -> Arrays | None:
        file = self.files.get(name)
        return self._once(file, lambda: self._shelf.get(file))

    def saved_vectors(self, channel: Channel) -> Vectors | None:
        arrays = self.arrays(channel.file)
        return self._once(("saved", channel.name), lambda: Vectors(arrays)) if arrays else None

    def vectors(self, channel: Channel, route: Route) -> Vectors:
        def make() -> Vectors:
            return self.saved_vectors(channel) or Vectors(self.gather(channel, [route])[0])

        return self._once(("vectors", channel.name, route), make)

    def gather(self, channel: Channel, routes: Iterable[Route]) -> tuple[Arrays, int]:
        sheets = {route: (self.sheet(route), self.standing(route)) for route in routes}
        offers = partial(self._lenders.offers, channel, [sheet for sheet, _ in sheets.values()])
        return gather_vectors(self._snapshot, channel, sheets, offers)

    def save(self, name: str, arrays: Arrays) -> None:
        self.files[name] = self._shelf.put(arrays, name)


class Edition:
    def __init__(self, snapshot: Snapshot, spaces: Spaces) -> None:
        self.snapshot, self.spaces, self.channels = snapshot, spaces, feature_channels(spaces)
        self.shelf = Shelf(snapshot.folder, _directory(spaces))
        self._names = [name for name in self.shelf.names() if name.startswith(_EDITION)]
        arrays = self.shelf.get(self._names[-1] if self._names else None)
        self._record = record = _record(arrays)
        self.lenders = Lenders(snapshot, self.shelf)
        if arrays and snapshot.committed_at(record["snapshot"]) == record["committed_at"]:
            self.lenders = Lenders(
                snapshot, self.shelf, record["snapshot"], record["layers"], arrays
            )
        else:  # It may be that of a store that was put back, and went on anew.
            arrays = None
        self._changes: Changes | None = None
        opened = self._open(arrays) if arrays and not snapshot.captured_by else []
        self._arrays = arrays if opened else None
        self.layers = opened or [Layer(self, partial(_read_all, snapshot, spaces))]

    @property
    def is_indexed(self) -> bool:
        return bool(self.layers[0].files)

    def _open(self, arrays: Arrays) -> list[Layer]:
        snapshot, number, saved = self.snapshot, self._record["snapshot"], self._record["layers"]
        self.shelf.fetch(files[route] for files in saved for route in ROUTES)
        opened = [{r: self.shelf.get(files[r]) for r in ROUTES} for files in saved]
        sheets = [{r: Sheet(a) for r, a in own.items() if a} for own in opened]
        if any(len(own) < len(ROUTES) for own in sheets):
            return []

        def layers(gone: np.ndarray) -> list[Layer]:
            def struck(i: int, route: Route) -> np.ndarray:
                return np.append(arrays[f"{i}.{route}"], sheets[i][route].rows_with(gone))

            return [
                Layer(self, sheets[i].__getitem__, dict(files), partial(struck, i))
                for i, files in enumerate(saved)
            ]

        indexed = layers(np.zeros(0, np.uint64))
        if snapshot.number == snapshot.head.snapshot == number:
            return indexed
        if are_too_many(snapshot, number):
            return []
        standing = {r: [(each.sheet(r), each.standing(r)) for each in indexed] for r in ROUTES}
        changes = Changes(snapshot, number, standing, self.lenders.encoded_since)
        if not changes.ids:
            return indexed
        self._changes, spaces = changes, self.spaces
        fresh = Layer(self, lambda route: Sheet.of(changes.candidates(route, spaces)))
        return [*layers(changes.draws), fresh]

    @cached_property
    def examples(self) -> pa.Table:
        """As `choose_examples` gives them."""
        if self._arrays is None:
            return choose_examples(self.snapshot)
        named = {k.partition(" ")[2]: v for k, v in self._arrays.items() if k.startswith("example")}
        chosen = pa.table(named)
        if self._changes is None:
            return chosen
        return renew_examples(self.snapshot, chosen, self._changes.ids, self._changes.surroundings)

    def lacks(self, channel: Channel, sheet: Sheet) -> np.ndarray:
        keys = channel.keys(sheet)
        lacking = keys != 0
        for _, positions in self.lenders.offers(channel, [sheet], keys):
            lacking &= positions < 0
        return lacking

    def settle(self) -> None:
        """Save the rows that are only in memory, with the small or worn layers before them."""
        kept, size = list(self.layers) if self.is_indexed else [], 0
        is_growing = not self.layers[-1].files
        while kept and (
            not kept[-1].files
            or (is_growing and kept[-1].size() < max(_LEAST_LAYER, _LAYER_RATIO * size))
            or any(2 * layer.size() < sum(len(layer.sheet(r)) for r in ROUTES) for layer in kept)
        ):
            size += kept.pop().size()
        if not (merged := self.layers[len(kept) :]):
            return
        files: dict[str, str] = {}
        sheets = {}
        for route in ROUTES:
            # A whole store's sheet is not kept, so that only one is in memory at a time.
            if self.is_indexed:
                sheet = _joined(merged, route)
            else:
                sheet = _read_all(self.snapshot, self.spaces, route)
            files[route] = self.shelf.put(sheet.columns, route)
            sheets[route] = Sheet(self.shelf.get(files[route]) or sheet.columns)
            del sheet
            self.shelf.lighten()
        self.layers = [*kept, Layer(self, sheets.__getitem__, files)]

    def save_vectors(self, channel: Channel) -> int:
        """Returns how many vectors were new to the index."""
        new = 0
        for layer in self.layers:
            if layer.saved_vectors(channel) is None:
                arrays, unlent = layer.gather(channel, channel.routes)
                self.shelf.lighten()
                layer.save(channel.file, with_lists(channel, arrays))
                new += unlent
        return new

    def publish(self, in_use: set[str]) -> None:
        """Of the layers' files, keep those `in_use`. The edition before stays for its readers."""
        names = in_use | set(ROUTES)
        layers = [{k: v for k, v in layer.files.items() if k in names} for layer in self.layers]
        number = self.snapshot.number
        record = {
            "snapshot": number,
            "committed_at": self.snapshot.committed_at(number),
            "layers": layers,
        }
        if record == self._record:
            return
        arrays: Arrays = {"record": pa.array([json.dumps(record)])}
        for name in self.examples.column_names:
            arrays[f"example {name}"] = self.examples[name].combine_chunks()
        for i, layer in enumerate(self.layers):
            arrays |= {f"{i}.{r}": np.flatnonzero(~layer.standing(r)) for r in ROUTES}
        turn = int(self._names[-1].split("-")[1]) + 1 if self._names else 0
        name = self.shelf.put(arrays, f"{_EDITION}-{turn:012d}")
        needed = {name, *self._names[-1:], *_files(record), *_files(self._record)}
        older = {f for n in self._names[:-1] for f in (n, *_files(_record(self.shelf.get(n))))}
        # A file that no edition names is a running job's, unless that died long ago.
        since, spare = time.time() - _ABANDONED_SECONDS, set(self.shelf.names()) - needed
        self.shelf.remove({n for n in spare if n in older or self.shelf.changed_at(n) < since})


def _directory(spaces: Spaces) -> str:
    """It names each modality's space, but only once that which all three kinds of picture share."""
    is_shared = spaces["satellite"] == spaces["photo"] == spaces["video"]
    named = ("photo", "audio", "text") if is_shared else MODALITIES
    return "-".join(["features", *(spaces[modality].id for modality in named)])


def _record(arrays: Arrays | None) -> dict[str, Any]:
    return json.loads(arrays["record"][0].as_py()) if arrays else {}


def _files(record: dict[str, Any]) -> list[str]:
    return [file for layer in record.get("layers", ()) for file in layer.values()]


def _read_all(snapshot: Snapshot, spaces: Spaces, route: Route) -> Sheet:
    return Sheet.of(read_candidates(snapshot, route, spaces))


def _joined(layers: list[Layer], route: Route) -> Sheet:
    parts = [layer.sheet(route).table(np.flatnonzero(layer.standing(route))) for layer in layers]
    return Sheet.of(pa.concat_tables(parts))
