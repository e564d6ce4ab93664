"""CrisisMMD (Alam et al. 2018): a table of tweets and their images for each event."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from groundlink.core.records import Split
from groundlink.core.taxonomy import builtin_mapping
from groundlink.ingest.context import Context
from groundlink.ingest.entries import Entry, Label, Listing
from groundlink.ingest.folders import Tree
from groundlink.ingest.layouts.common import image_rows, most_held_out, posting_day, register_events
from groundlink.ingest.manifest import SPLIT_WORDS
from groundlink.ingest.tables import read_table
from groundlink.ingest.values import given

LICENCE = "CC-BY-NC-SA-4.0"
_ENDING = "_final_data.tsv"
_COLUMNS = ("image_path", "image_id", "tweet_id", "tweet_text", "image_damage")
_SPLIT_TABLE = re.compile(r"task_(damage|informative)_text_img_(train|dev|test)\.tsv")


def read(folder: Path, tree: Tree, context: Context) -> Listing | None:
    annotations = tree.child(folder, "annotations")
    tables = [path for path in tree.files_in(annotations) if path.name.endswith(_ENDING)]
    return _list(folder, tables) if tables else None


def read_one(path: Path) -> Listing | None:
    is_ours = path.name.endswith(_ENDING) and path.parent.name == "annotations"
    return _list(path.parent.parent, [path]) if is_ours else None


def _list(root: Path, tables: Iterable[Path]) -> Listing:
    split_folders = list(root.glob("crisismmd_datasplit*/"))
    listing = Listing(claimed={root / "data_image", root / "json", *split_folders})
    splits = _splits(root)
    for path in tables:
        for table, row in image_rows(path, _COLUMNS, listing):
            cells = dict(row.cells)
            image = root / cells["image_path"].strip()
            _, image_id, tweet, text, damage = (cells.pop(c, None) for c in _COLUMNS)
            image_id = given(image_id) or image.stem
            extra = {column: value for column, cell in cells.items() if (value := given(cell))}
            if day := posting_day(image):
                extra["posted_on"] = day
            mapping, damage = builtin_mapping("crisismmd"), given(damage)
            listing.entries.append(
                Entry(
                    id=f"crisismmd-{image_id}",
                    listed_at=table.name_row(row, image_id),
                    path=image,
                    kind="photo",
                    event=path.name.removesuffix(_ENDING),
                    split=splits.get(image_id),
                    text=text,
                    source="CrisisMMD",
                    source_group=f"tweet-{given(tweet) or image_id}",
                    licence=LICENCE,
                    extra=extra,
                    labels=(Label.mapped(mapping, "severity", damage),) if damage else (),
                )
            )
    register_events(listing, "CrisisMMD", {})
    return listing


def _splits(root: Path) -> dict[str, Split | None]:
    """Each task has its own split. The damage task's leads, as severity is what we learn."""
    by_task: dict[str, defaultdict[str, set[Split]]] = {
        task: defaultdict(set) for task in ("informative", "damage")
    }
    for path in root.glob("crisismmd_datasplit_all/**/task_*.tsv"):
        if match := _SPLIT_TABLE.fullmatch(path.name):
            for image_id in read_table(path, ("image_id",), ("image_id",)).column("image_id"):
                by_task[match[1]][(image_id or "").strip()].add(SPLIT_WORDS[match[2]])
    listed = by_task["informative"] | by_task["damage"]
    return {image_id: most_held_out(splits) for image_id, splits in listed.items()}
