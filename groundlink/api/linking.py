"""Training the link head on a snapshot, and scoring retrieval."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING, Any

from groundlink.core.errors import NothingToTrainError
from groundlink.core.features import Spaces
from groundlink.core.records import SETTINGS, Split
from groundlink.store.runs import Run, fitted_to_split
from groundlink.store.snapshot import Snapshot

if TYPE_CHECKING:
    from groundlink.retrieval.link import LinkRanker

# What the link ranker may know when a split is scored.
_LEARNT_FROM: dict[Split, list[Split]] = {"val": ["train"], "test": ["train", "val"]}


def labelled_count(snapshot: Snapshot) -> int:
    return snapshot.query("select count(*) from assets where split = 'train'")[0][0].as_py()


def fit_link_run(snapshot: Snapshot, spaces: Spaces) -> dict[str, Any]:
    """The fields of a link run that training decides.

    The head is fitted to train and val. The validation figures are of one fitted to train alone.
    """
    from groundlink.eval.retrieval import BENCHMARK_ROUTES, MOST_SCORED_IN_TRAINING, Benchmark
    from groundlink.fusion.link_head import head_weights
    from groundlink.fusion.link_training import fit_link
    from groundlink.retrieval.engine import Engine
    from groundlink.retrieval.examples import choose_examples, read_examples

    chosen = choose_examples(snapshot, _LEARNT_FROM["test"])
    examples = read_examples(snapshot, chosen, spaces)
    head, settings = fit_link(examples)
    if not head:
        raise NothingToTrainError(
            "There is nothing to train on: the link head needs encoded evidence of one kind "
            "from at least two events."
        )
    ranker, engine = _fitted_without(snapshot, spaces, "val"), Engine(snapshot)
    return {
        "weights": head_weights(head),
        "assets": set(chosen["asset"].to_pylist()),
        "method": "link",
        "setting": "siavt",
        "examples": labelled_count(snapshot),
        "settings": {"fitted_to": _LEARNT_FROM["test"], "views": settings},
        "classes": sorted(set(examples.events.tolist())),
        "validation": {
            route: Benchmark(engine, route, "siav", "val", most=MOST_SCORED_IN_TRAINING).score(
                ranker
            )
            for route in BENCHMARK_ROUTES
        },
    }


def _fitted_without(snapshot: Snapshot, spaces: Spaces, split: Split) -> LinkRanker:
    from groundlink.fusion.link_training import fit_link
    from groundlink.retrieval.examples import choose_examples, read_examples
    from groundlink.retrieval.link import LinkRanker

    examples = read_examples(snapshot, choose_examples(snapshot, _LEARNT_FROM[split]), spaces)
    return LinkRanker(spaces, fit_link(examples)[0], lambda _: examples, snapshot.read("events"))


def score_retrieval(
    snapshot: Snapshot, runs: list[Run], split: Split, with_link: bool, unseen_events: bool = False
) -> list[dict[str, Any]]:
    """Rows for the baselines and for `runs`. `with_link` scores the link ranker even untrained.

    With `unseen_events` the rows are of that protocol instead, which trains its own link heads.
    """
    from groundlink.eval.retrieval import BENCHMARK_ROUTES, Benchmark, method_rows
    from groundlink.eval.unseen_events import unseen_rows
    from groundlink.retrieval.engine import Engine
    from groundlink.retrieval.ranking import Ranker, RawRanker

    engine = Engine(snapshot)
    link = next((run for run in runs if run.task == "link"), None)
    spaces = engine.spaces(link)
    if unseen_events:
        return unseen_rows(engine, spaces, _LEARNT_FROM[split], split)
    rankers: dict[str, Ranker] = {"raw": RawRanker(spaces)}
    # The run's own head has seen val, and may have seen what has since been moved to test.
    if link and fitted_to_split(snapshot, link, split):
        rankers["link"] = _fitted_without(snapshot, spaces, split)
    elif link or with_link:
        rankers["link"] = engine.ranker(link, _LEARNT_FROM[split])
    rows: list[dict[str, Any]] = []
    for setting, route in product(SETTINGS, BENCHMARK_ROUTES):
        papers = {
            f"paper/{run.method}": engine.ranker(run)
            for run in runs
            if run.task == "type" and run.setting == setting
        }
        rows += method_rows(Benchmark(engine, route, setting, split), spaces, rankers | papers)
    return rows
