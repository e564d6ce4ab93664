"""Training, scoring and moving damage models."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundlink.api.base import Base, StrPath
from groundlink.api.files import format_of, plain, require_outside
from groundlink.core.configs import Config, read_config
from groundlink.core.drafts import replacing
from groundlink.core.errors import StoreError, one_of
from groundlink.imagery.model import DamageModel, ModelCard
from groundlink.imagery.run_graphs import StoredModel
from groundlink.imagery.runs import NO_WEIGHTS, card_of, load_model, require_damage_run, save_model
from groundlink.store.runs import Run, read_weights

if TYPE_CHECKING:
    from groundlink.eval.damage import SetScores, Trial
    from groundlink.eval.damage_training import DataSettings
    from groundlink.imagery.training.settings import TrainingSettings

Row = dict[str, Any]


@dataclass(frozen=True)
class DamageTraining:
    run: str
    model: str
    taxonomy: str
    events: list[str]
    tiles: dict[str, int]
    steps: int
    validation: Row
    seconds: float
    notes: list[str]


@dataclass(frozen=True)
class DamageEvaluation:
    """Scores run from 0 to 1, and None is undefined. `events` and `sources` repeat them by name."""

    f1_loc: float | None
    f1_clf: float | None
    f1_overall: float | None
    f1_macro: float | None
    miou: float | None
    miou_over_events: float | None
    oa: float | None
    classes: dict[str, Row]
    events: dict[str, Row]
    sources: dict[str, Row]
    confusion: list[list[int]]
    tiles: int
    runs: list[str]
    split: str
    protocol: str
    notes: list[str]


@dataclass(frozen=True)
class DamageReport:
    html: str
    json: str
    scores: DamageEvaluation


@dataclass(frozen=True)
class DamageStudy:
    rows: list[Row]


@dataclass(frozen=True)
class DamageWeights:
    run: str
    file: str
    card: ModelCard


class Damage(Base):
    def damage_train(
        self, *, model: str | None = None, config: Config = None, **settings: Any
    ) -> DamageTraining:
        """Train a damage network, by default for 20 minutes. The same call resumes a broken run.

        `settings` are size, minutes, steps, recipe, inputs, taxonomy, protocol, hold_out,
        strategy, where, seed, device and the others of docs/damage.md. They override `config`,
        which is a mapping, or a TOML or JSON file.
        """
        from groundlink.eval.damage_training import plan_run, train_run

        started = time.perf_counter()
        plan = plan_run(self._store(), *_settings(config, model, settings))
        run = train_run(self._store(), plan)
        self._ready_to_map(run)
        sides = {name: len(getattr(plan.parts, name)) for name in ("train", "val", "unlabelled")}
        return DamageTraining(
            run.id,
            run.method,
            run.settings["taxonomy"],
            run.settings["events"],
            sides,
            run.settings["steps_taken"],
            run.validation,
            time.perf_counter() - started,
            plan.examples.notes,
        )

    def damage_evaluate(
        self,
        *,
        runs: str | Sequence[str] = (),
        split: str = "test",
        where: str | None = None,
        tta: bool = False,
        vote: bool = False,
        absent: str = "undefined",
        device: str = "auto",
    ) -> DamageEvaluation:
        """Score the latest run, or the mean of several, on what its protocol holds out.

        `absent` says what a class with no true pixel scores: undefined, or bright for 0.
        """
        from groundlink.eval.damage import CONVENTIONS, score_tiles

        convention = CONVENTIONS[one_of(absent, CONVENTIONS, "convention for absent classes")]
        models, trial = self._damage_trial(runs, split, where, device)
        return _evaluation(score_tiles(models, trial.tiles, convention, tta, vote), models, trial)

    def damage_report(
        self,
        out: StrPath,
        *,
        runs: str | Sequence[str] = (),
        split: str = "test",
        where: str | None = None,
        tta: bool = False,
        vote: bool = False,
        device: str = "auto",
    ) -> DamageReport:
        """Score as `damage_evaluate` does, and write report.html and report.json in `out`.

        The page also shows predictions beside the truth, Grad-CAM and a feature map by event.
        """
        from groundlink.eval.damage_report import illustrate
        from groundlink.eval.page import render_damage_report
        from groundlink.imagery.examples import STREAMS

        page, data = Path(out, "report.html"), Path(out, "report.json")
        require_outside(self._location, out)
        models, trial = self._damage_trial(runs, split, where, device)
        # Both are opened first, so that a folder which cannot be written costs no scoring.
        with replacing(page) as page_draft, replacing(data) as data_draft:
            scores, figures = illustrate(models, trial.tiles, tta, vote)
            evaluation = _evaluation(scores, models, trial)
            asked = {"where": where, "tta": tta, "vote": vote}
            results = plain(evaluation) | asked | {"cards": plain([m.card for m in models])}
            shown = figures | {"overall": results, "streams": STREAMS[models[0].card.inputs]}
            page_draft.write_text(render_damage_report(results | shown), "utf-8")
            data_draft.write_text(json.dumps(results, indent=1), "utf-8")
        return DamageReport(str(page), str(data), evaluation)

    def damage_transfer(
        self,
        domains: Mapping[str, str] | None = None,
        *,
        model: str | None = None,
        config: Config = None,
        **settings: Any,
    ) -> DamageStudy:
        """WD-CD's transfer matrix: a run for each domain, scored on the test tiles of all.

        `domains` maps names to SQL conditions on `assets`. By default, each event is one.
        """
        from groundlink.eval.damage_studies import transfer_matrix

        chosen = _settings(config, model, settings)
        return DamageStudy(transfer_matrix(self._store(), *chosen, domains or {}))

    def damage_compare(self, *, runs: str | Sequence[str] = ()) -> DamageStudy:
        """Test scores by data set and network. By default, of the latest run of each kind."""
        from groundlink.eval.damage_studies import compare_data_sets, latest_of_each_kind

        latest = [] if runs else latest_of_each_kind(self._snapshot())
        return DamageStudy(compare_data_sets(self._store(), latest or self._damage_runs(runs)))

    def damage_export(self, out: StrPath, *, run: str | None = None) -> DamageWeights:
        """Write a run's weights and its card as one safetensors file."""
        from groundlink.imagery.weights_files import write_weights_file

        format_of(out, ["safetensors"])
        require_outside(self._location, out)
        snapshot = self._snapshot()
        exported = require_damage_run(snapshot, run)
        with replacing(out) as draft:
            write_weights_file(draft, card_of(exported), read_weights(snapshot, exported))
        return DamageWeights(exported.id, str(out), card_of(exported))

    def damage_import(self, file: StrPath) -> DamageWeights:
        """Add a run from `damage_export`'s file, or from one of BRIGHT's checkpoints.

        It makes the store if there is none.
        """
        from groundlink.imagery.weights_files import read_weights_file

        path = Path(file).expanduser()
        model = read_weights_file(path)
        store = self._store(create=True)
        run = save_model(store, model, store.snapshot().number, {"imported": path.name})
        self._ready_to_map(run)
        return DamageWeights(run.id, str(file), card_of(run))

    def _ready_to_map(self, run: Run) -> None:
        """Exporting is quick while PyTorch is loaded, and spares the first map its start."""
        StoredModel(self._snapshot(), run).graph()

    def _damage_trial(
        self, runs: str | Sequence[str], split: str, where: str | None, device: str
    ) -> tuple[list[DamageModel], "Trial"]:
        from groundlink.encoders.devices import choose_device
        from groundlink.eval.damage import trial_of

        split, scored = one_of(split, ("test", "val"), "split to score"), self._damage_runs(runs)
        trial = trial_of(self._store(), scored, split, where)
        models = [load_model(self._snapshot(), run.id) for run in scored]
        for model in models:
            model.network.to(choose_device(device))
        return models, trial

    def _damage_runs(self, ids: str | Sequence[str]) -> list[Run]:
        if isinstance(self._location, Path) and not self._location.exists():
            raise StoreError(f"{self._location}: there is no store here, and {NO_WEIGHTS}")
        snapshot, named = self._snapshot(), dict.fromkeys([ids] if isinstance(ids, str) else ids)
        return [require_damage_run(snapshot, id_) for id_ in named] or [
            require_damage_run(snapshot)
        ]


def _evaluation(
    scores: "SetScores", models: Sequence[DamageModel], trial: "Trial"
) -> DamageEvaluation:
    return DamageEvaluation(
        **plain(scores),
        runs=[str(model.card.run) for model in models],
        split=trial.split,
        protocol=trial.protocol.name,
        notes=trial.notes,
    )


def _settings(
    config: Config, model: str | None, settings: Mapping[str, Any]
) -> tuple["TrainingSettings", "DataSettings"]:
    from groundlink.eval.damage_training import settings_from

    given = {"model": model, **settings}.items()
    return settings_from({**read_config(config), **{n: v for n, v in given if v is not None}})
