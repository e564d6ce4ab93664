"""Scoring damage models on the tiles that they have not learnt from."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from groundlink.core.errors import UsageError
from groundlink.core.progress import progress
from groundlink.imagery.datasets import Tiles
from groundlink.imagery.examples import Example, Examples, list_examples
from groundlink.imagery.model import DamageModel
from groundlink.imagery.protocols import BY_EVENT, Protocol, held_out, partition
from groundlink.imagery.scores import Confusion, Scores, confusion_of, mean_of_defined, scores_of
from groundlink.store.runs import Run
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

HEADLINES = ("f1_loc", "f1_clf", "f1_overall", "f1_macro", "miou", "oa")
CONVENTIONS = {"undefined": None, "bright": 0.0}  # What a class with no true pixel scores.


@dataclass(frozen=True)
class SetScores(Scores):
    tiles: int
    miou_over_events: float | None
    events: dict[str, Scores]
    sources: dict[str, Scores]
    confusion: list[list[int]]  # Pixels, with a row for each true class.


@dataclass(frozen=True)
class Trial:
    """Tiles on which some runs can be scored fairly."""

    tiles: Tiles
    split: str
    protocol: Protocol
    notes: list[str]


def score_tiles(
    models: Sequence[DamageModel],
    tiles: Tiles,
    absent: float | None = None,
    tta: bool = False,
    vote: bool = False,
    each: Callable[[int, Confusion], None] = lambda index, confusion: None,
) -> SetScores:
    """Scores the map that `predict_tile` draws. `each` is told of every tile's own result."""
    from groundlink.imagery.inference import predict_tile

    classes = models[0].card.classes
    whole = np.zeros((len(classes), len(classes)), np.int64)
    by_event: defaultdict[str | None, Confusion] = defaultdict(lambda: np.zeros_like(whole))
    by_source = by_event.copy()
    with progress("Scoring", len(tiles)) as advance:
        for index, (example, tile) in enumerate(zip(tiles.examples, tiles, strict=True)):
            if tile.mask is not None:
                valid = tiles.mapped(index)
                predicted = predict_tile(models, tile.before, tile.after, tta, vote, valid)
                confusion = confusion_of(tile.mask, predicted, len(classes))
                each(index, confusion)
                whole += confusion
                by_event[example.event] += confusion
                by_source[example.source] += confusion
            advance(1)
    events, sources = (
        {name: scores_of(parts[name], classes, absent) for name in sorted(filter(None, parts))}
        for parts in (by_event, by_source)
    )
    return SetScores(
        **vars(scores_of(whole, classes, absent)),
        tiles=len(tiles),
        miou_over_events=mean_of_defined(scores.miou for scores in events.values()),
        events=events,
        sources=sources,
        confusion=whole.tolist(),
    )


def headlines(scores: Scores) -> dict[str, float | None]:
    return {name: getattr(scores, name) for name in HEADLINES}


def summary(scores: SetScores) -> dict[str, Any]:
    """What a run, and each map that it draws, records of its scores."""
    return {**headlines(scores), "tiles": scores.tiles, "classes": asdict(scores)["classes"]}


def protocol_of(run: Run) -> Protocol:
    return Protocol(**run.settings.get("protocol", {}))


def trial_of(store: Store, runs: Sequence[Run], split: str, where: str | None = None) -> Trial:
    """The runs' test or val tiles. By default, among the scenes that they were trained among."""
    first, snapshot = runs[0], store.snapshot()
    for name in ("taxonomy", "inputs", "protocol"):
        if any(run.settings.get(name) != first.settings.get(name) for run in runs):
            raise UsageError(f"These runs differ in their {name}. Score them one at a time.")
    protocol = protocol_of(first)
    taxonomy, inputs = first.settings["taxonomy"], first.settings["inputs"]
    own = first.settings.get("where")
    examples = list_examples(snapshot, taxonomy, inputs, where or own)
    if split == "val":
        then = store.snapshot(first.snapshot)
        known = list_examples(then, taxonomy, inputs, own)
        val = {e.id for e in partition(then, known.all, protocol, Tiles(then, known).areas).val}
        chosen = [example for example in examples.labelled if example.id in val]
    else:
        chosen = _test(store, runs, examples, protocol)
    if not chosen:
        raise UsageError(
            " ".join(
                [
                    f"There are no labelled {split} tiles for {first.id} under the "
                    f"{protocol.name} protocol.",
                    *examples.notes,
                    "Ingest some, or train with --protocol geographic to hold places out.",
                ]
            )
        )
    notes = [*examples.notes, *(note for run in runs for note in _caveats(run, chosen))]
    return Trial(Tiles(snapshot, replace(examples, all=chosen)), split, protocol, notes)


def _test(
    store: Store, runs: Sequence[Run], examples: Examples, protocol: Protocol
) -> list[Example]:
    snapshot = store.snapshot()
    learnt = {run.id: _labels_read(store.snapshot(run.snapshot), snapshot, run) for run in runs}
    ids = {id_ for read in learnt.values() for id_ in read}
    everything = list_examples(snapshot, examples.taxonomy.name, examples.inputs).labelled
    wanted = {example.id for example in examples.labelled}
    test = [e for e in held_out(snapshot, everything, protocol, ids) if e.id in wanted]
    for run, read in learnt.items():
        contents = set(read.values())
        if leaked := [e.id for e in test if e.id in read or _content(e) in contents]:
            raise UsageError(
                f"Run {run} learnt from {len(leaked):,} tiles that are now in the test, such as "
                f"{leaked[0]}, so its score would mislead. Train again."
            )
    return test


def _content(example: Example) -> tuple[str, str]:
    is_whole = example.crop.box.size == example.crop.extent
    return example.post.sha256, "" if is_whole else example.crop.part


def _labels_read(then: Snapshot, now: Snapshot, run: Run) -> dict[str, tuple[str, str]]:
    """The content of each asset whose labels the run read, as it was then."""
    ids = now.query("select asset from run_assets where run = ?", [run.id])["asset"].to_pylist()
    labelled = set(ids).difference(run.settings.get("unlabelled", ()))
    rows = then.read("assets", ["id", "sha256", "part"], matching=("id", labelled)).to_pylist()
    return {row["id"]: (row["sha256"], row["part"]) for row in rows}


def _caveats(run: Run, scored: Sequence[Example]) -> list[str]:
    seen = sorted({e.event for e in scored if e.event} & set(run.settings["events"]))
    if "imported" in run.settings:
        shared = f" It was trained on {', '.join(seen)}." if seen else ""
        return [f"{run.id} was trained elsewhere, perhaps on these very tiles.{shared}"]
    if seen and protocol_of(run).name not in BY_EVENT:
        return [
            f"{run.id} was trained on other tiles of the same events. For its score on a new "
            "disaster, train with --hold-out EVENT."
        ]
    return []
