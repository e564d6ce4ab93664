"""What the link ranker believes of every candidate of a pool.

Judging a million takes seconds, so `index` saves the judgements. As evidence arrives, the examples
behind them drift a little. A large layer's then serve only to shortlist, and whatever is on the
list is judged anew. Once they have drifted far, the whole layer is.
"""

import threading
from dataclasses import dataclass, fields
from functools import partial
from typing import Protocol

import numpy as np

from groundlink.fusion.link_newcomers import MOST_ANCHORS, Newcomers
from groundlink.retrieval.beliefs import Beliefs, Judge
from groundlink.retrieval.blocks import Blocks, block_order
from groundlink.retrieval.candidates import digests, mixed
from groundlink.retrieval.exact import Found, best_of, merged
from groundlink.retrieval.made import Made
from groundlink.retrieval.pool import Pool, Selection
from groundlink.retrieval.shelf import Arrays

SMALL_LAYER = 4000  # Rows. With no more, all are scored, and by present judgements.

_HEAVY_LAYER = 100_000  # Rows. Judging more maps much of the index into memory.
_BATCH = 2048
_SAMPLE = 256  # Of a pool, to say what is usual in it.
_MOST_DRIFT = 0.25  # The share of any one cohort that may have come or gone.
_DRIFTED_DEPTH = 2


@dataclass(frozen=True)
class Grounds:
    """All that judgements rest on, beside the candidate, as digests."""

    rules: np.ndarray  # [1]: the head, the registry and the descriptions of hazards.
    members: np.ndarray  # Of each example: its id and its cohort, an event's examples of one kind.
    cohorts: np.ndarray
    readings: np.ndarray  # Differs wherever an example may.

    def with_unassigned(self, draws: np.ndarray, keys: np.ndarray) -> "Grounds":
        cohorts = np.repeat(digests(["unassigned"]), len(draws))
        added = ((self.members, draws), (self.cohorts, cohorts), (self.readings, keys))
        return Grounds(self.rules, *map(np.concatenate, added))

    def equals(self, other: "Grounds") -> bool:
        return all(np.array_equal(values, vars(other)[name]) for name, values in vars(self).items())

    def resembles(self, other: "Grounds") -> bool:
        members = np.append(*(mixed([g.members, g.cohorts]) for g in (self, other)))
        _, member, times = np.unique(members, return_inverse=True, return_counts=True)
        cohort = np.unique(np.append(self.cohorts, other.cohorts), return_inverse=True)[1]
        moved = np.bincount(cohort, times[member] == 1) > _MOST_DRIFT * np.bincount(cohort)
        return np.array_equal(self.rules, other.rules) and not moved.any()


@dataclass(frozen=True)
class Judged:
    beliefs: Beliefs
    lon: np.ndarray
    lat: np.ndarray
    time: np.ndarray

    @classmethod
    def join(cls, parts: list["Judged"]) -> "Judged":
        numbers = (np.concatenate([vars(p)[n] for p in parts]) for n in ("lon", "lat", "time"))
        return cls(Beliefs.join([part.beliefs for part in parts]), *numbers)

    def take(self, rows: np.ndarray) -> "Judged":
        return Judged(self.beliefs.take(rows), self.lon[rows], self.lat[rows], self.time[rows])


class Scorer(Protocol):
    def scores(self, judged: Judged) -> np.ndarray: ...

    def ceilings(self, blocks: Blocks) -> np.ndarray: ...


class _Layer:
    """One layer's judgements, in the order of their blocks."""

    def __init__(self, arrays: Arrays, drifted: bool = False) -> None:
        self.arrays, self.drifted = arrays, drifted
        self.rows, self.places = arrays["rows"], arrays["places"]  # Each the other's inverse.
        beliefs = Beliefs(*_named(arrays, Beliefs))
        self.judged = Judged(beliefs, arrays["lon"], arrays["lat"], arrays["time"])
        self.blocks = Blocks(*_named(arrays, Blocks))
        # Room for present judgements. The system gives no memory to pages that are never written.
        self.renewed = np.zeros(len(self.places), bool)
        self.renewals = Beliefs(*(np.empty_like(values) for values in vars(beliefs).values()))


def _named(arrays: Arrays, kind: type) -> list[np.ndarray]:
    return [arrays[f"{kind.__name__}.{field.name}"] for field in fields(kind)]


def _naming(record: Beliefs | Blocks | Grounds) -> Arrays:
    return {f"{type(record).__name__}.{name}": values for name, values in vars(record).items()}


def survey_name(pool: Pool) -> str:
    return "-".join(["survey", pool.route, *pool.roles])


class Survey:
    """Its methods take the pool that it was made for, which it does not keep alive."""

    def __init__(self, judge: Judge, grounds: Grounds | None, pool: Pool) -> None:
        self._judge, self._once, self._renewing = judge, Made(), threading.Lock()
        self.sample = pool.features(pool.sample(pool.everything, _SAMPLE))
        unassigned = pool.everything.narrowed("unassigned", lambda rows: ~pool.is_filed(rows))
        rows = pool.sample(unassigned, MOST_ANCHORS)
        self._unassigned = pool.features(rows)
        self._grounds = grounds and grounds.with_unassigned(
            pool.numbers(rows, "draw"), pool.keys(rows)
        )
        self._saved = [self._serving(layer.arrays(survey_name(pool))) for layer in pool.layers]

    def _serving(self, arrays: Arrays | None) -> _Layer | None:
        if arrays is None or self._grounds is None:
            return None
        grounds = Grounds(*_named(arrays, Grounds))
        if self._grounds.equals(grounds):
            return _Layer(arrays)
        if len(arrays["rows"]) > SMALL_LAYER and self._grounds.resembles(grounds):
            return _Layer(arrays, drifted=True)
        return None

    @property
    def cluster(self) -> float:
        """The probability that the pool's unassigned evidence includes a new event's."""
        for saved in self._saved:
            if saved and not saved.drifted:
                return float(saved.arrays["cluster"][0])
        return next((found.presence for found in self._newcomers().values()), 0)

    def _newcomers(self) -> dict[str, Newcomers]:
        return self._once("newcomers", lambda: self._judge.newcomers(self._unassigned))

    def unsaved(self, pool: Pool, layer: int) -> Arrays | None:
        """What `index` should save for a layer, unless that which is saved still serves."""
        if self._saved[layer] or not len(pool.everything.by_layer[layer]):
            return None
        return self._judge_layer(pool, layer)

    def _layer(self, pool: Pool, layer: int) -> _Layer:
        return self._saved[layer] or self._once(
            layer, lambda: _Layer(self._judge_layer(pool, layer))
        )

    def _judge_rows(self, pool: Pool, rows: np.ndarray) -> Judged:
        parts = []
        for some in np.array_split(rows, len(rows) // _BATCH + 1):
            facts = pool.facts(some)
            newcomers = self._newcomers() if (facts.event == "").any() else {}
            seen = pool.features(some), pool.textures(some)
            beliefs = self._judge.believe(*seen, facts, newcomers)
            parts.append(Judged(beliefs, facts.lon, facts.lat, facts.time))
        return Judged.join(parts)

    def _judge_layer(self, pool: Pool, layer: int) -> Arrays:
        rows = pool.everything.by_layer[layer]
        judged = self._judge_rows(pool, rows + pool.starts[layer])
        if len(rows) > _HEAVY_LAYER:
            pool.edition.shelf.lighten()
        order = block_order(judged.beliefs, judged.lon, judged.lat)
        rows, judged = rows[order].astype(np.int32), judged.take(order)
        places = np.zeros(len(pool.sheets[layer]), np.int32)
        places[rows] = np.arange(len(rows))
        blocks = Blocks.of(judged.beliefs, judged.lon, judged.lat, len(self._judge.events))
        arrays = {"rows": rows, "places": places, "cluster": np.array([self.cluster])}
        arrays |= {"lon": judged.lon, "lat": judged.lat, "time": judged.time}
        arrays |= _naming(judged.beliefs) | _naming(blocks)
        return arrays | _naming(self._grounds) if self._grounds else arrays

    def of(self, pool: Pool, rows: np.ndarray) -> Judged:
        """Present judgements of at least one row."""
        return pool.gather(rows, partial(self._present, pool), Judged.join)

    def _present(self, pool: Pool, layer: int, rows: np.ndarray) -> Judged:
        own = self._layer(pool, layer)
        judged = own.judged.take(places := own.places[rows])
        if not own.drifted or not len(doubtful := np.flatnonzero(~judged.beliefs.filed)):
            return judged
        with self._renewing:
            if len(due := rows[doubtful][~own.renewed[rows[doubtful]]]):
                beliefs = self._judge_rows(pool, due + pool.starts[layer]).beliefs
                _put(own.renewals, own.places[due], beliefs)
                own.renewed[due] = True
        _put(judged.beliefs, doubtful, own.renewals.take(places[doubtful]))
        return judged

    def shortlist(self, pool: Pool, among: Selection, scorer: Scorer, count: int) -> np.ndarray:
        """The `count` rows with the best scores, rising."""
        if len(among) <= count:
            return among.kept(among.rows)
        found = []
        for layer, rows in enumerate(among.by_layer):
            if len(rows):
                rows, scores = self._best_in(pool, layer, among, scorer, count + 1)
                found.append((rows + pool.starts[layer], scores))
        return np.sort(among.kept(merged(found, count + 1)[0])[:count])

    def _best_in(
        self, pool: Pool, layer: int, among: Selection, scorer: Scorer, count: int
    ) -> Found:
        own, rows = self._layer(pool, layer), among.by_layer[layer]
        depth = count * (_DRIFTED_DEPTH if own.drifted else 1)

        def qualifying() -> np.ndarray:
            mask = np.zeros(len(own.places), bool)
            mask[rows] = True
            return mask

        def score(places: np.ndarray) -> Found:
            places = places[among.once(("mask", layer), qualifying)[own.rows[places]]]
            return places, scorer.scores(own.judged.take(places))

        if len(rows) > max(SMALL_LAYER, depth):
            places, scores = own.blocks.best(scorer.ceilings(own.blocks), score, depth)
            found = own.rows[places], scores
        else:
            found = _best(rows, scorer.scores(own.judged.take(own.places[rows])), depth)
        if own.drifted:
            return _best(found[0], scorer.scores(self._present(pool, layer, found[0])), count)
        return found

    def unassigned_or_under(self, pool: Pool, among: Selection, events: np.ndarray) -> Selection:
        """`events` is a mask over the judge's."""

        def passes(layer: int, rows: np.ndarray) -> np.ndarray:
            own = self._layer(pool, layer)
            beliefs = own.judged.beliefs
            return (~beliefs.filed | events[beliefs.events[:, :1]].any(axis=1))[own.places[rows]]

        key = "unassigned or under", *self._judge.events[events]
        return among.narrowed(key, lambda rows: pool.gather(rows, passes, np.concatenate))


def _best(rows: np.ndarray, scores: np.ndarray, count: int) -> Found:
    best = best_of(scores, count)
    return rows[best], scores[best]


def _put(beliefs: Beliefs, rows: np.ndarray, given: Beliefs) -> None:
    for name, values in vars(beliefs).items():
        values[rows] = vars(given)[name]
