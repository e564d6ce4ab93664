"""The likeliest event of each unassigned asset. Nothing here is stored."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.retrieval.beliefs import Beliefs
from groundlink.retrieval.engine import Engine
from groundlink.store.runs import Run

_FOUND = pa.schema(
    {"id": pa.string(), "event": pa.string(), "probability": pa.float64(), "route": pa.string()}
    | {"row": pa.int64(), "position": pa.int64()}  # In the route's beliefs; in the judge's events.
)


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


class Suggester:
    """`table` has the `id`, `event` and `probability` of each asset, in the order of `Suggestions`.

    Wording a basis takes longer than finding the event, so it is left to `explained`.
    """

    def __init__(self, engine: Engine, run: Run | None, where: str | pa.Array | None) -> None:
        ranker = engine.link_ranker(run)
        self._judge, self._beliefs = ranker.judge, dict[str, Beliefs]()
        self.unencoded, found = 0, _FOUND.empty_table()
        # The route "text" also holds captioned pictures, which their own routes judge better.
        for route in ("scenes", "a2", "a1", "text"):
            pool = engine.pool(route, "siavt", ranker.embedding)
            among, missing = engine.filters(pool).qualifying(where)
            self.unencoded += int((~pool.is_filed(missing)).sum())
            if not len(rows := among.rows[~pool.is_filed(among.rows)]):
                continue
            assets = pool.table(rows, ["asset"])[0].combine_chunks().cast(pa.string())
            due = pc.invert(pc.is_in(assets, found["id"].combine_chunks()))
            if len(rows := rows[due.to_numpy(zero_copy_only=False)]):
                self._beliefs[route] = ranker.survey(pool).of(pool, rows).beliefs
                found = pa.concat_tables([found, self._found(route, assets.filter(due))])
        rejected = engine.snapshot.read("rejections", ["asset", "event"])
        found = found.join(rejected, ["id", "event"], ["asset", "event"], "left anti")
        found = found.append_column("is_new", found["event"].is_null())
        order = [("is_new", "ascending"), ("probability", "descending"), ("id", "ascending")]
        self.table = found.sort_by(order)

    def explained(self, rows: pa.Table) -> list[Suggestion]:
        """Some rows of `table`, each with its basis."""
        reason, columns = self._judge.reason, (rows[name].to_pylist() for name in _FOUND.names)
        return [
            Suggestion(id, event, probability, reason(self._beliefs[route], row, position))
            for id, event, probability, route, row, position in zip(*columns, strict=True)
        ]

    def _found(self, route: str, assets: pa.Array) -> pa.Table:
        owners = assets.dictionary_encode()
        events, probabilities, rows = likeliest(self._beliefs[route], owners.indices.to_numpy())
        positions = pa.array(events, mask=events < 0)
        names = pa.array(self._judge.events.tolist(), pa.string()).take(positions)
        routes = pa.repeat(route, len(rows))
        return pa.table(
            [owners.dictionary, names, probabilities, routes, rows, positions], schema=_FOUND
        )


def likeliest(beliefs: Beliefs, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each owner's event (-1 for a new one), its probability, and the row that shows it best.

    `owners` numbers each row's asset from 0. A recording gets the mean over its segments.
    """
    events = np.column_stack([np.full(len(owners), -1), beliefs.events])
    chances = np.column_stack([beliefs.new, beliefs.chances])
    width = events.max() + 2
    pairs, pair = np.unique(owners[:, None] * width + events + 1, return_inverse=True)
    holders = pairs // width
    means = np.bincount(pair.ravel(), chances.ravel()) / np.bincount(owners)[holders]
    best = _first_highest(holders, means)
    event = pairs[best] % width - 1
    support = (chances * (events == event[owners, None])).sum(axis=1)
    whole = np.maximum(1, np.bincount(holders, means))
    return event, means[best] / whole, _first_highest(owners, support)


def _first_highest(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    highest = np.zeros(groups.max() + 1, values.dtype)
    np.maximum.at(highest, groups, values)
    tied = np.flatnonzero(values == highest[groups])
    return tied[np.unique(groups[tied], return_index=True)[1]]
