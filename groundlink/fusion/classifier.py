"""A fusion head for type or severity, trained on and applied to arrays and named classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from groundlink.core.errors import ModelError
from groundlink.core.feature_rows import FeatureRows
from groundlink.core.features import Features, Spaces, unit
from groundlink.core.records import Modality
from groundlink.fusion.heads import FusionHead
from groundlink.fusion.inputs import AnyFeatures, Examples, Inputs, availability, input_widths
from groundlink.fusion.registry import get_head
from groundlink.fusion.settings import Settings
from groundlink.fusion.training import History, fit, in_batches

_TRAINED_ON = "modalities trained on"

_Features = TypeVar("_Features", Features, FeatureRows)


@dataclass(frozen=True)
class Labelled(Generic[_Features]):
    """Bundles that each have a label."""

    features: _Features
    labels: list[str]

    def take(self, rows: np.ndarray) -> "Labelled[_Features]":
        return Labelled(self.features.take(rows), [self.labels[row] for row in rows.tolist()])


class Classifier:
    """A modality that training never saw has only random weights, so it is treated as absent."""

    def __init__(
        self,
        method: str | type[FusionHead],
        modalities: Sequence[Modality],
        spaces: Spaces,
        classes: Sequence[str],
        settings: Settings,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.modalities, self.classes, self.settings = modalities, list(classes), settings
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._seed, self._trained_on = seed, np.ones(len(modalities), bool)
        make = get_head(method) if isinstance(method, str) else method
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            head = make(input_widths(spaces, modalities), len(classes), settings)
        self.head = head.to(self.device).eval()

    def weights(self) -> dict[str, np.ndarray]:
        state = {name: value.cpu().numpy().copy() for name, value in self.head.state_dict().items()}
        return state | {_TRAINED_ON: self._trained_on}

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        state = {name: torch.tensor(value) for name, value in weights.items()}
        try:
            self._trained_on = state.pop(_TRAINED_ON).numpy()
            self.head.load_state_dict(state)
        except (KeyError, RuntimeError) as error:
            raise ModelError(
                f"The run's weights do not fit {type(self.head).__name__} as it is now defined. "
                "Train it again."
            ) from error

    def fit(self, training: Labelled[Any], validation: Labelled[Any]) -> History:
        self._trained_on = np.any(availability(training.features, self.modalities), axis=0)
        with torch.random.fork_rng():
            torch.manual_seed(self._seed)
            return fit(self.head, self._examples(training), self._examples(validation))

    def readable(self, features: AnyFeatures) -> np.ndarray:
        """The rows that hold something which the head can read."""
        usable = availability(features, self.modalities) & self._trained_on
        return np.flatnonzero(usable.any(axis=1))

    def probabilities(self, features: AnyFeatures) -> np.ndarray:
        """Rows that are not readable are zeros."""
        return self._apply(lambda x: self.head(x).softmax(dim=1), features, len(self.classes))

    def predict(self, features: AnyFeatures) -> list[str | None]:
        chances = self.probabilities(features)
        likeliest = np.array(self.classes, object)[chances.argmax(axis=1)]
        return np.where(chances.any(axis=1), likeliest, np.array(None)).tolist()

    def represent(self, features: AnyFeatures) -> np.ndarray:
        """The unit vectors that the paper ranks by (Eq. 19). Rows that are not readable are 0."""
        return unit(self._apply(self.head.represent, features, self.settings.width))

    def _inputs(self, features: AnyFeatures) -> Inputs:
        inputs = Inputs.of(features, self.modalities, self.device)
        return inputs.keeping(torch.tensor(self._trained_on, device=self.device))

    def _examples(self, bundles: Labelled[Any]) -> Examples:
        bundles = bundles.take(self.readable(bundles.features))
        position = {label: i for i, label in enumerate(self.classes)}
        targets = torch.tensor([position.get(y, -1) for y in bundles.labels], dtype=torch.long)
        return Examples(self._inputs(bundles.features), targets.to(self.device))

    def _apply(
        self, function: Callable[[Inputs], Tensor], features: AnyFeatures, width: int
    ) -> np.ndarray:
        results = np.zeros((len(features), width), np.float32)
        if len(rows := self.readable(features)):
            results[rows] = in_batches(function, self._inputs(features.take(rows))).cpu().numpy()
        return results
