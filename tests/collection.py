"""The demo's generated evidence, which most tests use."""

from groundlink.api.demo.evidence import (
    EVENTS,
    SIDE,
    draw_photo,
    draw_scene,
    write_collection,
    write_manifest,
    write_scene,
)

__all__ = [
    "EVENTS",
    "SIDE",
    "draw_photo",
    "draw_scene",
    "write_collection",
    "write_manifest",
    "write_scene",
]
