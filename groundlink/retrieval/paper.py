"""DisasterScope's ranker: the cosine between type-trained fusion vectors (Eq. 19)."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from groundlink.core.features import Features
from groundlink.core.records import MODALITY_OF, SETTINGS
from groundlink.retrieval.pool import Embedding, Pool, Selection
from groundlink.retrieval.ranking import Query, Ranking
from groundlink.store.runs import Run, read_weights
from groundlink.store.snapshot import Snapshot

if TYPE_CHECKING:
    from groundlink.fusion.classifier import Classifier


def load_classifier(snapshot: Snapshot, run: Run) -> "Classifier":
    from groundlink.fusion.classifier import Classifier
    from groundlink.fusion.settings import Settings

    settings = Settings.of(run.settings)
    classifier = Classifier(run.method, SETTINGS[run.setting], run.spaces, run.classes, settings)
    classifier.load(read_weights(snapshot, run))
    return classifier


class PaperRanker:
    def __init__(self, snapshot: Snapshot, run: Run) -> None:
        self._snapshot, self._run = snapshot, run
        self.embedding = Embedding(run.spaces, run.id, self._represent)

    def rank(self, query: Query, pool: Pool, among: Selection, count: int) -> Ranking:
        basis = f"alike to the type-trained {self._run.method} head"
        channel, probe = pool.channels[0].name, self._represent(query.features)[0]
        rows = pool.nominate(among, {channel: probe}, count)
        scores = pool.vectors(channel, rows) @ probe if len(rows) else np.zeros(0)
        return Ranking(rows, scores, lambda _: basis)

    @cached_property
    def _classifier(self) -> "Classifier":
        return load_classifier(self._snapshot, self._run)

    def _represent(self, features: Features) -> np.ndarray:
        absent = {
            role: np.zeros((len(features), self._run.spaces[modality].dim), np.float32)
            for role, modality in MODALITY_OF.items()
        }
        return self._classifier.represent(Features.of(absent | features.vectors))
