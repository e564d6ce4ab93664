"""Same-event retrieval (DisasterScope 4.3), beside its baselines."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from groundlink.core.features import Spaces
from groundlink.core.geo import distance_km
from groundlink.core.metrics import RETRIEVAL_METRICS, retrieval_scores
from groundlink.core.records import Route, Setting, Split
from groundlink.retrieval.engine import Engine
from groundlink.retrieval.facts import DAY, Facts
from groundlink.retrieval.pool import Embedding, Pool
from groundlink.retrieval.queries import pooled_query
from groundlink.retrieval.ranking import Ranker, Ranking
from groundlink.store.schema.evidence import DAYS_AFTER, USUAL_RADIUS_KM

Row = dict[str, Any]

BENCHMARK_ROUTES: tuple[Route, ...] = ("a1", "a2", "a3")

_CALIBRATION_BINS = 10
_SHOWN = 10
# Every scene is scored against every candidate, so of more than these a seeded sample is taken.
MOST_SCORED = (2000, 10_000)
MOST_SCORED_IN_TRAINING = (200, 2000)


@dataclass(frozen=True)
class Benchmark:
    """The scenes of a split, and its ground evidence on one route."""

    engine: Engine
    route: Route
    setting: Setting
    split: Split
    asked: str | None = None  # Only this event's scenes are queries.
    absent: str | None = None  # This event has no candidates.
    unassigned: str | None = None  # This event's candidates are never shown as filed.
    most: tuple[int, int] = MOST_SCORED  # Scenes and candidates.

    def scenes(self, spaces: Spaces) -> Pool:
        pool = self.engine.pool("scenes", "siav", Embedding(spaces))
        return self._sample(pool, self.most[0], asked=self.asked)

    def candidates(self, embedding: Embedding) -> Pool:
        pool = self.engine.pool(self.route, self.setting, embedding)
        return self._sample(pool, self.most[1], absent=self.absent)

    def _sample(
        self, pool: Pool, most: int, asked: str | None = None, absent: str | None = None
    ) -> Pool:
        def make() -> Pool:
            rows = pool.everything.rows
            splits = pool.table(rows, ["split"])[0]
            rows = rows[pc.equal(splits, self.split).fill_null(False).to_numpy()]
            events = pool.facts(rows).event
            wanted = (events != absent) & (asked is None or events == asked)
            return pool.only(pool.sample(pool.select(rows[wanted]), most))

        return self.engine.once(("sample", pool, self.split, most, asked, absent), make)

    def rankings(self, ranker: Ranker, assisted: bool) -> Iterator[Ranking]:
        """Of every candidate, for each scene. Only `assisted` shows places, times and filing."""
        scenes, pool = self.scenes(ranker.embedding.spaces), self.candidates(ranker.embedding)
        own, facts = Facts.unknown(len(scenes)), Facts.unknown(len(pool))
        if assisted:
            own, facts = replace(facts_of(scenes), event=own.event), facts_of(pool)
            facts = replace(facts, event=np.where(facts.event == self.unassigned, "", facts.event))
        scenes, pool = scenes.knowing(own), pool.knowing(facts)
        for row in range(len(scenes)):
            yield ranker.rank(pooled_query(scenes, row), pool, pool.everything, len(pool))

    def sides(self, embedding: Embedding) -> tuple[Facts, Facts]:
        return facts_of(self.scenes(embedding.spaces)), facts_of(self.candidates(embedding))

    def score(self, ranker: Ranker, assisted: bool = False) -> Row:
        asking, candidates = self.sides(ranker.embedding)
        relevant = asking.event[:, None] == candidates.event
        scores, chances = np.zeros(relevant.shape), np.full(relevant.shape, np.nan)
        for i, ranking in enumerate(self.rankings(ranker, assisted) if relevant.any() else ()):
            scores[i, ranking.rows] = ranking.scores
            if ranking.probabilities is not None:
                chances[i, ranking.rows] = ranking.probabilities
        shown = np.arange(len(scores))[:, None], np.argsort(-scores, axis=1)[:, :_SHOWN]
        error = calibration_error(chances[shown], relevant[shown])
        return retrieval_scores(scores, relevant) | {"candidates": scores.shape[1], "ece": error}

    def baselines(self, spaces: Spaces) -> dict[str, Row]:
        """Orders that read no content."""
        asking, candidates = self.sides(Embedding(spaces))
        hazard_of = hazards_by_event(self.engine)
        own, theirs = ([hazard_of[e] for e in side.event] for side in (asking, candidates))
        relevant = asking.event[:, None] == candidates.event
        orders = {
            "random": np.zeros(relevant.shape),
            "same-hazard": np.equal.outer(np.array(own, str), np.array(theirs, str)).astype(float),
            "metadata": _closeness(asking, candidates),
        }
        rest = {"candidates": relevant.shape[1], "ece": None}
        return {name: retrieval_scores(order, relevant) | rest for name, order in orders.items()}


def facts_of(pool: Pool) -> Facts:
    return pool.facts(pool.everything.rows)


def hazards_by_event(engine: Engine) -> dict[str, str]:
    """An event with no recorded hazard shares it with no other."""
    events = engine.snapshot.read("events", ["event", "hazard"]).to_pylist()
    return {row["event"]: row["hazard"] or f"of {row['event']}" for row in events}


def _closeness(asking: Facts, candidates: Facts) -> np.ndarray:
    """In place and time. What is not recorded counts as the edge of an event."""
    km = distance_km(asking.lon[:, None], asking.lat[:, None], candidates.lon, candidates.lat)
    days = np.abs(asking.time[:, None] - candidates.time) / DAY
    return -np.nan_to_num(km / USUAL_RADIUS_KM, nan=1) - np.nan_to_num(days / DAYS_AFTER, nan=1)


def mean_of(rows: list[Row], names: tuple[str, ...] = RETRIEVAL_METRICS) -> Row:
    """Over the rows in which each figure is defined."""
    defined = {name: [row[name] for row in rows if row[name] is not None] for name in names}
    return {name: float(np.mean(values)) if values else None for name, values in defined.items()}


def calibration_error(probabilities: np.ndarray, outcomes: np.ndarray) -> float | None:
    """ECE: the gap between probability and frequency, averaged over bins of equal width."""
    if probabilities.size == 0 or np.isnan(probabilities).any():
        return None
    bins = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins.ravel(), (probabilities - outcomes).ravel())
    return float(np.abs(gaps).sum() / probabilities.size)


def method_rows(
    benchmark: Benchmark, spaces: Spaces, rankers: Mapping[str, Ranker]
) -> Iterator[Row]:
    """The baselines, each ranker by content alone, and the link ranker with metadata too."""
    scores = benchmark.baselines(spaces)
    scores |= {method: benchmark.score(ranker) for method, ranker in rankers.items()}
    if "link" in rankers:
        scores["link+metadata"] = benchmark.score(rankers["link"], assisted=True)
    for method, row in scores.items():
        yield {"method": method, "setting": benchmark.setting, "route": benchmark.route, **row}
