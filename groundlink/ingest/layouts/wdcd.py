"""WD-CD: pre, post and mask folders. Its encoding is unpublished, so a mapping table gives it."""

import re
from pathlib import Path

from groundlink.ingest.context import Context
from groundlink.ingest.entries import Entry, Label, Listing, Mask, derived_id
from groundlink.ingest.folders import Tree
from groundlink.ingest.layouts.common import by_tile, skip_unpaired, split_of_folder
from groundlink.ingest.mappings import UserMapping, read_mapping
from groundlink.ingest.tables import TABLE_SUFFIXES

_FOLDERS = (
    ("a", "t1", "pre", "pre-event", "before", "im1", "time1"),
    ("b", "t2", "post", "post-event", "after", "im2", "time2"),
    ("label", "labels", "mask", "masks", "target", "gt"),
)
_NAME = re.compile(r"(?i)(?<![a-z])wd[-_ ]?cd(?![a-z])")
# Its scenes come from many places and name no event, but all are of war.
_TYPE = Label("type", "source", "armed_conflict", "armed_conflict", "WD-CD", None)


def read(folder: Path, tree: Tree, context: Context) -> Listing | None:
    pres, posts, masks = (by_tile(tree.files_in(tree.child(folder, *names))) for names in _FOLDERS)
    if not (pres and posts and masks):
        return None
    given = context.mapping
    mapping = given if given and given.mask_classes else _mapping_above(folder, tree)
    if not (mapping and mapping.mask_classes):
        return None
    if not _NAME.search(f"{folder}/{mapping.path.name}"):  # Anyone's tiles may be laid out so.
        unread = Listing()
        unread.skip(
            folder,
            "its masks were not read. If this is WD-CD, name the mapping wd-cd.csv. "
            "Otherwise list them in a manifest, under mask_path.",
        )
        return unread
    listing = Listing(claimed={*pres.values(), *posts.values(), *masks.values(), mapping.path})
    skip_unpaired(listing, pres, posts)
    for tile, post in posts.items():
        mask = masks.get(tile)
        # Tiles of one scene overlap, and are named after it with one or two numbers.
        scene = re.sub(r"([-_]\d+){1,2}$", "", tile)
        listing.entries.append(
            Entry(
                id=f"wd-cd-{derived_id(post)}",
                listed_at=str(post),
                path=post,
                pre_path=pres.get(tile),
                kind="satellite",
                split=split_of_folder(folder) or split_of_folder(folder.parent),
                source="WD-CD",
                source_group=f"wd-cd-{scene}",
                sensor="optical",
                labels=(_TYPE,),
                masks=(Mask(mask, "damage", "wd-cd", "raster", mapping.mask_classes),)
                if mask
                else (),
                id_is_derived=True,
            )
        )
    return listing


def _mapping_above(folder: Path, tree: Tree) -> UserMapping | None:
    for home in (folder, *folder.parents):
        for path in tree.files_in(home):
            if path.stem.lower() in ("wd-cd", "mapping") and path.suffix.lower() in TABLE_SUFFIXES:
                return read_mapping(path)
    return None
