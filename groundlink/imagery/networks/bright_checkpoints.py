"""BRIGHT's published checkpoints, read from a local file into our networks."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor

from groundlink.core.errors import ModelError
from groundlink.imagery.networks.base import DamageNetwork
from groundlink.imagery.networks.bright_layouts import LAYOUTS, Layout
from groundlink.imagery.networks.registry import build_network

_CLASSES = 4
_NETWORKS = list(dict.fromkeys(layout.network for layout in LAYOUTS))
_REMEDY = (
    "Use a checkpoint as BRIGHT's authors publish it, at zenodo.org/records/15349462 or, "
    "for ChangeMamba, zenodo.org/records/14037769."
)


def read_bright_checkpoint(path: Path) -> tuple[str, DamageNetwork]:
    """The network's name, and the network at the paper's size with four classes, in eval mode.

    The keys tell which network it is.
    """
    theirs = _read_tensors(path)
    layout = next((layout for layout in LAYOUTS if layout.marker in theirs), None)
    if layout is None:
        raise ModelError(f"{path}: its keys match none of {', '.join(_NETWORKS)}. {_REMEDY}")
    with torch.device("meta"):  # Drawing weights that are about to be replaced takes seconds.
        built = build_network(layout.network, _CLASSES, "paper", pretrained=False)
    built.load_state_dict(_translate(path, layout, theirs, built.state_dict()), assign=True)
    return layout.network, built.eval()


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise ModelError(f"{path}: cannot read the file ({error.strerror}). {_REMEDY}") from error
    except Exception as error:  # What the unpickler raises depends on the bytes that it meets.
        raise ModelError(
            f"{path}: the file is damaged, or is not a PyTorch file of weights alone. {_REMEDY}"
        ) from error
    if isinstance(saved, Mapping):
        saved = saved.get("model", saved.get("state_dict", saved))
    if not isinstance(saved, Mapping) or not all(map(_is_plain_tensor, saved.values())):
        raise ModelError(f"{path}: the file holds no table of named weights. {_REMEDY}")
    return {str(key).removeprefix("module."): tensor for key, tensor in saved.items()}


def _is_plain_tensor(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized or value.is_complex())
    )


def _translate(
    path: Path, layout: Layout, theirs: Mapping[str, Tensor], ours: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    def refuse(keys: Collection[str], fault: str) -> None:
        if keys:
            raise ModelError(
                f"{path}: not BRIGHT's {layout.network}. Tensors that {fault}: {len(keys)}, "
                f"such as {min(keys)}. {_REMEDY}"
            )

    sources = {key: layout.their_key(key) for key in ours}
    wanted = {source: ours[key].shape for key, source in sources.items()}
    refuse(wanted.keys() - theirs.keys(), "are missing")
    extra = theirs.keys() - wanted.keys()
    refuse([key for key in extra if not key.startswith(layout.unused)], "have no place in it")
    refuse([key for key in wanted if theirs[key].shape != wanted[key]], "have another shape")
    refuse([key for key in wanted if not theirs[key].isfinite().all()], "hold NaN or infinity")
    return {key: theirs[source].to(ours[key].dtype).contiguous() for key, source in sources.items()}
