"""A search's answer."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from groundlink.core.geo import distance_km
from groundlink.core.records import Failure, Interval
from groundlink.retrieval.exact import best_of
from groundlink.retrieval.facts import Facts
from groundlink.retrieval.pool import Pool
from groundlink.retrieval.ranking import Ranking
from groundlink.retrieval.repeats import Repeats

Rejected = Mapping[str | None, Collection[str]]  # The assets that people rejected for each event.

_SPARE = 10
_COLUMNS = [
    "id",
    "asset",
    "recording",
    "duration",
    "kind",
    "event",
    "path",
    "part",
    "text",
    "photo",
    "segment",
    "start_s",
    "end_s",
    "lon",
    "lat",
]


@dataclass(frozen=True)
class Hit:
    rank: int
    id: str
    asset: str  # The photo, recording or text that it is, comes from, or is built around.
    kind: str
    score: float
    basis: str
    event: str | None  # The one that it is filed under.
    path: str | None
    text: str | None
    distance_km: float | None
    start: float | None
    end: float | None
    members: list[str] | None
    probability: float | None = None  # That it is of the query's event, by the link ranker.
    repeats: list[str] = field(default_factory=list)  # Copies of it, folded into this hit.


@dataclass(frozen=True)
class Result:
    query: str
    abstained: bool  # Nothing matched, so the hits are only look-alikes.
    event: str | None  # The query's most likely event.
    hits: list[Hit]
    lon: float | None = None
    lat: float | None = None
    novelty: float | None = None  # The probability that the query's event is not registered.


@dataclass(frozen=True)
class SearchResults:
    results: list[Result]
    snapshot: int
    route: str
    run: str | None
    unencoded: int  # Candidates that could not be ranked, as they have no features yet.
    failed: list[Failure]


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def answer(
    name: str,
    facts: Facts,
    rank: Callable[[int], Ranking],
    pool: Pool,
    repeats: Repeats | None,
    count: int,
    rejected: Rejected,
) -> Result:
    """The best `count` distinct hits. `rank` is asked for more while repeats take their places."""
    depth = 2 * count + _SPARE if repeats else count
    while True:
        ranking = rank(depth)
        ranked = _best(ranking, pool, depth)
        best = _unrejected(ranked, ranking, pool, rejected)
        groups: dict[int, list[int]] = {}
        firsts = repeats.firsts(ranking.rows[best]) if repeats else range(len(best))
        for position, first in zip(best.tolist(), firsts, strict=True):
            groups.setdefault(first, []).append(position)
        if len(groups) >= count or len(ranked) < depth:
            break
        depth *= 4
    hits = _hits(list(groups.values())[:count], facts, ranking, pool)
    place = _number(facts.lon[0]), _number(facts.lat[0])
    return Result(name, ranking.abstained, ranking.event, hits, *place, ranking.novelty)


def _best(ranking: Ranking, pool: Pool, depth: int) -> np.ndarray:
    """Equal scores go by id, since the order of a pool's rows depends on what is indexed."""
    scores = ranking.scores
    best = best_of(scores, depth + 1)
    if np.diff(scores[best]).all():
        return best[:depth]
    best = np.flatnonzero(scores >= scores[best[-1]])
    ids = np.array(pool.table(ranking.rows[best], ["id"])[0].to_pylist(), str)
    return best[np.lexsort((ids, -scores[best]))[:depth]]


def _unrejected(best: np.ndarray, ranking: Ranking, pool: Pool, rejected: Rejected) -> np.ndarray:
    """Filing an asset under the event outranks an earlier rejection."""
    if not (refused := rejected.get(ranking.event)):
        return best
    rows = pool.table(ranking.rows[best], ("asset", "recording", "event")).to_pylist()
    kept = [
        r["event"] == ranking.event or (r["recording"] or r["asset"]) not in refused for r in rows
    ]
    return best[np.array(kept, bool)]


def _hits(groups: list[list[int]], facts: Facts, ranking: Ranking, pool: Pool) -> list[Hit]:
    rows = ranking.rows[[group[0] for group in groups]]
    described = pool.table(rows, _COLUMNS).to_pylist()
    places = ([row[name] for row in described] for name in ("lon", "lat"))
    distances = distance_km(facts.lon, facts.lat, *places)
    hits: list[Hit] = []
    for (position, *copies), row, distance in zip(groups, described, distances, strict=True):
        start, end = _number(row["start_s"]), _number(row["end_s"])
        if row["kind"] == "transcript" and not math.isnan(row["duration"]):
            start, end = Interval.from_part(row["part"])
        members = [row[column] for column in ("photo", "segment") if row[column]]
        chances = ranking.probabilities
        hits.append(
            Hit(
                rank=len(hits) + 1,
                id=row["id"],
                asset=row["recording"] or row["asset"],
                kind=row["kind"],
                score=float(ranking.scores[position]),
                basis=ranking.basis(position),
                event=row["event"],
                path=row["path"],
                text=row["text"],
                distance_km=_number(distance),
                start=start,
                end=end,
                members=members if row["kind"] == "bundle" else None,
                probability=None if chances is None else float(chances[position]),
                repeats=pool.table(ranking.rows[copies], ["id"])[0].to_pylist() if copies else [],
            )
        )
    return hits
