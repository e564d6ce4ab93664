"""The vectors that the link head reads: the encoders' own, and the textures of scenes."""

import numpy as np
import pyarrow as pa

from groundlink.core.features import Features, Spaces
from groundlink.core.records import Role
from groundlink.encoders.cache import space_of
from groundlink.encoders.models.texture import TEXTURE, measurements
from groundlink.fusion.link_head import Views
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import read_features

SCENE_ROLES: tuple[Role, ...] = ("post", "pre")


def read_textures(snapshot: Snapshot, members: pa.Table) -> Features:
    return read_features(snapshot, members, {"satellite": space_of(TEXTURE)}, SCENE_ROLES)


def as_indexed(features: Features) -> Features:
    """Rounded as an index holds them, so that an answer is the same with and without one."""
    rounded = {r: v.astype(np.float16).astype(np.float32) for r, v in features.vectors.items()}
    return Features(rounded, features.present)


def views_of(features: Features, textures: Features | None, spaces: Spaces) -> Views:
    views: Views = {str(role): vectors for role, vectors in features.vectors.items()}
    if "video" in views and spaces["video"] == spaces["photo"]:
        views["frames"] = views.pop("video")
    for role, vectors in textures.vectors.items() if textures is not None else ():
        views[f"{role}-texture"] = measurements(vectors)
    return views
