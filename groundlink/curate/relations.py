"""What it means for assets to be related. The splitter and the audit both go by this."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from groundlink.core.geo import EARTH_RADIUS_KM
from groundlink.core.records import Failure
from groundlink.curate.fingerprints import Picture, read_fingerprints
from groundlink.curate.near_duplicates import near_duplicate_pairs
from groundlink.curate.packs import Packs
from groundlink.curate.repeated_text import repeats
from groundlink.curate.split_rules import SplitRule
from groundlink.store.snapshot import Snapshot

Asset = dict[str, Any]

COLUMNS = (
    *("id", "event", "kind", "split", "source_split", "split_route", "source_group", "parent"),
    *("sha256", "part", "path", "pre_sha256", "pre_part", "pre_path", "linked", "duration"),
    *("has_video", "text", "lon", "lat", "footprint"),
)
# A source's split counts with no event too: masks are learnt by it, and it holds once assigned.
HAS_SPLIT = (
    "(event is null and source_split is not null or event is not null and split is not null)"
)
ASSETS = f"""
    select * exclude (source_split) replace (
        case when event is null then source_split else split end as split
    ) from (select {", ".join(COLUMNS)} from _assets) assets
"""
RULE_KINDS = ("same_event", "same_place")

# Of the smaller footprint. Neighbouring tiles share a sliver, through rounding and projection.
_LEAST_OVERLAP = 0.02
_FOOTPRINTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Relation:
    """Assets of which each is directly related to every other."""

    kind: str
    assets: Sequence[str]


def read_assets(snapshot: Snapshot, where: str, ids: Collection[str] | None = None) -> list[Asset]:
    """Rows of `ASSETS`, in order. `where` is a condition on the stored table."""
    rows = snapshot.read(
        "assets", COLUMNS, where=where, matching=None if ids is None else ("id", ids)
    )
    return snapshot.narrowed(assets=rows).query(f"{ASSETS} order by id").to_pylist()


def find_relations(
    snapshot: Snapshot,
    assets: Sequence[Asset],
    rule: SplitRule,
    new: Collection[str] | None = None,
) -> tuple[list[Relation], list[Failure]]:
    """The relations among rows of `ASSETS`, and the files that could not be compared.

    With `new`, pictures are compared only where one of the two belongs to those assets.
    """
    copies, failed = _copies(snapshot, assets, new)
    relations = [
        *_sharing((key, a["id"]) for a in assets for key in _keys(a)),
        *copies,
        *_overlaps(assets),
        *(Relation("repeated_text", ids) for ids in repeats(assets)),
        *rule_relations(assets, rule),
    ]
    return relations, failed


def rule_relations(assets: Sequence[Asset], rule: SplitRule) -> Iterator[Relation]:
    """What a split by event or by place keeps together besides."""
    if rule.by == "event":
        yield from _sharing((("same_event", a["event"]), a["id"]) for a in assets)
    elif rule.by == "place":
        placed = [a for a in assets if a["lon"] is not None and a["lat"] is not None]
        lon, lat = (np.array([a[name] for a in placed], float) for name in ("lon", "lat"))
        squares = zip(cells(lon, lat, rule.cell_km).tolist(), placed, strict=True)
        yield from _sharing((("same_place", cell), a["id"]) for cell, a in squares)


def connected(groups: Iterable[Sequence[str]]) -> list[list[str]]:
    """The sets that remain when groups with a member in common are joined."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet()
    for group in groups:
        for member in group:
            joined.add(member)
            joined.merge(group[0], member)
    return sorted(sorted(members) for members in joined.subsets())


def _keys(asset: Asset) -> Iterator[tuple[str, str | None]]:
    if asset["kind"] != "text":  # A text's hash is that of its words, which may be just "help".
        yield "same_bytes", asset["sha256"]
        yield "same_bytes", asset["pre_sha256"]
    yield "same_source_group", asset["source_group"]
    yield "same_parent", asset["parent"] or asset["id"]


def _sharing(keyed: Iterable[tuple[tuple[str, Any], str]]) -> Iterator[Relation]:
    firsts: dict[str, dict[Any, str]] = defaultdict(dict)  # Most values have no second holder.
    holders: dict[tuple[str, Any], set[str]] = defaultdict(set)
    for (kind, value), id_ in keyed:
        if value is not None and (first := firsts[kind].setdefault(value, id_)) != id_:
            holders[kind, value].update((first, id_))
    return (Relation(kind, sorted(ids)) for (kind, _), ids in holders.items())


def cells(lon: np.ndarray, lat: np.ndarray, side_km: float) -> np.ndarray:
    """Numbers for the squares of a grid whose rows follow the parallels."""
    degrees = math.degrees(side_km / EARTH_RADIUS_KM)
    row = np.floor(lat / degrees)
    shrinking = np.cos(np.radians((row + 0.5) * degrees))
    return row.astype(np.int64) * 2**32 + np.floor(lon * shrinking / degrees).astype(np.int64)


def pictures_of(assets: Iterable[Asset]) -> dict[Picture, list[str]]:
    """Each picture or video, with the assets that hold it."""
    holders: dict[Picture, list[str]] = defaultdict(list)
    for a in assets:
        if a["kind"] in ("photo", "satellite") or a["has_video"]:
            duration = a["duration"] or 0.0 if a["has_video"] else None
            holders[Picture(a["sha256"], a["part"], a["path"], a["linked"], duration)] += [a["id"]]
        if a["pre_sha256"]:
            pre = Picture(a["pre_sha256"], a["pre_part"], a["pre_path"], a["linked"])
            holders[pre] += [a["id"]]
    return holders


def _copies(
    snapshot: Snapshot, assets: Sequence[Asset], new: Collection[str] | None
) -> tuple[list[Relation], list[Failure]]:
    holders = pictures_of(assets)
    fresh = np.array([new is None or any(id_ in new for id_ in ids) for ids in holders.values()])
    if not fresh.any() or len(holders) < 2:
        return [], []
    pictures = list(holders)
    prints, owners, failed = read_fingerprints(snapshot, pictures, Packs(snapshot.folder))
    pairs = near_duplicate_pairs(prints, owners, fresh[owners])
    relations = []
    for first, second in np.unique(owners[pairs], axis=0).tolist():
        one, other = pictures[first], pictures[second]
        kind = "near_duplicate" if one.duration is other.duration is None else "video_frame"
        if len(ids := sorted({*holders[one], *holders[other]})) > 1:
            relations.append(Relation(kind, ids))
    return relations, list(dict.fromkeys(failed.values()))


def shapes_of(footprints: Sequence[str]) -> np.ndarray:
    import shapely

    return shapely.make_valid(shapely.from_wkt(np.array(footprints, object)))


def _overlaps(assets: Sequence[Asset]) -> Iterator[Relation]:
    holders = defaultdict(list)
    for asset in assets:
        if asset["footprint"] and asset["kind"] == "satellite":
            holders[asset["footprint"]].append(asset["id"])
    if not holders:
        return
    import shapely

    ids = list(holders.values())
    yield from (Relation("overlapping_footprints", same) for same in ids if len(same) > 1)
    shapes = shapes_of(list(holders))
    areas, tree = shapely.area(shapes), shapely.STRtree(shapes)
    for start in range(0, len(shapes), _FOOTPRINTS_AT_ONCE):
        pairs = tree.query(shapes[start : start + _FOOTPRINTS_AT_ONCE]) + np.array([[start], [0]])
        first, second = pairs[:, pairs[0] < pairs[1]]
        shared = shapely.area(shapely.intersection(shapes[first], shapes[second]))
        overlapping = shared > _LEAST_OVERLAP * np.minimum(areas[first], areas[second])
        for one, other in zip(first[overlapping], second[overlapping], strict=True):
            yield Relation("overlapping_footprints", ids[one] + ids[other])
