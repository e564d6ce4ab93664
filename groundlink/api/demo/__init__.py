"""A small collection to try groundlink on. A program draws it, so none of it is real."""

from dataclasses import dataclass
from pathlib import Path

from groundlink.api.base import StrPath
from groundlink.api.demo.buildings import write_damage_collection, write_town
from groundlink.api.demo.evidence import (
    EVENTS,
    draw_photo,
    draw_scene,
    write_collection,
    write_picture,
)
from groundlink.core.errors import UsageError

_CONTENTS = """\
A program drew everything here. None of it is real, and scores on it mean nothing.

evidence/  scenes, photos, posts and clips of three events, listed in assets.csv
inbox/     photos that nobody has filed under an event
query/     a satellite pair of the flood, to search with
xbd/       small labelled pairs, in the layout of the xBD data set
town/      an unlabelled pair of GeoTIFFs, to map
"""


@dataclass(frozen=True)
class Demo:
    folder: str
    manifest: str
    post: str  # With `pre`, a scene to search with.
    pre: str


def demo(folder: StrPath) -> Demo:
    """Write the collection into a new or empty folder."""
    folder = Path(folder).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise UsageError(f"{folder}: there is something here already. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README.txt").write_text(_CONTENTS, "utf-8")
    manifest = write_collection(folder / "evidence")
    for number, event in enumerate([*EVENTS] * 2):
        write_picture(folder / f"inbox/IMG_{number:04}.jpg", draw_photo(event, 200 + number))
    post = write_picture(folder / "query/after.jpg", draw_scene("river-flood", 99))
    pre = write_picture(folder / "query/before.jpg", draw_scene("river-flood", 99, after=False))
    write_damage_collection(folder / "xbd")
    write_town(folder / "town")
    return Demo(*map(str, (folder, manifest, post, pre)))
