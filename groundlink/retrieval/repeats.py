"""Folding copies of one picture into the best-ranked of them."""

import threading

import numpy as np

from groundlink.core.errors import EvidenceError
from groundlink.curate.near_duplicates import READ_SIDE, SIDE, fingerprint, first_copies
from groundlink.retrieval.pool import Pool
from groundlink.store.locator import Locator

_SUSPECT = 0.85  # Photos whose vectors are less alike are not copies, so their files stay unread.
_MOST_COMPARED = 300  # Further down a ranking, only identical content is folded.


class Repeats:
    """For a pool of plain features. It remembers each pair of photos that it has compared."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._prints: dict[int, np.ndarray] = {}
        self._copies: dict[tuple[int, int], bool] = {}
        self._comparing = threading.Lock()

    def firsts(self, rows: np.ndarray) -> list[int]:
        """For each of `rows`, the first position that holds the same content or a copy of it."""
        seen: dict[int, int] = {}
        firsts = [seen.setdefault(key, i) for i, key in enumerate(self._pool.keys(rows).tolist())]
        for later, earlier in self._copied(rows[:_MOST_COMPARED]):
            firsts[later] = min(firsts[later], firsts[earlier])
        return [firsts[first] for first in firsts]

    def _copied(self, rows: np.ndarray) -> list[tuple[int, int]]:
        if "photo" not in self._pool.roles or len(rows) < 2:
            return []
        vectors = self._pool.features(rows).vectors
        alike = np.tril(vectors["photo"] @ vectors["photo"].T > _SUSPECT, -1)
        # Bundles that share a picture and differ in their recording are different evidence.
        suspects = [
            (later, earlier)
            for later, earlier in np.argwhere(alike).tolist()
            if "video" not in vectors
            or (vectors["video"][later] == vectors["video"][earlier]).all()
        ]
        ids = rows.tolist()
        pairs = [(min(ids[a], ids[b]), max(ids[a], ids[b])) for a, b in suspects]
        if unknown := [pair for pair in pairs if pair not in self._copies]:
            with self._comparing:
                self._compare([pair for pair in unknown if pair not in self._copies])
        return [at for at, pair in zip(suspects, pairs, strict=True) if self._copies[pair]]

    def _compare(self, pairs: list[tuple[int, int]]) -> None:
        if rows := sorted({row for pair in pairs for row in pair}):
            locator = Locator(self._pool.snapshot)
            firsts = first_copies(np.stack([self._print(row, locator) for row in rows]))
            first = dict(zip(rows, firsts.tolist(), strict=True))
            self._copies |= {(a, b): first[a] == first[b] for a, b in pairs}

    def _print(self, row: int, locator: Locator) -> np.ndarray:
        from groundlink.media.images import read_image

        if row not in self._prints:
            (file,) = self._pool.table(np.array([row]), ("sha256", "path", "linked")).to_pylist()
            try:
                self._prints[row] = fingerprint(read_image(locator.locate(**file), "", READ_SIDE))
            except EvidenceError:  # A linked file has gone. A blank print matches nothing.
                self._prints[row] = np.zeros((SIDE, SIDE), np.uint8)
        return self._prints[row]
