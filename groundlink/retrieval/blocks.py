"""Judged candidates in blocks of their like, so that a query can pass over most blocks unread."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from groundlink.core.geo import distance_km
from groundlink.retrieval.beliefs import Beliefs
from groundlink.retrieval.candidates import spans
from groundlink.retrieval.exact import Found, best_of, merged

_BLOCK = 128
_ROUNDING = 1e-6  # Of a ceiling, relative to it.
_GRID_BITS = 20  # Cells of 40 m.


@dataclass(frozen=True)
class Blocks:
    """The most favourable of each block's rows in every respect."""

    starts: np.ndarray  # [blocks + 1]
    chances: np.ndarray  # [events, blocks]
    new: np.ndarray
    filed: np.ndarray  # All of a block's rows are, or none.
    shown: np.ndarray  # [blocks, hazards]: of `damage` times `hazards`.
    damage: np.ndarray
    junk: np.ndarray
    lon: np.ndarray  # All of a block's rows lie within `radius` km of this, or have no place.
    lat: np.ndarray
    radius: np.ndarray

    @classmethod
    def of(cls, beliefs: Beliefs, lon: np.ndarray, lat: np.ndarray, events: int) -> "Blocks":
        """From rows in `block_order`."""
        kinds, count = _kinds(beliefs, lon), len(lon)
        firsts = np.searchsorted(kinds, kinds)
        starts = np.flatnonzero((np.arange(count) - firsts) % _BLOCK == 0)
        sizes = np.diff(starts, append=count)
        owners = np.repeat(np.arange(len(starts)), sizes)
        chances = np.zeros((events, len(starts)), np.float32)
        for own, likely in zip(beliefs.events.T, beliefs.chances.T, strict=True):
            np.maximum.at(chances.reshape(-1), own * np.int64(len(starts)) + owners, likely)

        def most(values: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(values, starts)

        middle = [np.add.reduceat(degrees, starts) / sizes for degrees in (lon, lat)]
        return cls(
            np.append(starts, count),
            chances,
            most(beliefs.new),
            beliefs.filed[starts],
            most(beliefs.damage[:, None] * beliefs.hazards),
            most(beliefs.damage),
            -most(-beliefs.junk),
            middle[0],
            middle[1],
            most(distance_km(middle[0][owners], middle[1][owners], lon, lat)),
        )

    def best(self, ceilings: np.ndarray, score: Callable[[np.ndarray], Found], count: int) -> Found:
        """The best `count` places. `score` gives those of some places that qualify, and scores."""
        order = np.argsort(-ceilings)
        ceilings, read = ceilings[order] * (1 + _ROUNDING), 0
        found: list[Found] = []
        wanted = min(len(order), 4 * (count // _BLOCK + 1))
        while wanted > read:
            blocks = order[read:wanted]
            places, scores = score(spans(self.starts[blocks], self.starts[blocks + 1]))
            best = best_of(scores, count)
            found = [merged([*found, (places[best], scores[best])], count)]
            read, wanted = wanted, len(order)
            if len(found[0][1]) == count:
                wanted = int(np.count_nonzero(ceilings > found[0][1][-1]))
            wanted = min(wanted, 4 * read)
        return found[0]


def _kinds(beliefs: Beliefs, lon: np.ndarray) -> np.ndarray:
    """Rows share a block only if they agree in likeliest event, filing and having a place."""
    event = np.zeros(len(lon), np.int64)
    if beliefs.events.size:
        event = np.where(beliefs.chances[:, 0] > beliefs.new, beliefs.events[:, 0] + 1, event)
    return 4 * event + 2 * beliefs.filed + np.isnan(lon)


def block_order(beliefs: Beliefs, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Within a kind, along a Z-order curve; with no place, by what each shows and how surely."""
    across, up = (
        (np.nan_to_num(share) * (2**_GRID_BITS - 1)).astype(np.int64)
        for share in ((lon + 180) / 360, (lat + 90) / 360)
    )
    curve = sum(
        ((across >> b & 1) << 2 * b) | ((up >> b & 1) << 2 * b + 1) for b in range(_GRID_BITS)
    )
    sureness = np.maximum(beliefs.chances.max(axis=1, initial=0), beliefs.new)
    shown = 2 * beliefs.hazards.argmax(axis=1) + beliefs.damage * beliefs.hazards.max(axis=1)
    within = np.where(np.isnan(lon), np.where(beliefs.filed, shown, sureness), curve)
    return np.lexsort((within, _kinds(beliefs, lon)))
