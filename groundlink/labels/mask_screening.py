"""Judging masks by linear models on a frozen ResNet's features. Arrays in, arrays out.

WD-CD screens its masks with five folds of CD-Lamba. These models take seconds, and see cells of
eight pixels or more: they find masks that are misplaced, incomplete or misgraded, not rough edges.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import as_input
from groundlink.imagery.tiles import Tile
from groundlink.media.masks import IGNORE, Mask

_LONGEST_SIDE, _CELL = 512, 8
_OBJECT_CELLS, _BACKGROUND_CELLS = 128, 192  # Learnt from, in each tile.
_OUTLINE_C, _GRADE_C = 0.003, 0.001
_SMOOTHING = 0.01  # Of a tile's cells, so that one lone hut cannot top the list.


@dataclass(frozen=True)
class Cells:
    features: np.ndarray  # [cells, width]
    classes: np.ndarray  # [cells]: the mask at each one's centre.
    object_share: float  # In the whole tile.

    @classmethod
    def of(cls, grid: np.ndarray, mask: Mask) -> "Cells":
        """The cells of a [rows, columns, width] grid of features whose class is known."""
        classes = cv2.resize(mask, grid.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        known = classes != IGNORE
        share = np.mean(classes[known] > 0) if known.any() else 0
        return cls(grid[known], classes[known], float(share))

    def sample(self, random: np.random.Generator) -> "Cells":
        objects, background = np.flatnonzero(self.classes), np.flatnonzero(self.classes == 0)
        rows = np.r_[
            random.permutation(objects)[:_OBJECT_CELLS],
            random.permutation(background)[:_BACKGROUND_CELLS],
        ]
        return Cells(self.features[rows], self.classes[rows], self.object_share)


class TileEncoder:
    def __init__(self) -> None:
        self._network = ResNet("resnet18", pretrained=True, stages=3).eval()

    @torch.inference_mode()
    def __call__(self, tile: Tile) -> np.ndarray:
        """[rows, columns, width]: both images' features in each cell."""
        shape = tile.after.shape[:2]
        scale = min(1, _LONGEST_SIDE / max(shape))
        rows, columns = (2 * max(1, round(side * scale / (2 * _CELL))) for side in shape)
        size = (columns * _CELL, rows * _CELL)
        pair = [
            cv2.resize(i, size, interpolation=cv2.INTER_AREA) for i in (tile.before, tile.after)
        ]
        fine, middle, coarse = self._network(as_input(np.stack(pair)))
        stages = [
            F.avg_pool2d(fine, 2),
            middle,
            F.interpolate(coarse, scale_factor=2, mode="bilinear"),
        ]
        return torch.cat(stages, 1).permute(2, 3, 0, 1).flatten(2).half().numpy()


class MaskJudge:
    """Fitted to samples of tiles, among which there are both objects and background."""

    def __init__(self, samples: Sequence[Cells]) -> None:
        features = np.concatenate([cells.features for cells in samples], dtype=np.float32)
        classes = np.concatenate([cells.classes for cells in samples])
        objects = classes > 0
        self._outline = _fit(features, objects, _OUTLINE_C)
        self._grades = np.unique(classes[objects])
        if len(self._grades) > 1:
            self._grade = _fit(features[objects], classes[objects], _GRADE_C)
        # Objects are oversampled. Undoing all of that would make a weak model miss most of them.
        true_share = float(np.mean([cells.object_share for cells in samples]))
        self._threshold = (_logit(objects.mean()) - _logit(true_share)) / 2

    def doubts(self, cells: Cells) -> tuple[float, float]:
        """How far the mask's outlines, and its objects' classes, are from what is predicted.

        The first is one less a smoothed Dice score. The second is the mean margin by which
        another class beats the mask's.
        """
        features, drawn = cells.features.astype(np.float32), cells.classes > 0
        slack = _SMOOTHING * len(drawn)
        found = self._outline.decision_function(features) > self._threshold
        outline = (found != drawn).sum() / (found.sum() + drawn.sum() + slack)
        if not drawn.any():
            return float(outline), 0.0
        chances = np.ones((drawn.sum(), 1))
        if len(self._grades) > 1:
            chances = self._grade.predict_proba(features[drawn])
        own = (chances * (cells.classes[drawn, None] == self._grades)).sum(axis=1)
        return float(outline), float((chances.max(axis=1) - own).sum() / (drawn.sum() + slack))


def _fit(features: np.ndarray, targets: np.ndarray, inverse_penalty: float) -> Pipeline:
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-2, max_iter=200))
    weights = np.full(len(targets), inverse_penalty)  # For `C`, which scikit-learn 1.10 renames.
    return model.fit(features, targets, logisticregression__sample_weight=weights)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))
