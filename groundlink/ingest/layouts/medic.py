"""MEDIC (Alam et al. 2023): MEDIC_<split>.tsv tables of images from several collections."""

import re
from collections.abc import Iterable
from pathlib import Path

from groundlink.core.taxonomy import builtin_mapping, hazard_named_in, words_of
from groundlink.ingest.context import Context
from groundlink.ingest.entries import Entry, Label, Listing, digest_of
from groundlink.ingest.folders import Tree
from groundlink.ingest.layouts.common import image_rows, posting_day, register_events
from groundlink.ingest.manifest import SPLIT_WORDS
from groundlink.ingest.values import given

LICENCE = "CC-BY-NC-SA-4.0"
_TABLE = re.compile(r"MEDIC_(train|dev|test)\.tsv")
_TASKS = {"damage_severity": "severity", "disaster_types": "type"}


def read(folder: Path, tree: Tree, context: Context) -> Listing | None:
    tables = [folder / name for name in tree.folders[folder] if _TABLE.fullmatch(name)]
    return _list(folder, tables) if tables else None


def read_one(path: Path) -> Listing | None:
    return _list(path.parent, [path]) if _TABLE.fullmatch(path.name) else None


def _list(root: Path, tables: Iterable[Path]) -> Listing:
    listing = Listing(claimed={root / "data"})
    for path in tables:
        for table, row in image_rows(path, ("image_path", *_TASKS), listing):
            cells = {column: value for column, cell in row.cells.items() if (value := given(cell))}
            name = cells.pop("image_path")
            image = root / name
            labels = tuple(
                Label.mapped(builtin_mapping("medic"), task, cells.pop(column))
                for column, task in _TASKS.items()
                if column in cells
            )
            if day := posting_day(image):
                cells["posted_on"] = day
            tweet = re.fullmatch(r"(\d{15,})_\d+", image.stem)
            listing.entries.append(
                Entry(
                    # Its collections reuse file names.
                    id=f"medic-{image.stem}-{digest_of(name)[:6]}",
                    listed_at=table.name_row(row, name),
                    path=image,
                    kind="photo",
                    event=_event(Path(name)),
                    split=SPLIT_WORDS[path.stem.removeprefix("MEDIC_")],
                    source="MEDIC",
                    source_group=f"tweet-{tweet[1]}" if tweet else None,
                    licence=LICENCE,
                    extra=cells,
                    labels=labels,
                )
            )
    register_events(listing, "MEDIC", {})
    return listing


def _event(image: Path) -> str | None:
    """`event_name` may be just the collecting system. A folder such as chennai_flood says more."""
    folders = reversed(image.parts[:-1])
    return next((f for f in folders if len(words_of(f)) > 1 and hazard_named_in(f)), None)
