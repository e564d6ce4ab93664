"""Encoders by name: the built-in ones, installed plug-ins, and users' own functions."""

from functools import cache

from groundlink.core.errors import ModelError, UsageError
from groundlink.core.records import Modality
from groundlink.encoders.spec import BatchFunction, EncoderSpec, FunctionTower, Medium

__all__ = [
    "DEFAULT_ENCODERS",
    "EncoderSpec",
    "function_encoder",
    "get_encoder",
    "list_encoders",
    "register_encoder",
]

ENTRY_POINT_GROUP = "groundlink.encoders"
DEFAULT_ENCODERS: dict[Modality, str] = {
    "satellite": "clip-b32",
    "photo": "clip-b32",
    "audio": "whisper-base",
    "video": "clip-b32",
    "text": "minilm-multilingual",
}

_registered: dict[str, EncoderSpec] = {}


def function_encoder(
    name: str,
    *,
    dim: int,
    images: BatchFunction | None = None,
    audio: BatchFunction | None = None,
    text: BatchFunction | None = None,
    revision: str = "1",
    short_side: int | None = None,
) -> EncoderSpec:
    """Make an encoder from functions that each map a list to an [n, dim] array.

    `images` takes RGB PIL images (satellite, photo, video frames), `audio` takes mono float32
    waveforms at 16 kHz, and `text` takes strings. All share one space. Change `revision` whenever
    the functions change. `short_side` lets images be decoded at a reduced size, down to that side.
    """
    given: dict[Medium, BatchFunction | None] = {"image": images, "audio": audio, "text": text}
    towers = {
        medium: FunctionTower(function, short_side)
        for medium, function in given.items()
        if function is not None
    }
    if not towers:
        raise UsageError(f"The encoder {name!r} has no function. Give images, audio or text.")
    if dim < 1:
        raise UsageError(f"The encoder {name!r} has dim={dim}. Give the length of its vectors.")
    return EncoderSpec(name, name, revision, dim, f"short side {short_side}", towers)


def register_encoder(spec: EncoderSpec) -> EncoderSpec:
    """Make `spec` known by its name in this process, replacing an earlier one of that name."""
    if spec.name in _built_in():
        raise UsageError(f"{spec.name!r} is a built-in encoder. Give yours another name.")
    _registered[spec.name] = spec
    return spec


def get_encoder(name: str) -> EncoderSpec:
    from groundlink.encoders.added import require_weights

    return require_weights(find_encoder(name))


def find_encoder(name: str) -> EncoderSpec:
    """The encoder of this name, even if its weights have yet to be added."""
    from groundlink.encoders.added import with_added_weights

    if name in _built_in():
        return with_added_weights(_built_in()[name])
    spec = _registered.get(name) or _load_plugin(name)
    if spec is None:
        raise UsageError(f"No encoder is named {name!r}. Choose from {', '.join(list_encoders())}.")
    return spec


def list_encoders() -> list[str]:
    """The names of the built-in, registered and installed encoders."""
    from importlib.metadata import entry_points

    return sorted({*_built_in(), *_registered, *entry_points(group=ENTRY_POINT_GROUP).names})


@cache
def _built_in() -> dict[str, EncoderSpec]:
    from groundlink.encoders.models import (
        ast,
        clip,
        dinov2,
        minilm,
        resnet,
        siglip,
        spixvit,
        spixvit_adapted,
        vit,
        whisper,
    )

    specs = (
        ast.AST,
        clip.CLIP_B32,
        dinov2.DINOV2_S14,
        minilm.MINILM,
        resnet.RESNET50,
        siglip.SIGLIP_B16,
        spixvit.SPIXVIT,
        spixvit_adapted.SPIXVIT_ADAPTED,
        vit.VIT_B16,
        whisper.WHISPER_BASE,
    )
    return {spec.name: spec for spec in specs}


def _load_plugin(name: str) -> EncoderSpec | None:
    from importlib.metadata import entry_points

    entry = next(iter(entry_points(group=ENTRY_POINT_GROUP, name=name)), None)
    if entry is None:
        return None
    try:
        spec = entry.load()
    except Exception as error:
        raise ModelError(
            f"The encoder plug-in {name!r} ({entry.value}) failed to load: {error}. "
            "Repair or uninstall its package."
        ) from error
    if not isinstance(spec, EncoderSpec) or spec.name != name:
        raise ModelError(
            f"The encoder plug-in {name!r} ({entry.value}) is not an EncoderSpec of that name. "
            "Point the entry point at the result of function_encoder."
        )
    return register_encoder(spec)
