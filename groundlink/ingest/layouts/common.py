"""What several layouts share."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.core.records import SPLITS, Split
from groundlink.core.taxonomy import hazard_named_in
from groundlink.ingest.entries import EventFacts, Listing
from groundlink.ingest.manifest import SPLIT_WORDS
from groundlink.ingest.names import is_media_name
from groundlink.ingest.tables import Table, TableRow, read_table
from groundlink.ingest.values import given


def by_tile(files: Iterable[Path], ending: str = "") -> dict[str, Path]:
    """Images by their name without `ending`, for those that have it."""
    return {
        path.stem.removesuffix(ending): path
        for path in files
        if path.stem.endswith(ending) and is_media_name(path.name)
    }


def split_of_folder(folder: Path) -> Split | None:
    return SPLIT_WORDS.get(folder.name.lower())


def most_held_out(splits: Iterable[Split]) -> Split | None:
    """An item that lists put in several splits must not train."""
    return max(splits, key=SPLITS.index, default=None)


def quarter_grade(amounts: Mapping[str, int], grades: Sequence[str]) -> str | None:
    """The worst of `grades`, which run from least to most damage, that a quarter reach."""
    total, reached = sum(amounts.get(grade, 0) for grade in grades), 0
    for grade in reversed(grades):
        reached += amounts.get(grade, 0)
        if total and 4 * reached >= total:
            return grade
    return None


def register_events(listing: Listing, dataset: str, hazards: Mapping[str, str]) -> None:
    """Add the events of a listing. `hazards` stands in where an event's name tells none."""
    names = dict.fromkeys(entry.event for entry in listing.entries if entry.event)
    listing.events += [
        EventFacts(name, dataset, hazard=hazard_named_in(name) or hazards.get(name), inferred=True)
        for name in names
    ]


def skip_unpaired(listing: Listing, pres: Mapping[str, Path], posts: Mapping[str, Path]) -> None:
    for tile in sorted(pres.keys() - posts.keys()):
        listing.skip(pres[tile], "this pre image has no post image.")


def image_rows(
    path: Path, columns: Sequence[str], listing: Listing
) -> Iterator[tuple[Table, TableRow]]:
    """The rows of one of QCRI's tables that name an image. What cannot be read is failed."""
    listing.claimed.add(path)
    try:
        table = read_table(path, columns, ("image_path",))
    except EvidenceError as error:
        listing.fail(error)
        return
    listing.failed += table.failed
    for row in table.rows:
        if given(row.cells.get("image_path")):
            yield table, row
        else:
            listing.fail(EvidenceError(table.name_row(row), "it has no image_path. Give one."))


def posting_day(image: Path) -> str | None:
    """QCRI's collections file each image under the day of its post, as in 31_5_2017."""
    match = re.fullmatch(r"(\d\d?)_(\d\d?)_(\d{4})", image.parent.name)
    return f"{match[3]}-{match[2]:0>2}-{match[1]:0>2}" if match else None
