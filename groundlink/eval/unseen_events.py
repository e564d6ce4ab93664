"""Retrieval for an event that training never saw, and telling that a scene's event is new.

Each event in turn is left out of the link head, the examples and the registry.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import UsageError
from groundlink.core.features import Spaces
from groundlink.core.metrics import RETRIEVAL_METRICS
from groundlink.core.progress import progress
from groundlink.core.records import SETTINGS, Split
from groundlink.eval.retrieval import (
    BENCHMARK_ROUTES,
    Benchmark,
    Row,
    facts_of,
    hazards_by_event,
    mean_of,
    method_rows,
)
from groundlink.fusion.link_head import Examples, LinkHead
from groundlink.fusion.link_training import fit_link
from groundlink.retrieval.engine import Engine
from groundlink.retrieval.examples import choose_examples, read_examples
from groundlink.retrieval.link import LinkRanker
from groundlink.retrieval.ranking import Ranker, RawRanker

SHOTS = 5  # Assets of each kind that are then assigned to the event, with no retraining.

_DRAWS = 3
_MOST_EVENTS = 20  # Each costs a training, so of more a seeded sample is left out.
_NOVELTY = ("auroc", "auroc_same_hazard", "abstained_new", "abstained_known")


def unseen_rows(
    engine: Engine, spaces: Spaces, learnt_from: list[Split], split: Split
) -> list[Row]:
    """Means over the events. The rows of the route "novelty" hold the figures of `_NOVELTY`."""
    chosen = choose_examples(engine.snapshot, learnt_from)
    examples, events = (
        read_examples(engine.snapshot, chosen, spaces),
        engine.snapshot.read("events"),
    )
    whole = Benchmark(engine, "a1", "siav", split)
    asked = np.unique(facts_of(whole.scenes(spaces)).event)
    if len(set(examples.events)) < 2:
        raise UsageError("Leaving an event out needs encoded evidence of at least two events.")
    asked = np.random.default_rng(0).permutation(asked)[:_MOST_EVENTS]
    rows: list[Row] = []
    with progress("Leaving out events", len(asked)) as advance:
        for event in asked:
            others = np.flatnonzero(examples.events != event)
            head, _ = fit_link(examples.take(others))
            registry = events.filter(pc.field("event") != event)
            link = _ranker(spaces, head, examples.take(others), registry)
            few_shot = [
                _ranker(spaces, head, examples.take(np.append(others, drawn)), events)
                for drawn in _draws(chosen, event)
            ]
            rows += _retrieval(replace(whole, asked=event, unassigned=event), link, few_shot)
            rows += _novelty(replace(whole, absent=event), link)
            advance(1)
    return _means(rows)


def _ranker(spaces: Spaces, head: LinkHead, examples: Examples, events: pa.Table) -> LinkRanker:
    return LinkRanker(spaces, head, lambda _: examples, events)


def _draws(chosen: pa.Table, event: str) -> Iterator[np.ndarray]:
    kinds, assets = chosen["kind"].to_numpy(), chosen["asset"].to_numpy()
    own = chosen["event"].to_numpy() == event
    for seed in range(_DRAWS):
        random, drawn = np.random.default_rng(seed), []
        for kind in np.unique(kinds[own]):
            drawn += list(random.permutation(np.unique(assets[own & (kinds == kind)]))[:SHOTS])
        yield np.flatnonzero(np.isin(assets, drawn))


def _retrieval(benchmark: Benchmark, link: LinkRanker, few_shot: list[LinkRanker]) -> Iterator[Row]:
    spaces = link.embedding.spaces
    rankers: dict[str, Ranker] = {"raw": RawRanker(spaces), "link": link}
    for setting, route in product(SETTINGS, BENCHMARK_ROUTES):
        own = replace(benchmark, route=route, setting=setting)
        yield from method_rows(own, spaces, rankers)
        draws = [own.score(ranker) for ranker in few_shot]
        named = {"method": f"link/{SHOTS}-shot", "setting": setting, "route": route}
        yield named | draws[0] | mean_of(draws)


def _novelty(benchmark: Benchmark, link: LinkRanker) -> Iterator[Row]:
    """The store holds nothing of one event. Known scenes count if they have evidence to find."""
    asking, candidates = benchmark.sides(link.embedding)
    is_new, answerable = asking.event == benchmark.absent, np.isin(asking.event, candidates.event)
    hazards = hazards_by_event(benchmark.engine)
    has_twin = [hazards[e] for e in link.judge.events].count(hazards[str(benchmark.absent)]) > 0
    for method, assisted in (("link", False), ("link+metadata", True)):
        answers = [(r.novelty, r.abstained) for r in benchmark.rankings(link, assisted)]
        novelty, abstained = np.array(answers, float).T
        area = auroc(novelty[is_new], novelty[~is_new])
        yield {
            "method": method,
            "setting": benchmark.setting,
            "route": "novelty",
            "queries": int(is_new.sum()),
            "auroc": area,
            "auroc_same_hazard": area if has_twin else None,
            "abstained_new": abstained[is_new].mean(),
            "abstained_known": abstained[answerable].mean() if answerable.any() else None,
        }


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative; a tie counts half."""
    if not (len(positives) and len(negatives)):
        return None
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(ordered)))


def _means(rows: list[Row]) -> list[Row]:
    figures = (*RETRIEVAL_METRICS, *_NOVELTY)
    groups: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["route"] == "novelty"):
        groups[row["method"], row["setting"], row["route"]].append(dict.fromkeys(figures) | row)
    return [
        {"method": method, "setting": setting, "route": route}
        | mean_of(group, figures)
        | {"queries": sum(row["queries"] for row in group)}
        | {"events": sum(row["queries"] > 0 for row in group)}
        for (method, setting, route), group in groups.items()
    ]
