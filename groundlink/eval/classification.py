"""Type and severity with all inputs, without each, and with each alone (DisasterScope 4.4)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groundlink.core.errors import NothingToTrainError, UsageError
from groundlink.core.feature_rows import FeatureRows
from groundlink.core.metrics import classification_scores, confusion
from groundlink.core.records import Modality, Split
from groundlink.eval.corpus import Corpus, Trial
from groundlink.fusion.classifier import Classifier, Labelled
from groundlink.fusion.heads import FusionHead

_LETTERS = {"satellite": "S", "photo": "I", "audio": "A", "video": "V", "text": "T"}
_COMPARED = ("macro_f1", "mae", "qwk")
_MOST_FOLDS = 8


def conditions(modalities: Sequence[Modality]) -> dict[str, list[Modality]]:
    """The modalities that each condition leaves."""
    return {
        "full": list(modalities),
        **{f"No-{_LETTERS[m]}": [kept for kept in modalities if kept != m] for m in modalities},
        **{f"Only-{_LETTERS[m]}": [m] for m in modalities},
    }


@dataclass(frozen=True)
class Outcome:
    """Each condition's predictions: None for a bundle that the condition leaves empty."""

    truth: list[str]
    predicted: dict[str, list[str | None]]
    levels: Sequence[str] | None  # The classes, where they are ordered.

    def scores(self, condition: str) -> dict[str, Any]:
        """Each `_change` is Eq. 9, with the full condition scored on the same bundles."""
        rows = self._scored(condition)
        own, full = (
            classification_scores(*self._pairs(name, rows), self.levels)
            for name in (condition, "full")
        )
        changes = {
            f"{m}_change": None if None in (own[m], full[m]) else own[m] - full[m]
            for m in _COMPARED
            if m in own
        }
        return own | changes | {"left_out": len(self.truth) - len(rows)}

    def rows(self) -> list[dict[str, Any]]:
        return [{"condition": name, **self.scores(name)} for name in self.predicted]

    def confusion(self, classes: Sequence[str]) -> np.ndarray:
        return confusion(*self._pairs("full", self._scored("full")), classes)

    def _scored(self, condition: str) -> list[int]:
        return [row for row, label in enumerate(self.predicted[condition]) if label is not None]

    def _pairs(self, condition: str, rows: list[int]) -> tuple[list[str], list[str]]:
        return [self.truth[r] for r in rows], [str(self.predicted[condition][r]) for r in rows]


def apply_conditions(
    classifier: Classifier, bundles: Labelled[FeatureRows], levels: Sequence[str] | None
) -> Outcome:
    predicted = {
        name: classifier.predict(bundles.features.only(modalities))
        for name, modalities in conditions(classifier.modalities).items()
    }
    return Outcome(bundles.labels, predicted, levels)


def unseen_event_rows(
    corpus: Corpus, head: type[FusionHead], overrides: Mapping[str, Any], seed: int, split: Split
) -> list[dict[str, Any]]:
    """Each event's bundles in `split`, predicted by a head fitted and selected without that event.

    An event is skipped if no other teaches any of its labels, as with the only volcano.
    """
    scored, truth, events = corpus[split], list[str](), list[str]()
    predicted: dict[str, list[str | None]] = defaultdict(list)
    for fold in _folds(corpus, split):
        try:
            trial = Trial(corpus, head, overrides, seed, without=fold)
        except NothingToTrainError:
            continue
        taught = np.isin(scored.labelled.labels, trial.training.labelled.labels)
        fair = set(scored.rows["event"].filter(scored.within(fold) & taught).to_pylist())
        if fair:
            held = scored.labelled.take(np.flatnonzero(scored.within(fair)))
            outcome = apply_conditions(trial.fit()[0], held, corpus.levels)
            truth += outcome.truth
            events += fair
            for name, labels in outcome.predicted.items():
                predicted[name] += labels
    if not events:
        raise UsageError(
            f"No event can be left out: none in the {split} split has a {corpus.task} label that "
            "the other events teach. Ingest a second event with the same label."
        )
    skipped = sorted(set(scored.rows["event"].to_pylist()) - set(events))
    counted = {"events": len(events), "skipped_events": skipped}
    return [row | counted for row in Outcome(truth, predicted, corpus.levels).rows()]


def _folds(corpus: Corpus, split: Split) -> list[list[str]]:
    """One event a fold, or where there are many, dealt so that those of a hazard are parted."""
    rows = corpus[split].rows.group_by("event").aggregate([("type", "min")])
    events = rows.sort_by([("type_min", "ascending"), ("event", "ascending")])["event"].to_pylist()
    return [events[first::_MOST_FOLDS] for first in range(min(len(events), _MOST_FOLDS))]
