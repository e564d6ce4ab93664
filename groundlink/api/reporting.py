"""The whole benchmark as one report, and the report of one stored run."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundlink.api.base import At, StrPath
from groundlink.api.evaluating import nothing_to_score, split_to_score, without_leaks
from groundlink.api.files import plain, require_outside
from groundlink.api.learning import CLASS_TASKS, Learning
from groundlink.api.linking import score_retrieval
from groundlink.core.configs import Config, read_config
from groundlink.core.drafts import replacing
from groundlink.core.errors import Choice, NothingToTrainError, UsageError, one_of
from groundlink.core.features import Space, Spaces
from groundlink.core.progress import log
from groundlink.core.records import SETTINGS, Modality, Setting
from groundlink.store.runs import BY_DEFAULT_METHOD, FOR_REPORT, Run, find_run, list_runs, save_run
from groundlink.store.store import Store

if TYPE_CHECKING:
    from groundlink.eval.corpus import Trial
    from groundlink.eval.results import Scorer

REPORTED_TASKS = (*CLASS_TASKS, "link")  # Of the runs that have a report of their own.

_MOST_SEEDS = 100
_COMPARED_INPUTS: tuple[Modality, ...] = ("satellite", "photo")
_PROBE = "probe"  # The task of the encoder comparison's runs, so that no other command takes them.
_ROUTE = ("setting", "route", "method")


@dataclass(frozen=True)
class Report:
    html: Path
    json: Path
    trained: int
    reused: int
    seconds: float
    results: dict[str, Any] = field(repr=False)  # What the JSON file holds.


class Reporting(Learning):
    def report(
        self,
        out: StrPath,
        *,
        seeds: int = 3,
        tasks: Sequence[str] = (),
        methods: Sequence[str] = (),
        settings: Sequence[str] = (),
        encoders: Mapping[str, str] | None = None,
        config: Config = None,
        split: str = "test",
        unseen_events: bool = False,
    ) -> Report:
        """Run DisasterScope's protocols, and write report.html and report.json in the folder `out`.

        It trains only the runs that the store lacks, and stores each as it goes. With no `tasks`,
        `methods` or `settings`, it takes them all.
        """
        from groundlink.curate.bundles import bundle
        from groundlink.encoders.cache import choose_spaces
        from groundlink.eval.page import render_report
        from groundlink.eval.results import Scorer
        from groundlink.fusion.registry import DEFAULT_METHOD, list_heads

        started, split_, overrides = time.perf_counter(), split_to_score(split), read_config(config)
        if not 1 <= seeds <= _MOST_SEEDS:
            raise UsageError(f"{seeds} seeds is out of range. Give from 1 to {_MOST_SEEDS}.")
        tasks = _chosen(tasks, CLASS_TASKS, "task")
        settings_ = _chosen(settings, SETTINGS, "setting")
        methods = _chosen(methods, list_heads(), "fusion method")
        require_outside(self._location, out)
        store, page, data = self._store(), Path(out, "report.html"), Path(out, "report.json")
        # Both are opened first, so that a folder which cannot be written costs no training.
        with replacing(page) as page_draft, replacing(data) as data_draft:
            bundle(store)
            spaces = choose_spaces(self._snapshot(), encoders)
            link = self._link_run(encoders)
            scorer = Scorer(self._snapshot(), split_)
            bench = _Bench(store, scorer, overrides, seeds)
            # The default goes last, as search's paper ranker takes the latest run.
            order = sorted(methods, key=lambda method: method == DEFAULT_METHOD)
            runs = [r for task in tasks for r in bench.heads(spaces, task, order, settings_)]
            if not runs:
                raise UsageError(" ".join(bench.notes))
            probes = list(bench.probes()) if "type" in tasks else []
            if link and link.spaces != spaces:
                bench.notes.append(f"The link and raw rankers use the encoders of run {link.id}.")
            linked = [link] if link and "type" in tasks else []
            results = _results(scorer, [*runs, *linked], probes, bench.notes, unseen_events)
            data_draft.write_text(json.dumps(results, indent=1), "utf-8")
            page_draft.write_text(render_report(results), "utf-8")
        seconds = time.perf_counter() - started
        return Report(page, data, bench.trained, bench.reused, seconds, results)

    def run_report(self, run: str, *, split: str = "test", snapshot: At = None) -> dict[str, Any]:
        """The results of one type, severity or link run, for `groundlink.render_report`."""
        from groundlink.eval.results import Scorer

        at = self._snapshot(snapshot)
        runs = [r for r in list_runs(at) if r.id == run and r.task in REPORTED_TASKS]
        if not runs:
            raise UsageError(
                f"{run!r} is not a type, severity or link run of this store. "
                "The `runs` view lists them."
            )
        runs = without_leaks(at, runs, split_to_score(split), needed=True)
        return _results(Scorer(at, split_to_score(split)), runs, [], [], unseen_events=False)

    def _link_run(self, encoders: Mapping[str, str] | None) -> Run | None:
        """The run that search uses. One is trained only if there is none to displace."""
        if run := find_run(self._snapshot(), "link"):
            return run
        try:
            self.train("link", encoders=encoders)
        except NothingToTrainError:
            return None
        return find_run(self._snapshot(), "link")


class _Bench:
    """Gets the runs that a report needs: from the store where one fits, else by training."""

    def __init__(
        self, store: Store, scorer: Scorer, overrides: Mapping[str, Any], seeds: int
    ) -> None:
        self._store, self._scorer, self._overrides, self._seeds = store, scorer, overrides, seeds
        self._stored = {
            (run.task, run.method, run.setting, run.settings.get("recipe")): run
            for run in list_runs(scorer.snapshot)
        }
        self.trained, self.reused = 0, 0
        self.notes: list[str] = []

    def heads(
        self, spaces: Spaces, task: str, methods: Sequence[str], settings: Sequence[Setting]
    ) -> Iterator[Run]:
        from groundlink.eval.corpus import Trial
        from groundlink.fusion.registry import get_head

        heads = {method: get_head(method) for method in methods}
        for setting in settings:
            corpus = self._scorer.corpus(spaces, task, SETTINGS[setting])
            try:
                if not corpus[self._scorer.split].labelled.features.any_present().any():
                    raise NothingToTrainError(str(nothing_to_score(self._scorer.split, task)))
                for method, head in heads.items():
                    for seed in range(self._seeds):
                        trial = Trial(corpus, head, self._overrides, seed)
                        yield self._run(trial, task, method, setting)
            except NothingToTrainError as error:
                self.notes.append(f"{task.capitalize()} under {setting} is left out. {error}")

    def probes(self) -> Iterator[tuple[Modality, Run]]:
        from groundlink.eval.corpus import Trial
        from groundlink.fusion.heads import Unimodal

        cached = self._scorer.snapshot.read("spaces").sort_by("encoder").to_pylist()
        for modality in _COMPARED_INPUTS:
            for row in (row for row in cached if row["modality"] == modality):
                space = Space(row["space"], row["encoder"], row["dim"])
                corpus = self._scorer.corpus({modality: space}, "type", [modality])
                try:
                    for seed in range(self._seeds):
                        trial = Trial(corpus, Unimodal, self._overrides, seed)
                        yield (
                            modality,
                            self._run(trial, _PROBE, f"{modality}/{space.encoder}", "siav"),
                        )
                except NothingToTrainError:
                    self.notes.append(
                        f"{space.encoder} has too little {modality} input to compare."
                    )

    def _run(self, trial: Trial, task: str, method: str, setting: Setting) -> Run:
        from groundlink.fusion.registry import DEFAULT_METHOD

        run = self._stored.get((task, method, setting, trial.recipe()))
        if run:
            self.reused += 1
            return run
        log.info(f"Training {task}: {method}, {setting}, seed {trial.seed}")
        fitted = trial.fit_run()
        fitted["settings"] |= {FOR_REPORT: True, BY_DEFAULT_METHOD: method == DEFAULT_METHOD}
        self.trained += 1
        return save_run(self._store, task=task, method=method, setting=setting, **fitted)


def _chosen(names: Sequence[str], choices: Iterable[Choice], what: str) -> list[Choice]:
    names = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(one_of(name, choices, what) for name in names)) or list(choices)


def _results(
    scorer: Scorer,
    runs: Sequence[Run],
    probes: Sequence[tuple[Modality, Run]],
    notes: Sequence[str],
    unseen_events: bool,
) -> dict[str, Any]:
    from groundlink.eval.caveats import caveats

    heads, notes = [run for run in runs if run.task in CLASS_TASKS], list(notes)
    classification, unseen = scorer.classification(heads), []
    for task in dict.fromkeys(run.task for run in heads if unseen_events):
        try:
            unseen += scorer.classification([r for r in heads if r.task == task], True)
        except UsageError as error:
            notes.append(str(error))
    typed = [run for run in heads if run.task == "type"] or heads
    # Of runs that are equal on validation, the later method is mapped.
    mapped = max(reversed(typed), key=lambda run: run.validation["macro_f1"] or 0, default=None)
    results = {
        "snapshot": scorer.snapshot.number,
        "split": scorer.split,
        "notes": [*caveats(scorer.snapshot, scorer.split, classification), *notes],
        "classification": classification,
        "unseen_classification": unseen,
        "encoders": scorer.encoders(probes),
        **_retrieval(scorer, runs),
        "confusions": scorer.confusions(heads),
        "map": mapped and scorer.map(mapped),
        "runs": [*runs, *(run for _, run in probes)],
    }
    return plain(results)


def _retrieval(scorer: Scorer, runs: Sequence[Run]) -> dict[str, Any]:
    """Table 10, with the link ranker and the baselines beside it."""
    from groundlink.eval.summary import over_seeds

    at, split = scorer.snapshot, scorer.split
    link, typed = ([run for run in runs if run.task == task] for task in ("link", "type"))
    rows = score_retrieval(at, link, split, False) if link or typed else []
    for seed in sorted({run.seed for run in typed}):
        scored = score_retrieval(at, [run for run in typed if run.seed == seed], split, False)
        rows += [row for row in scored if row["method"].startswith("paper/")]
    try:
        unseen = score_retrieval(at, link, split, False, unseen_events=True) if link else []
    except UsageError as error:
        log.warning(f"Retrieval is not scored on unseen events. {error}")
        unseen = []
    return {"retrieval": over_seeds(rows, _ROUTE), "unseen_retrieval": unseen}
