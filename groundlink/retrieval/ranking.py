"""What a ranker is given and gives, and the rankers that score by cosine alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from groundlink.core.features import Features, Spaces
from groundlink.core.records import MODALITY_OF, Role
from groundlink.retrieval.facts import Facts
from groundlink.retrieval.pool import Embedding, Pool, Selection


@dataclass(frozen=True)
class Query:
    """One observation: `features` and `facts` each have one row."""

    name: str
    features: Features
    facts: Facts
    textures: Features | None = None  # Of a scene.


@dataclass(frozen=True)
class Ranking:
    """Scores for some rows of a pool, among them the best `count` that were asked for."""

    rows: np.ndarray
    scores: np.ndarray
    basis: Callable[[int], str]  # Of the candidate at this position in `rows`.
    event: str | None = None
    abstained: bool = False
    probabilities: np.ndarray | None = None  # That each is of the query's event.
    novelty: float | None = None  # The probability that the query's event is not registered.


class Ranker(Protocol):
    embedding: Embedding

    def rank(self, query: Query, pool: Pool, among: Selection, count: int) -> Ranking: ...


_PICTURES: tuple[Role, ...] = ("post", "photo", "video")


def likeness_probes(query: Query, pool: Pool) -> dict[Role, np.ndarray]:
    """The query's picture, for each of the pool's pictures that is in the same space."""
    spaces = pool.embedding.spaces
    return {
        role: query.features.vectors[own][0]
        for own in reversed(_PICTURES)
        if query.features.present[own][0]
        for role in pool.roles
        if role in _PICTURES and spaces[MODALITY_OF[role]] == spaces[MODALITY_OF[own]]
    }


def mean_cosine(features: Features, probes: dict[Role, np.ndarray]) -> np.ndarray:
    """Over the roles that each observation has; 0 where it has none of them."""
    total, counted = np.zeros(len(features)), np.zeros(len(features))
    for role, probe in probes.items():
        total += features.vectors[role] @ probe
        counted += features.present[role]
    return total / np.maximum(counted, 1)


class RawRanker:
    """The encoder's own cosine between the query's picture and the candidate's: a baseline."""

    def __init__(self, spaces: Spaces) -> None:
        self.embedding = Embedding(spaces)

    def rank(self, query: Query, pool: Pool, among: Selection, count: int) -> Ranking:
        rows = among.kept(among.rows)
        scores = mean_cosine(pool.features(rows), likeness_probes(query, pool))
        return Ranking(rows, scores, lambda _: "looks alike")
