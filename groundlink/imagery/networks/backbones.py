"""Backbones, with timm's ImageNet weights at pinned revisions."""

import re
from collections.abc import Sequence
from typing import Any

import timm
from safetensors import SafetensorError
from torch import Tensor, nn
from torchvision.models import SwinTransformer

from groundlink.core.errors import ModelError
from groundlink.encoders.hub import WEIGHTS_FILE, model_file
from groundlink.encoders.published import BACKBONES
from groundlink.imagery.networks.blocks import refuse_onnx

_SWIN_FROM_TIMM: tuple[tuple[str, Any], ...] = (
    (r"^patch_embed\.proj", "0.0"),
    (r"^patch_embed\.norm", "0.2"),
    (r"^layers_(\d)\.downsample", lambda found: f"{2 * int(found[1])}"),
    (r"^layers_(\d)\.blocks", lambda found: f"{2 * int(found[1]) + 1}"),
    (r"mlp\.fc1", "mlp.0"),
    (r"mlp\.fc2", "mlp.3"),
)


def timm_backbone(name: str, pretrained: bool, **options: Any) -> Any:
    """timm's feature extractor for `name`. `options` go to `timm.create_model`."""
    if not pretrained:
        return timm.create_model(name, features_only=True, **options)
    model = BACKBONES[name]
    weights = model_file(model, WEIGHTS_FILE)
    try:
        return timm.create_model(
            model.repository.removeprefix("timm/"),
            features_only=True,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(weights)},
            **options,
        )
    except SafetensorError as error:
        raise ModelError(
            f"{weights.resolve()}: the weights are damaged ({error}). "
            "Delete the file, and it is downloaded again."
        ) from error


class ResNet(nn.Module):
    """The first `stages` stages of a ResNet, at strides 4, 8, 16 and 32."""

    def __init__(self, name: str, pretrained: bool, stages: int = 4, **options: Any) -> None:
        super().__init__()
        self.body = timm_backbone(name, pretrained, out_indices=range(1, stages + 1), **options)
        self.widths: list[int] = self.body.feature_info.channels()

    def keep_resolution(self, stage: int) -> None:
        """Drops the stride of a stage, counted from 1, without dilating its filters."""
        for layer in self.body[f"layer{stage}"].modules():
            if isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.body(image)


class Swin(nn.Module):
    """Swin-T, or its first blocks.

    The layers are torchvision's, on which BRIGHT's checkpoint was trained. timm's shift the
    windows before they pad them, which gives other features unless 7 divides every side.
    """

    def __init__(self, depths: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        self.widths = [96 * 2**stage for stage in range(len(depths))]
        heads = [width // 32 for width in self.widths]
        drop_path = 0.2 * sum(depths) / 12  # Swin-T's rate, which rises over its 12 blocks.
        self.body = SwinTransformer(
            [4, 4], 96, list(depths), heads, [7, 7], stochastic_depth_prob=drop_path
        ).features
        if pretrained:
            self._load(timm_backbone("swin_tiny_patch4_window7_224", pretrained).state_dict())

    def _load(self, timm_weights: dict[str, Tensor]) -> None:
        weights = {}
        for key, tensor in timm_weights.items():
            for pattern, replacement in _SWIN_FROM_TIMM:
                key = re.sub(pattern, replacement, key)
            weights[key] = tensor
        wanted = {key: weights[key] for key, _ in self.body.named_parameters()}
        self.body.load_state_dict(wanted | dict(self.body.named_buffers()))

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = []
        for stage in range(len(self.widths)):
            image = self.body[2 * stage + 1](self.body[2 * stage](image))
            levels.append(image.permute(0, 3, 1, 2))
        if min(image.shape[1:3]) <= 7:
            refuse_onnx("A trace on so small an image would leave out Swin's shifted windows.")
        return levels
