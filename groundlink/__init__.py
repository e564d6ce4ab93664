"""A feature store and retrieval engine for disaster evidence."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from groundlink.core.errors import (
    EvidenceError,
    GroundlinkError,
    ModelError,
    NothingToTrainError,
    StoreError,
    UsageError,
)

if TYPE_CHECKING:
    from groundlink.api.change import change
    from groundlink.api.demo import demo
    from groundlink.api.doctor import doctor
    from groundlink.api.facade import FeatureStore
    from groundlink.api.matching import match
    from groundlink.core.taxonomy import list_mappings
    from groundlink.encoders.listing import add_model, describe_models, fetch_models
    from groundlink.encoders.registry import function_encoder, list_encoders, register_encoder
    from groundlink.eval.page import render_report
    from groundlink.fusion.heads import FusionHead
    from groundlink.fusion.registry import get_head, list_heads, register_head
    from groundlink.labels.agreement import mask_agreement
    from groundlink.labels.review import Decision

__all__ = [
    "Decision",
    "EvidenceError",
    "FeatureStore",
    "FusionHead",
    "GroundlinkError",
    "ModelError",
    "NothingToTrainError",
    "StoreError",
    "UsageError",
    "add_model",
    "change",
    "demo",
    "describe_models",
    "doctor",
    "fetch_models",
    "function_encoder",
    "get_head",
    "list_encoders",
    "list_heads",
    "list_mappings",
    "mask_agreement",
    "match",
    "open",
    "register_encoder",
    "register_head",
    "render_report",
]

_LOADED_ON_USE = {
    "FeatureStore": "groundlink.api.facade",
    "list_mappings": "groundlink.core.taxonomy",
    "change": "groundlink.api.change",
    "match": "groundlink.api.matching",
    "demo": "groundlink.api.demo",
    "doctor": "groundlink.api.doctor",
    "add_model": "groundlink.encoders.listing",
    "describe_models": "groundlink.encoders.listing",
    "fetch_models": "groundlink.encoders.listing",
    "function_encoder": "groundlink.encoders.registry",
    "list_encoders": "groundlink.encoders.registry",
    "register_encoder": "groundlink.encoders.registry",
    "FusionHead": "groundlink.fusion.heads",
    "get_head": "groundlink.fusion.registry",
    "list_heads": "groundlink.fusion.registry",
    "register_head": "groundlink.fusion.registry",
    "Decision": "groundlink.labels.review",
    "mask_agreement": "groundlink.labels.agreement",
    "render_report": "groundlink.eval.page",
}


def open(path: str | os.PathLike[str]) -> "FeatureStore":
    """The store in a folder or at s3://BUCKET/PREFIX. The first `ingest` or `build` makes it."""
    from groundlink.api.facade import FeatureStore

    return FeatureStore(path)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    if name in _LOADED_ON_USE:
        return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
    raise AttributeError(f"module 'groundlink' has no attribute {name!r}")
