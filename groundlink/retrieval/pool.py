"""The candidates of one route in one snapshot, with their vectors."""

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa

from groundlink.core.features import Features, Spaces
from groundlink.core.records import Route, Setting
from groundlink.retrieval.candidates import Sheet, digests, mixed, roles_of
from groundlink.retrieval.channels import Vectors, learnt_channel
from groundlink.retrieval.edition import Edition, Layer
from groundlink.retrieval.exact import Found, merged
from groundlink.retrieval.facts import Facts
from groundlink.retrieval.made import Made

T = TypeVar("T")

# The best by a sum over roles need not be the best by any one, so each then nominates more.
_DEPTH_IN_SUMS = 4


@dataclass(frozen=True)
class Embedding:
    """What a ranker compares: the encoders' own vectors, or what a run makes of them."""

    spaces: Spaces
    run: str | None = None
    embed: Callable[[Features], np.ndarray] | None = None


class Selection:
    """Rising rows of a pool, with all that has been worked out for searching among them."""

    def __init__(self, rows: np.ndarray, starts: Sequence[int]) -> None:
        self.rows, self._starts, self._left_out = rows, starts, -1
        self.once = Made()

    def __len__(self) -> int:
        return len(self.rows) - (self._left_out >= 0)

    def without(self, row: int | None) -> "Selection":
        """It stays among `rows`, so as to share the work done, and is dropped by `kept`."""
        if row is None or not self.holds(np.array([row]))[0]:
            return self
        others = copy.copy(self)
        others._left_out = row
        return others

    def kept(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._left_out < 0 else rows[rows != self._left_out]

    def narrowed(self, key: Hashable, passes: Callable[[np.ndarray], np.ndarray]) -> "Selection":
        part = self.once(key, lambda: Selection(self.rows[passes(self.rows)], self._starts))
        return part.without(self._left_out)

    def holds(self, rows: np.ndarray) -> np.ndarray:
        if len(self.rows) == 0:
            return np.zeros(len(rows), bool)
        nearest = np.searchsorted(self.rows, rows.astype(self.rows.dtype, copy=False))
        return self.rows.take(nearest, mode="clip") == rows

    @cached_property
    def by_layer(self) -> list[np.ndarray]:
        """Numbered within each layer."""
        ends = np.searchsorted(self.rows, np.array(self._starts, self.rows.dtype)).tolist()
        return [
            self.rows[first:last] - start if start else self.rows[first:last]
            for start, (first, last) in zip(self._starts, pairwise(ends), strict=False)
        ]


class Pool:
    """Its rows are those of its layers in turn, of which `everything` are to be ranked."""

    def __init__(
        self, edition: Edition, route: Route, setting: Setting, embedding: Embedding
    ) -> None:
        self.edition, self.snapshot = edition, edition.snapshot
        self.route, self.embedding, self.roles = route, embedding, roles_of(route, setting)
        self.channels = [edition.channels[role] for role in self.roles]
        if embedding.run and embedding.embed:
            run, spaces, embed = embedding.run, embedding.spaces, embedding.embed
            self.channels = [learnt_channel(run, route, self.roles, spaces, embed)]
        self._named = edition.channels | {channel.name: channel for channel in self.channels}
        self._known: Facts | None = None
        self._hold(edition.layers)

    def _hold(self, layers: list[Layer]) -> None:
        self.layers, self.sheets = layers, [layer.sheet(self.route) for layer in layers]
        self.starts: list[int] = np.cumsum([0, *map(len, self.sheets)]).tolist()
        standing = np.concatenate([layer.standing(self.route) for layer in layers])
        ready = np.concatenate([sheet.columns["ready"] for sheet in self.sheets])
        self.is_standing, self.unencoded = standing, np.flatnonzero(standing & ~ready)
        self.everything = self.select(np.flatnonzero(standing & ready))

    def select(self, rows: np.ndarray) -> Selection:
        return Selection(rows, self.starts)

    def only(self, rows: np.ndarray) -> "Pool":
        """A pool that knows of no other candidates. Its rows are in an order of its own."""
        part, sheet = copy.copy(self), Sheet.of(self.table(rows))
        part._hold([Layer(self.edition, lambda _: sheet)])
        return part

    def knowing(self, facts: Facts) -> "Pool":
        """A pool made by `only`, with these in place of its rows' own facts."""
        part = copy.copy(self)
        part._known, part.everything = facts, self.select(self.everything.rows)
        return part

    def __len__(self) -> int:
        return len(self.everything)

    def gather(
        self, rows: np.ndarray, read: Callable[[int, np.ndarray], T], join: Callable[[list[T]], Any]
    ) -> T:
        """`read` is given a layer's number and rows within it."""
        if len(self.layers) == 1 or len(rows) == 0 or rows.max() < self.starts[1]:
            return read(0, rows)
        owners = np.searchsorted(self.starts, rows, "right") - 1
        own = np.unique(owners).tolist()
        joined = join([read(i, rows[owners == i] - self.starts[i]) for i in own])
        order = np.argsort(np.argsort(owners, kind="stable"))
        return cast("T", joined[order] if isinstance(joined, np.ndarray) else joined.take(order))

    def numbers(self, rows: np.ndarray, name: str) -> np.ndarray:
        return self.gather(rows, lambda i, own: self.sheets[i].columns[name][own], np.concatenate)

    def column(self, name: str) -> pa.ChunkedArray:
        """Of texts, for all the rows."""
        return pa.chunked_array([sheet.columns[name] for sheet in self.sheets])

    def table(self, rows: np.ndarray, names: Sequence[str] | None = None) -> pa.Table:
        return self.gather(rows, lambda i, own: self.sheets[i].table(own, names), pa.concat_tables)

    def keys(self, rows: np.ndarray) -> np.ndarray:
        """Equal for candidates of equal content."""

        def read(i: int, own: np.ndarray) -> np.ndarray:
            return mixed(self.sheets[i].keys(role, own) for role in self.roles)

        return self.gather(rows, read, np.concatenate)

    def facts(self, rows: np.ndarray) -> Facts:
        if self._known is not None:
            return self._known.take(rows)
        events = [event or "" for event in self.table(rows, ["event"])[0].to_pylist()]
        numbers = (self.numbers(rows, name) for name in ("lon", "lat", "time"))
        return Facts(np.array(events, object), *numbers)

    def is_filed(self, rows: np.ndarray) -> np.ndarray:
        return self.numbers(rows, "filed") if self._known is None else self._known.event[rows] != ""

    def rows_of(self, draws: np.ndarray) -> np.ndarray:
        """The row with each of these digests of an id, ready or not; or -1."""
        found = np.full(len(draws), -1)
        for sheet, start in zip(self.sheets, self.starts, strict=False):
            if len(own := sheet.columns["draw"]):
                rows = np.minimum(np.searchsorted(own, draws), len(own) - 1)
                held = (own[rows] == draws) & self.is_standing[start + rows]
                found[held] = start + rows[held]
        return found

    def row_of(self, id_: str) -> int | None:
        rows = self.rows_of(digests([id_]))
        return int(rows[0]) if self.everything.holds(rows)[0] else None

    def sample(self, among: Selection, count: int) -> np.ndarray:
        """The same rows however the candidates are divided into layers."""
        firsts = zip(among.by_layer, self.starts, strict=False)
        rows = np.concatenate([start + own[:count] for own, start in firsts])
        return rows[np.argsort(self.numbers(rows, "draw"), kind="stable")[:count]]

    def vectors(self, channel: str, rows: np.ndarray) -> np.ndarray:
        def read(i: int, own: np.ndarray) -> np.ndarray:
            return self._vectors(i, channel).of(self.route, own)

        return self.gather(rows, read, np.concatenate)

    def _vectors(self, layer: int, channel: str) -> Vectors:
        return self.layers[layer].vectors(self._named[channel], self.route)

    def features(self, rows: np.ndarray) -> Features:
        return Features.of({role: self.vectors(role, rows) for role in self.roles})

    def textures(self, rows: np.ndarray) -> Features | None:
        if self.route != "scenes":
            return None
        return Features.of({role: self.vectors(f"{role}_texture", rows) for role in self.roles})

    def nearest(
        self, among: Selection, channel: str, probes: np.ndarray, count: int
    ) -> list[Found]:
        """For each probe, the `count` rows whose vectors have the greatest product with it."""
        found = [
            list(self._nearest_in(i, among, channel, probes, count))
            for i, own in enumerate(among.by_layer)
            if len(own)
        ]
        if not found:
            return [(among.rows, np.zeros(0, np.float32))] * len(probes)
        return [merged(list(parts), count) for parts in zip(*found, strict=True)]

    def _nearest_in(
        self, layer: int, among: Selection, channel: str, probes: np.ndarray, count: int
    ) -> Iterator[Found]:
        vectors, own = self._vectors(layer, channel), among.by_layer[layer]
        allowed = among.once((layer, channel), lambda: vectors.allowed(self.route, own))
        for found in vectors.best(probes, count, allowed):
            rows, scores = vectors.holders(self.route, found)
            if layer:
                rows = rows + self.starts[layer]
            if len(rows) > len(found[0]):  # Of those that share a vector, some may not qualify.
                held = np.flatnonzero(among.holds(rows))[:count]
                rows, scores = rows[held], scores[held]
            yield rows, scores

    def nominate(
        self, among: Selection, probes: Mapping[Any, np.ndarray], count: int
    ) -> np.ndarray:
        """Rising rows, among them the best `count` by a sum of products with probes by channel."""
        count = (count + 1) * (_DEPTH_IN_SUMS if len(probes) > 1 else 1)
        if len(among) <= count:
            return among.kept(among.rows)
        rows = [
            self.nearest(among, channel, probe[None].astype(np.float32), count)[0][0]
            for channel, probe in probes.items()
        ]
        # A candidate may have none of these vectors, and still takes a place that is left.
        if max(map(len, rows), default=0) < count:
            rows.append(self.sample(among, count))
        return among.kept(np.unique(np.concatenate(rows)))
