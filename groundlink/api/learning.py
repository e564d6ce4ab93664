"""Training heads on the cached features, and applying them."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from groundlink.api.base import At, Base
from groundlink.api.linking import fit_link_run
from groundlink.core.configs import Config, read_config
from groundlink.core.errors import UsageError, one_of
from groundlink.core.records import SETTINGS, Task
from groundlink.store.runs import require_run, save_run
from groundlink.store.vectors import ALONE

CLASS_TASKS = ("type", "severity")


@dataclass(frozen=True)
class TrainReport:
    run: str | None
    validation: dict[str, Any] | None = None
    seconds: float = 0.0
    skipped: str | None = None  # Why `build` trained nothing.


@dataclass(frozen=True)
class Predictions:
    predictions: pa.Table  # id, label, probability.
    left_out: int  # Assets with no encoded input of a kind that the run was trained on.
    run: str
    snapshot: int


class Learning(Base):
    def train(
        self,
        task: str,
        *,
        method: str | None = None,
        setting: str = "siav",
        encoders: Mapping[str, str] | None = None,
        preset: str | None = None,
        config: Config = None,
        seed: int = 0,
        snapshot: At = None,
    ) -> TrainReport:
        """Train a head for type, severity or link on the train split, bundling new evidence first.

        `config` holds training settings: a mapping, or a TOML or JSON file. `snapshot` trains on
        the store as it was then, which with the same settings and seed repeats a run.
        """
        from groundlink.curate.bundles import bundle
        from groundlink.encoders.cache import choose_spaces
        from groundlink.encoders.presets import with_preset

        started = time.perf_counter()
        task, setting_ = one_of(task, get_args(Task), "task"), one_of(setting, SETTINGS, "setting")
        if task == "link" and (method or config):
            raise UsageError("The link head takes no method or config: it tunes itself.")
        if not 0 <= seed < 2**63:
            raise UsageError(f"The seed {seed} is out of range. Give a whole number from 0 up.")
        overrides = read_config(config)
        if snapshot is None:
            bundle(self._store())
        at = self._snapshot(snapshot)
        if at.captured_by:
            raise UsageError("A run must name a whole snapshot. Give a number, a tag or a time.")
        spaces = choose_spaces(at, with_preset(preset, encoders))
        fitted: dict[str, Any]
        if task == "link":
            fitted = {"snapshot": at.number, "seed": seed, "spaces": spaces}
            fitted |= fit_link_run(at, spaces)
        else:
            from groundlink.eval.corpus import Corpus, Trial
            from groundlink.fusion.registry import get_head, method_named

            method = method_named(method)
            corpus = Corpus(at, spaces, task, SETTINGS[setting_])
            fitted = {"method": method, "setting": setting_}
            fitted |= Trial(corpus, get_head(method), overrides, seed).fit_run()
        run = save_run(self._store(), task=task, **fitted)
        return TrainReport(run.id, run.validation, time.perf_counter() - started)

    def predict(
        self,
        task: str,
        *,
        where: str | None = None,
        run: str | None = None,
        snapshot: At = None,
    ) -> Predictions:
        """A label for each asset: from its bundle if it anchors one, else from itself alone.

        A recording gets the mean over its segments.
        """
        from groundlink.retrieval.paper import load_classifier
        from groundlink.store.feature_rows import read_feature_rows

        at = self._snapshot(snapshot)
        used = require_run(at, one_of(task, CLASS_TASKS, "task"), run)
        members = at.query(
            f"""
            with own as (select anchor as id, * exclude (id) from bundles where id = anchor)
            select * from (
                select asset, scene, photo, segment, post from own union all
                select asset, scene, photo, segment, post from ({ALONE}) anti join own using (id)
            ) where asset in (select id from chosen) order by asset
            """,
            chosen=pa.table({"id": at.database.assets_where(where or "true")}),
        )
        classifier = load_classifier(at, used)
        features = read_feature_rows(at, members, used.spaces, classifier.modalities)
        rows = classifier.readable(features)
        owners = members["asset"].take(rows).combine_chunks().dictionary_encode()
        assets, owner = owners.dictionary, owners.indices.to_numpy()
        means = np.zeros((len(assets), len(used.classes)))
        np.add.at(means, owner, classifier.probabilities(features)[rows])
        means /= np.bincount(owner)[:, None]
        table = pa.table(
            {
                "id": assets,
                "label": pa.array(used.classes).take(means.argmax(axis=1)),
                "probability": means.max(axis=1),
            }
        )
        return Predictions(table, len(members["asset"].unique()) - len(assets), used.id, at.number)
