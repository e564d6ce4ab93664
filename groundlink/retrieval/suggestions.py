"""The likeliest event of each unassigned asset. Nothing here is stored."""

from dataclasses import dataclass

import numpy as np

from groundlink.retrieval.link import LinkRanker
from groundlink.retrieval.pool import Pool


@dataclass(frozen=True)
class Suggestion:
    id: str
    event: str | None  # None where it is likelier to be of an event that is not registered.
    probability: float
    basis: str


@dataclass(frozen=True)
class Suggestions:
    suggestions: list[Suggestion]  # Those with an event first, and the surest of them first.
    unencoded: int  # Unassigned candidates that have no features yet.
    run: str | None
    snapshot: int


def suggest_events(ranker: LinkRanker, pool: Pool, rows: np.ndarray) -> list[Suggestion]:
    """One for each asset among `rows`. A recording gets the mean over its segments."""
    if len(rows) == 0:
        return []
    judge, beliefs = ranker.judge, ranker.survey(pool).of(pool, rows).beliefs
    parts: dict[str, list[int]] = {}
    for row, asset in enumerate(pool.table(rows, ["asset"])[0].to_pylist()):
        parts.setdefault(asset, []).append(row)
    suggestions = []
    for asset, own in parts.items():
        events, chances = beliefs.events[own], beliefs.chances[own]
        totals = np.bincount(events.ravel(), chances.ravel(), minlength=1) / len(own)
        event, new = int(totals.argmax()), beliefs.new[own].sum() / len(own)
        whole = max(1, totals.sum() + new)
        if totals[event] > new:
            clearest = own[(chances * (events == event)).sum(axis=1).argmax() if own[1:] else 0]
            basis = judge.reason(beliefs, clearest, event)
            suggestion = Suggestion(
                asset, str(judge.events[event]), float(totals[event] / whole), basis
            )
        else:
            basis = judge.reason(beliefs, own[0], None)
            suggestion = Suggestion(asset, None, float(new / whole), basis)
        suggestions.append(suggestion)
    return suggestions
