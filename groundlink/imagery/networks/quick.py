"""The default network, ours: as much pretrained ResNet as a CPU can tune in minutes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from groundlink.imagery.model import Size
from groundlink.imagery.networks.backbones import ResNet
from groundlink.imagery.networks.base import DamageNetwork, Output
from groundlink.imagery.networks.blocks import conv_norm_relu, siamese


def _enlarge(features: Tensor, factor: int) -> Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear")


class Quick(DamageNetwork):
    def __init__(self, classes: int, size: Size = "small", pretrained: bool = True) -> None:
        super().__init__()
        self.encoder = ResNet("resnet18", pretrained, stages=3)
        self._frozen = [
            self.encoder.body[name] for name in ("conv1", "bn1", "layer1") if pretrained
        ]
        for stage in self._frozen:
            stage.requires_grad_(False)
        self.coarse = nn.Sequential(conv_norm_relu(512, 128, 1), conv_norm_relu(128, 128))
        self.grade = nn.Sequential(conv_norm_relu(128, 128, dilation=2), nn.Dropout2d(0.1))
        self.grades = nn.Conv2d(128, classes - 1, 1)
        self.to_middle = conv_norm_relu(128, 64, 1)
        self.middle_side = conv_norm_relu(256, 64, 1)
        self.middle = conv_norm_relu(64, 64)
        self.to_fine = conv_norm_relu(64, 32, 1)
        self.fine_side = conv_norm_relu(128, 32, 1)
        self.fine = conv_norm_relu(32, 32)
        self.outline = nn.Conv2d(32, 1, 3, padding=1)
        self.fine_grades = nn.Conv2d(64, classes - 1, 1)

    def train(self, mode: bool = True) -> "Quick":
        super().train(mode)
        for stage in self._frozen:
            stage.eval()
        return self

    def forward(self, before: Tensor, after: Tensor) -> Output:
        stages = zip(*siamese(self.encoder, before, after), strict=True)
        fine, middle, coarse = (torch.cat(dates, 1) for dates in stages)
        coarse = self.coarse(coarse)
        features = coarse + self.grade(coarse)
        middle = self.middle(_enlarge(self.to_middle(features), 2) + self.middle_side(middle))
        fine = self.fine(_enlarge(self.to_fine(middle), 2) + self.fine_side(fine))
        odds = self.outline(fine)
        grades = _enlarge(self.grades(features), 2) + self.fine_grades(middle)
        # Against a background of 0, these logits give the building's odds times each grade's share.
        logits = odds + _enlarge(grades.log_softmax(1), 2)
        return Output(_enlarge(torch.cat([torch.zeros_like(odds), logits], 1), 4), features)
