"""The damage networks by name. Listing them imports no torch."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from groundlink.core.errors import UsageError, one_of
from groundlink.imagery.model import SIZES, Size

if TYPE_CHECKING:
    from groundlink.imagery.networks.base import DamageNetwork

DEFAULT_NETWORK = "quick"

_COUNTED_CLASSES = 4


@dataclass(frozen=True)
class _Entry:
    target: str  # "module:Class" in this package, built as Class(classes, size, pretrained).
    summary: str


@dataclass(frozen=True)
class NetworkDescription:
    """Counts are millions of parameters. Ours are for four classes."""

    name: str
    summary: str
    small: float
    paper: float
    published: float | None  # None where we have no published count.
    source: str | None


_NETWORKS = {
    "quick": _Entry("quick:Quick", "A light Siamese ResNet-18 of our own, from ImageNet weights."),
    "unet": _Entry("unet:UNet", "U-Net on the stacked pair, from random weights."),
    "deeplabv3plus": _Entry(
        "deeplab:DeepLabV3Plus",
        "A ResNet with atrous pooling on the stacked pair, from ImageNet weights.",
    ),
    "siamattnunet": _Entry(
        "unet:SiamAttnUNet", "U-Net with two encoders and gated skips, from random weights."
    ),
    "siamcrnn": _Entry(
        "siamcrnn:SiamCRNN", "Two ResNets joined by convolutional LSTMs, from ImageNet weights."
    ),
    "changeos": _Entry(
        "changeos:ChangeOS", "Two ResNets with a feature pyramid each, from ImageNet weights."
    ),
    "damageformer": _Entry(
        "damageformer:DamageFormer", "Two Swin transformers, from ImageNet weights."
    ),
    "changemamba": _Entry(
        "changemamba:ChangeMamba", "Two VMamba state space encoders, from random weights."
    ),
    "deepsiamesenet": _Entry(
        "deeplab:DeepSiameseNet",
        "A Siamese ResNet, rebuilt from WD-CD's outline, from ImageNet weights.",
    ),
    "ddlnet": _Entry(
        "ddlnet:DDLNet", "A Siamese ResNet with frequency attention, from ImageNet weights."
    ),
    "stnet": _Entry(
        "stnet:STNet", "A Siamese ResNet with attention across scales, from ImageNet weights."
    ),
    "bit": _Entry(
        "bit:BIT", "A Siamese ResNet with a transformer on eight tokens, from ImageNet weights."
    ),
    "changeformer": _Entry(
        "changeformer:ChangeFormer", "A Siamese pyramid transformer, from random weights."
    ),
    "cd-lamba": _Entry(
        "cdlamba:CDLamba", "A Siamese SeaFormer with adaptive scans, from random weights."
    ),
}

# Millions of parameters. For code, we counted every layer that it builds, used or not.
_PUBLISHED = {
    "unet": (31.05, "BRIGHT's code"),
    "deeplabv3plus": (42.40, "BRIGHT's code"),
    "siamattnunet": (60.95, "BRIGHT's code"),
    "siamcrnn": (33.04, "BRIGHT's code"),
    "damageformer": (67.04, "BRIGHT's code"),
    "changemamba": (60.23, "ChangeMamba's code for BRIGHT"),
    "ddlnet": (13.78, "rschange's code"),
    "stnet": (14.62, "rschange's code"),
    "bit": (3.55, "BIT's paper"),
    "changeformer": (41.05, "ChangeFormer's code"),
    "cd-lamba": (28.74, "rschange's code"),
}


def list_networks() -> list[str]:
    return list(_NETWORKS)


def build_network(
    name: str, classes: int, size: Size = "small", pretrained: bool = True
) -> "DamageNetwork":
    """A new network. With `pretrained`, it starts from the weights that its summary names."""
    entry = _NETWORKS[one_of(name, _NETWORKS, "network")]
    if classes < 2:
        raise UsageError("A network needs at least two classes: the background and one more.")
    network_class = resolve_name(f"{__package__}.{entry.target}")
    return network_class(classes, one_of(size, SIZES, "network size"), pretrained)


def describe_networks() -> list[NetworkDescription]:
    """Every network, with its parameters counted. No weights are allocated or downloaded."""
    return [
        NetworkDescription(
            name,
            entry.summary,
            _count_parameters(name, "small") / 1e6,
            _count_parameters(name, "paper") / 1e6,
            *_PUBLISHED.get(name, (None, None)),
        )
        for name, entry in _NETWORKS.items()
    ]


def _count_parameters(name: str, size: Size) -> int:
    import torch

    with torch.device("meta"):
        network = build_network(name, _COUNTED_CLASSES, size, pretrained=False)
    return sum(parameter.numel() for parameter in network.parameters())
