"""xBD (Gupta et al. 2019): <split>/images and <split>/labels, with building polygons in JSON."""

from collections import Counter
from pathlib import Path
from typing import Any

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Split
from groundlink.core.taxonomy import builtin_mapping, hazard_of
from groundlink.ingest.context import Context
from groundlink.ingest.entries import Entry, Label, Listing, Mask
from groundlink.ingest.folders import Tree
from groundlink.ingest.layouts.common import (
    by_tile,
    quarter_grade,
    register_events,
    skip_unpaired,
    split_of_folder,
)
from groundlink.ingest.values import parse_time
from groundlink.media.parts import Box

LICENCE = "CC-BY-NC-SA-4.0"
GRADES = ("no-damage", "minor-damage", "major-damage", "destroyed")
_CLASSES = {"0": "background"} | {str(n): grade for n, grade in enumerate(GRADES, 1)}
_SPLITS: dict[str, Split] = {"tier1": "train", "tier3": "train", "hold": "val"}


def read(folder: Path, tree: Tree, context: Context) -> Listing | None:
    images, labels = tree.child(folder, "images"), tree.child(folder, "labels")
    posts = by_tile(tree.files_in(images), "_post_disaster")
    polygons = {path.stem: path for path in tree.files_in(labels) if path.suffix == ".json"}
    if not (images and labels and any(f"{tile}_post_disaster" in polygons for tile in posts)):
        return None
    pres = by_tile(tree.files_in(images), "_pre_disaster")
    # The rasters in `targets` are drawn from the polygons.
    listing = Listing(claimed={labels, folder / "targets", *posts.values(), *pres.values()})
    skip_unpaired(listing, pres, posts)
    hazards = {}
    for tile, post in posts.items():
        event = tile.rpartition("_")[0] or None
        damage, buildings = (polygons.get(f"{tile}_{at}_disaster") for at in ("post", "pre"))
        try:
            facts = context.files.open(damage).note("xbd", _summary) if damage else {}
            if buildings:  # Found now, damage to it would otherwise stop a training run.
                context.files.open(buildings).note("xbd", _summary)
        except EvidenceError as error:
            listing.fail(error)
            continue
        if event and facts.get("hazard"):
            hazards[event] = hazard_of(facts["hazard"])
        amounts = facts.get("buildings", {})
        grade = quarter_grade(amounts, GRADES) or ("un-classified" if amounts else None)
        footprint, lon, lat = facts.get("place") or (None, None, None)
        listing.entries.append(
            Entry(
                id=tile,
                listed_at=str(post),
                path=post,
                pre_path=pres.get(tile),
                kind="satellite",
                event=event,
                split=_SPLITS.get(folder.name.lower()) or split_of_folder(folder),
                source="xBD",
                source_group=tile,
                licence=LICENCE,
                sensor="optical",
                captured_at=parse_time(facts["time"]) if facts.get("time") else None,
                lon=lon,
                lat=lat,
                footprint=footprint,
                extra={"buildings": str(sum(amounts.values()))} if damage else {},
                labels=(Label.mapped(builtin_mapping("xbd"), "severity", grade),) if grade else (),
                masks=tuple(
                    Mask(path, task, "xbd", "xbd-polygons", _CLASSES)
                    for task, path in (("damage", damage), ("buildings", buildings))
                    if path
                ),
            )
        )
    register_events(listing, "xBD", hazards)
    return listing


def _summary(path: Path) -> dict[str, Any]:
    from groundlink.media.xbd import XbdLabels

    labels = XbdLabels.read(path)
    time, georef = labels.metadata.capture_date, labels.georef()
    try:
        return {
            "buildings": Counter(building.grade or "" for building in labels.in_pixels),
            "hazard": labels.metadata.disaster_type,
            "time": parse_time(time).isoformat() if time else None,
            "place": georef.locate(Box(0, 0, *labels.size)) if georef else None,
        }
    except ValueError as error:
        raise EvidenceError(path, f"its capture_date {error}") from error
