"""A snapshot's labelled bundles, and fitting a head to them."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import NothingToTrainError
from groundlink.core.feature_rows import FeatureRows
from groundlink.core.features import Spaces
from groundlink.core.metrics import classification_scores
from groundlink.core.progress import log
from groundlink.core.records import Modality, Split
from groundlink.core.taxonomy import SEVERITY_LEVELS
from groundlink.fusion.classifier import Classifier, Labelled
from groundlink.fusion.heads import FusionHead
from groundlink.fusion.inputs import availability
from groundlink.fusion.registry import revision
from groundlink.fusion.settings import settings_for
from groundlink.fusion.training import History
from groundlink.store.feature_rows import read_feature_rows
from groundlink.store.snapshot import Snapshot

_DIGESTED_AT_ONCE = 2048


@dataclass(frozen=True)
class Bundles:
    """A split's bundles that are eligible for a task: their rows, beside features and labels."""

    rows: pa.Table
    labelled: Labelled[FeatureRows]

    def take(self, rows: np.ndarray) -> "Bundles":
        return Bundles(self.rows.take(rows), self.labelled.take(rows))

    def usable_without(self, events: Collection[str]) -> "Bundles":
        kept = self.labelled.features.any_present() & ~self.within(events)
        return self if kept.all() else self.take(np.flatnonzero(kept))

    def within(self, events: Collection[str]) -> np.ndarray:
        return pc.is_in(self.rows["event"], pa.array(list(events), pa.string())).to_numpy()

    def assets(self) -> set[str]:
        columns = ("scene", "photo", "recording", "post", "asset")
        chunks = [chunk for column in columns for chunk in self.rows[column].chunks]
        return set(pa.chunked_array(chunks, pa.string()).unique().drop_null().to_pylist())


class Corpus:
    """One task's bundles in some modalities. Each split is read once."""

    def __init__(
        self, snapshot: Snapshot, spaces: Spaces, task: str, modalities: Sequence[Modality]
    ) -> None:
        self.snapshot, self.spaces, self.task, self.modalities = snapshot, spaces, task, modalities
        self.levels = SEVERITY_LEVELS if task == "severity" else None
        self._splits: dict[Split, Bundles] = {}

    def __getitem__(self, split: Split) -> Bundles:
        if split not in self._splits:
            self._splits[split] = self._read(split)
        return self._splits[split]

    def _read(self, split: Split) -> Bundles:
        rows = self.snapshot.query(
            f"""
            select b.event, b.asset, scene, photo, segment, post, s.asset as recording, type,
                   severity, has_satellite, has_photo, b.has_audio, b.has_video, has_text
            from bundles b left join _segments s on s.id = b.segment
            where b.split = ? and {self.task}_eligible order by b.id
            """,
            [split],
        )
        features = read_feature_rows(self.snapshot, rows, self.spaces, self.modalities)
        for m, encoded in zip(
            self.modalities, availability(features, self.modalities).T, strict=True
        ):
            if missing := int((rows[f"has_{m}"].to_numpy() & ~encoded).sum()):
                log.warning(
                    f"{missing} {split} bundles have {m} input that {self.spaces[m].encoder} "
                    "has not encoded, so it is masked. `groundlink encode` fills it in."
                )
        return Bundles(rows, Labelled(features, rows[self.task].to_pylist()))


class Trial:
    """One head, seed and set of settings, to be fitted to a corpus without some of its events."""

    def __init__(
        self,
        corpus: Corpus,
        head: type[FusionHead],
        overrides: Mapping[str, Any],
        seed: int,
        without: Collection[str] = (),
    ) -> None:
        self.corpus, self.head, self.seed = corpus, head, seed
        self.training = corpus["train"].usable_without(without)
        self.validation = corpus["val"].usable_without(without)
        labels = self.training.labelled.labels
        if len(set(labels)) < 2:
            remedy = "a severity column" if corpus.levels else "events with their hazards"
            raise NothingToTrainError(
                f"There is nothing to train on: the train split has {len(set(labels))} "
                f"{corpus.task} classes among its encoded bundles, and needs two. "
                f"Ingest {remedy}, and encode. Model-labelled items count only once they pass "
                "`groundlink label audit`."
            )
        self.classes = list(corpus.levels or sorted(set(labels)))
        self.settings = settings_for(corpus.task, len(labels), overrides)

    def recipe(self) -> str:
        """A digest of all that decides the result: a run with the same one need not be redone."""
        described = [revision(self.head), asdict(self.settings), self.seed, self.classes]
        digest = hashlib.sha256(json.dumps(described).encode())
        for bundles in (self.training, self.validation):
            digest.update(json.dumps([bundles.labelled.labels, sorted(bundles.assets())]).encode())
            features = bundles.labelled.features
            for start in range(0, len(features), _DIGESTED_AT_ONCE):
                digest.update(
                    features.take(slice(start, start + _DIGESTED_AT_ONCE)).read().joined().data
                )
        return digest.hexdigest()[:32]

    def fit(self) -> tuple[Classifier, History]:
        corpus = self.corpus
        classifier = Classifier(
            self.head, corpus.modalities, corpus.spaces, self.classes, self.settings, self.seed
        )
        return classifier, classifier.fit(self.training.labelled, self.validation.labelled)

    def fit_run(self) -> dict[str, Any]:
        """Fit, and give the fields of a run that training decides."""
        classifier, history = self.fit()
        checked = self.validation.labelled
        checked = checked.take(classifier.readable(checked.features))
        predicted = [label for label in classifier.predict(checked.features) if label]
        scores = classification_scores(checked.labels, predicted, self.corpus.levels)
        return {
            "weights": classifier.weights(),
            "assets": self.training.assets() | self.validation.assets(),
            "snapshot": self.corpus.snapshot.number,
            "spaces": self.corpus.spaces,
            "seed": self.seed,
            "examples": len(self.training.rows),
            "settings": asdict(self.settings) | {"recipe": self.recipe()},
            "classes": self.classes,
            "validation": scores | {"epoch": history.epoch, "history": history.curves()},
        }
