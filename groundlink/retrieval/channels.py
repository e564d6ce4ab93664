"""One kind of vector, for the candidates of one layer. Equal content is held once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from groundlink.core.features import Features, Space, Spaces
from groundlink.core.records import ROUTES, Role, Route
from groundlink.retrieval.candidates import Sheet, mixed, slots_of, spans
from groundlink.retrieval.exact import SMALL_ROWS, Found, scan, suits_cards
from groundlink.retrieval.lists import Allowed, InvertedLists, build_lists
from groundlink.retrieval.shelf import Arrays
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import MEMBER_OF, locate, read_features, scan_vectors

# Up to this many vectors, an exact search takes about a millisecond.
EXACT_LIMIT = 20_000

_BLOCK = 20_000
_MEMBERS = sorted(set(MEMBER_OF.values()))

Blocks = Iterator[tuple[np.ndarray, np.ndarray]]  # Rows of a table, and their vectors.
Offer = tuple[np.ndarray, np.ndarray]  # A matrix, and where each key's vector lies in it, or -1.


@dataclass(frozen=True)
class Channel:
    name: str
    routes: tuple[Route, ...]  # Those whose candidates have such a vector.
    slots: tuple[str, ...]  # What decides it.
    width: int | None  # None where only reading tells.
    read: Callable[[Snapshot, pa.Table], Blocks]

    @property
    def file(self) -> str:
        return f"vectors-{self.name}"

    @property
    def is_texture(self) -> bool:
        return self.name.endswith("texture")

    def keys(self, sheet: Sheet) -> np.ndarray:
        return mixed(sheet.keys(slot) for slot in self.slots)


def feature_channels(spaces: Spaces) -> dict[str, Channel]:
    slots = {route: slots_of(route, spaces) for route in ROUTES}
    return {
        name: Channel(
            name,
            tuple(route for route in ROUTES if name in slots[route]),
            (name,),
            space.dim,
            partial(_cached, role, space),
        )
        for own in slots.values()
        for name, (role, space) in own.items()
    }


def _cached(role: Role, space: Space, snapshot: Snapshot, members: pa.Table) -> Blocks:
    located = locate(snapshot, members, [role])[role]
    rows = np.flatnonzero(located.rows >= 0)
    holders = rows[np.argsort(located.rows[rows])]  # The members' keys are distinct.
    for positions, vectors in scan_vectors(snapshot, space, located.keys):
        yield holders[positions], vectors


def learnt_channel(
    run: str,
    route: Route,
    roles: tuple[Role, ...],
    spaces: Spaces,
    embed: Callable[[Features], np.ndarray],
) -> Channel:
    def read(snapshot: Snapshot, members: pa.Table) -> Blocks:
        for start in range(0, len(members), _BLOCK):
            vectors = embed(read_features(snapshot, members.slice(start, _BLOCK), spaces, roles))
            yield np.arange(start, start + len(vectors)), vectors

    return Channel(f"{run}-{route}", (route,), roles, None, read)


class Vectors:
    """They are rounded to float16 even in memory, so that indexing changes no score."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays, self.keys, self.matrix = arrays, arrays["keys"], arrays["matrix"]
        self._lists = InvertedLists(self.matrix, arrays) if "codes" in arrays else None

    def positions(self, keys: np.ndarray) -> np.ndarray:
        """Where each key's vector lies, or -1."""
        if len(self.keys) == 0:
            return np.full(len(keys), -1)
        nearest = np.searchsorted(self.keys, keys)
        return np.where(self.keys.take(nearest, mode="clip") == keys, nearest, -1)

    def of(self, route: Route, rows: np.ndarray) -> np.ndarray:
        """In float32, with zeros where a candidate has none."""
        positions = self.arrays[f"{route}.positions"][rows]
        if len(self.matrix) <= SMALL_ROWS:
            return self._wide.take(positions, 0)
        if (present := positions >= 0).all():
            return self.matrix.take(positions, 0).astype(np.float32, copy=False)
        vectors = np.zeros((len(rows), self.matrix.shape[1]), np.float32)
        vectors[present] = self.matrix.take(positions[present], 0)
        return vectors

    @cached_property
    def _wide(self) -> np.ndarray:
        return np.vstack([self.matrix, np.zeros(self.matrix.shape[1])], dtype=np.float32)

    def allowed(self, route: Route, rows: np.ndarray) -> Allowed:
        positions = self.arrays[f"{route}.positions"].take(rows)
        if len(self.arrays[f"{route}.holders"]) < len(self.arrays[f"{route}.positions"]):
            positions = positions[positions >= 0]
        if self.arrays[f"{route}.shared"][0]:
            positions = np.flatnonzero(np.bincount(positions))
        return Allowed(positions, len(self.matrix))

    def best(self, probes: np.ndarray, count: int, allowed: Allowed) -> list[Found]:
        if self._lists is None or suits_cards(probes, count):
            matrix = self._wide[:-1] if len(self.matrix) <= SMALL_ROWS else self.matrix
            return scan(matrix, allowed.positions, probes, count)
        return self._lists.best(probes, count, allowed)

    def holders(self, route: Route, found: Found) -> Found:
        """The rows of the candidates that have these vectors, each with its vector's score."""
        (positions, scores), starts = found, self.arrays[f"{route}.starts"]
        first, holders = starts[positions], self.arrays[f"{route}.holders"]
        if not self.arrays[f"{route}.shared"][0]:
            return holders[first], scores
        last = starts[positions + 1]
        return holders[spans(first, last)], np.repeat(scores, last - first)


def gather_vectors(
    snapshot: Snapshot,
    channel: Channel,
    sheets: Mapping[Route, tuple[Sheet, np.ndarray]],
    offers: Callable[[np.ndarray], Iterable[Offer]],
) -> tuple[Arrays, int]:
    """Arrays for the sheets' standing rows, and how many vectors were in none of the `offers`."""
    own = {route: channel.keys(sheet) * standing for route, (sheet, standing) in sheets.items()}
    keys = np.unique(np.concatenate(list(own.values())))
    keys = keys[keys != 0]
    arrays: Arrays = {"keys": keys}
    for route, held in own.items():
        positions = np.where(held == 0, -1, np.searchsorted(keys, held)).astype(np.int32)
        counts = np.bincount(positions[positions >= 0], minlength=len(keys))
        holders = np.argsort(positions, kind="stable")[np.count_nonzero(positions < 0) :]
        arrays |= {
            f"{route}.positions": positions,
            f"{route}.holders": holders.astype(np.int32),
            f"{route}.starts": np.append(0, counts.cumsum()).astype(np.int32),
            f"{route}.shared": np.array([counts.max(initial=0) > 1]),
        }
    kind = np.float32 if channel.is_texture else np.float16
    matrix, missing = np.zeros((len(keys), channel.width or 0), kind), np.ones(len(keys), bool)

    def fill(positions: np.ndarray, vectors: np.ndarray) -> None:
        nonlocal matrix
        if matrix.shape[1] == 0:
            matrix = np.zeros((len(keys), vectors.shape[1]), kind)
        matrix[positions], missing[positions] = vectors, False

    for offered, theirs in offers(keys):
        wanted = np.flatnonzero(missing & (theirs >= 0))
        theirs = theirs[wanted]
        for start in range(0, len(wanted), _BLOCK):
            fill(wanted[start : start + _BLOCK], offered[theirs[start : start + _BLOCK]])
    unlent = int(missing.sum())
    for route, (sheet, _) in sheets.items():
        starts = arrays[f"{route}.starts"]
        if len(wanted := np.flatnonzero(missing & (np.diff(starts) > 0))):
            members = sheet.table(arrays[f"{route}.holders"][starts[wanted]], _MEMBERS)
            for rows, vectors in channel.read(snapshot, members):
                fill(wanted[rows], vectors)
    return arrays | {"matrix": matrix}, unlent


def with_lists(channel: Channel, arrays: Arrays) -> Arrays:
    """No query is compared with a texture or a pre image alone."""
    if len(arrays["keys"]) <= EXACT_LIMIT or channel.is_texture or channel.name == "pre":
        return arrays
    return arrays | build_lists(arrays["matrix"])
