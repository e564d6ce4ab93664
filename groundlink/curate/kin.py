"""Finding the few split assets that newcomers may be related to, without reading the others.

Pictures and texts cannot be looked up by value, so their shapes and beginnings are kept in an
index, which is a cache. It only proposes: `find_relations` decides.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import StoreError
from groundlink.core.records import Failure
from groundlink.curate.fingerprints import read_fingerprints
from groundlink.curate.near_duplicates import SIDE, ShapeIndex
from groundlink.curate.packs import Packs
from groundlink.curate.relations import (
    COLUMNS,
    HAS_SPLIT,
    Asset,
    cells,
    pictures_of,
    read_assets,
    shapes_of,
)
from groundlink.curate.repeated_text import beginning
from groundlink.curate.split_rules import SplitRule
from groundlink.store.folder import CACHE
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import membership

FILE = f"{CACHE}/fingerprints/kin-{SIDE}.arrow"

_ASSETS_AT_ONCE = 50_000
_GROWTH_BEFORE_RETRAINING = 4
_BYTES = ("sha256", "pre_sha256")
_DECIDING_SPLIT = ("event", "split", "source_split")


@dataclass
class _Index:
    """Of every asset with a split, up to the snapshot of `stamp`. Some may since have changed."""

    stamp: str = ""
    fitted_to: int = 0  # The number of frames when `shapes` was made.
    shapes: ShapeIndex | None = None
    frames: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    beginnings: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    sayers: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    unread: list[str] = field(default_factory=list)  # Assets with a file to try again.


class Kin:
    """The index is read on the first `update`. `failed` are the files that it lacks."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.failed: list[Failure] = []

    @cached_property
    def _packs(self) -> Packs:
        return Packs(self._snapshot.folder)

    @cached_property
    def _index(self) -> _Index:
        return self._load()

    def update(self, snapshot: Snapshot) -> None:
        """Take in the assets that this snapshot has split since the index was last brought up."""
        self._snapshot = snapshot
        if (since := snapshot.follows(self._index.stamp)) is None:
            self._index, since = _Index(), 0
        index = self._index
        due = " or ".join([f"added > {since}", *membership("id", index.unread)])
        if not snapshot.count("assets", due):  # This reads far less than the next condition does.
            return
        assets = snapshot.read("assets", COLUMNS, where=f"{HAS_SPLIT} and ({due})")
        if len(assets):
            self._add(assets)
            index.stamp = snapshot.stamp
            self._save()

    def of(self, newcomers: Sequence[Asset], rule: SplitRule) -> list[Asset]:
        """Split assets, among which each newcomer meets every split that it is related to."""
        beginnings = [key for asset in newcomers if (key := beginning(asset["text"])) is not None]
        said = pc.is_in(pa.array(self._index.beginnings), pa.array(beginnings, pa.int64()))
        contents = {asset[name] for asset in newcomers for name in _BYTES} - {None}
        families = {asset["parent"] or asset["id"] for asset in newcomers}
        ids = {
            *self._index.sayers.filter(said).to_pylist(),
            *(asset["parent"] for asset in newcomers if asset["parent"]),
            *self._one_of_each(
                _BYTES, contents | self._copied(newcomers), "part", "pre_part", "kind"
            ),
            *self._one_of_each(["source_group"], {a["source_group"] for a in newcomers}),
            *self._one_of_each(["parent"], families),
            *self._on_the_same_ground(newcomers),
            *self._by_rule(newcomers, rule),
        }
        return read_assets(self._snapshot, HAS_SPLIT, ids)

    def _one_of_each(self, columns: Sequence[str], values: set[str], *apart: str) -> list[str]:
        """Of the assets with one of these values, those that are alike count only once."""
        tests = [test for name in columns for test in membership(name, values - {None})]
        if not tests:
            return []
        alike = list({*columns, *apart, *_DECIDING_SPLIT})
        where = f"{HAS_SPLIT} and ({' or '.join(tests)})"
        rows = self._snapshot.read("assets", ["id", *alike], where=where)
        return rows.group_by(alike).aggregate([("id", "min")])["id_min"].to_pylist()

    def _copied(self, newcomers: Sequence[Asset]) -> set[str]:
        """The contents that show one of the newcomers' pictures."""
        if self._index.shapes is None or not (pictures := list(pictures_of(newcomers))):
            return set()
        packs = self._packs
        prints, _, _ = read_fingerprints(self._snapshot, pictures, packs)
        copies = packs.find(self._index.shapes.copies_of(prints, packs.find))
        return set(copies.column(np.arange(len(copies)), "content").to_pylist())

    def _on_the_same_ground(self, newcomers: Sequence[Asset]) -> list[str]:
        if not (footprints := [a["footprint"] for a in newcomers if a["footprint"]]):
            return []
        import shapely

        where = f"{HAS_SPLIT} and footprint is not null and footprint != ''"
        rows = self._snapshot.read("assets", ["id", "footprint"], where=where)
        tree = shapely.STRtree(shapes_of(footprints))
        near = tree.query(shapes_of(rows["footprint"].to_pylist()))[0]
        return rows["id"].take(np.unique(near)).to_pylist()

    def _by_rule(self, newcomers: Sequence[Asset], rule: SplitRule) -> list[str]:
        if rule.by == "event":
            return self._one_of_each(["event"], {asset["event"] for asset in newcomers})
        if rule.by != "place":
            return []
        where = f"{HAS_SPLIT} and lon is not null and lat is not null"
        rows = self._snapshot.read("assets", ["id", "lon", "lat", *_DECIDING_SPLIT], where=where)
        theirs = cells(rows["lon"].to_numpy(), rows["lat"].to_numpy(), rule.cell_km)
        places = np.array([(a["lon"], a["lat"]) for a in newcomers], float)
        lon, lat = places[~np.isnan(places).any(axis=1)].T
        ours = cells(lon, lat, rule.cell_km)
        rows = rows.append_column("cell", pa.array(theirs)).filter(np.isin(theirs, ours))
        firsts = rows.group_by(["cell", *_DECIDING_SPLIT]).aggregate([("id", "min")])
        return firsts["id_min"].to_pylist()

    def _add(self, assets: pa.Table) -> None:
        index, packs = self._index, self._packs
        keys, index.unread, self.failed = [np.empty(0, np.int64)], [], []
        for some in _slices(assets):
            holders = pictures_of(some)
            prints, _, failed = read_fingerprints(self._snapshot, list(holders), packs)
            keys.append(prints.keys)
            self.failed += failed.values()
            index.unread += [id_ for picture in failed for id_ in holders[picture]]
            said = {a["id"]: key for a in some if (key := beginning(a["text"])) is not None}
            index.beginnings = np.append(index.beginnings, np.fromiter(said.values(), np.int64))
            index.sayers = pa.concat_arrays([index.sayers, pa.array(list(said), pa.string())])
        new = np.unique(np.concatenate(keys))
        known = pc.is_in(pa.array(index.frames), pa.array(new)).to_numpy(zero_copy_only=False)
        new = np.setdiff1d(new, index.frames[known])
        index.frames = np.append(index.frames, new)
        if len(index.frames) > _GROWTH_BEFORE_RETRAINING * index.fitted_to:
            index.shapes, index.fitted_to, new = None, len(index.frames), index.frames
        if len(frames := packs.find(new)):
            index.shapes = ShapeIndex.adding(index.shapes, frames)

    def _load(self) -> _Index:
        try:
            with pa.OSFile(str(self._snapshot.folder.path(FILE))) as file:
                row = pa.ipc.open_file(file).read_all()
        except (OSError, pa.ArrowException):
            return _Index()
        kept = {name: row[name][0] for name in row.column_names}
        frames, shapes = kept["frames"].values.to_numpy(), kept["shapes"].values.to_numpy()
        if not self._packs.hold(frames):  # Some have been deleted.
            return _Index()
        return _Index(
            kept["stamp"].as_py(),
            kept["fitted_to"].as_py(),
            ShapeIndex.from_bytes(shapes) if len(shapes) else None,
            frames,
            kept["beginnings"].values.to_numpy(),
            kept["sayers"].values,
            kept["unread"].as_py(),
        )

    def _save(self) -> None:
        index, folder = self._index, self._snapshot.folder
        lists = {
            "shapes": index.shapes.to_bytes() if index.shapes else np.empty(0, np.uint8),
            "frames": index.frames,
            "beginnings": index.beginnings,
            "sayers": index.sayers,
            "unread": pa.array(index.unread, pa.string()),
        }
        row = pa.table(
            {name: pa.LargeListArray.from_arrays([0, len(v)], v) for name, v in lists.items()}
            | {"stamp": [index.stamp], "fitted_to": [index.fitted_to]}
        )
        with suppress(OSError, StoreError), folder.scratch() as scratch:
            with pa.ipc.new_file(str(scratch), row.schema) as writer:
                writer.write_table(row)
            folder.publish(scratch, FILE)


def _slices(assets: pa.Table) -> Iterator[list[Asset]]:
    for start in range(0, len(assets), _ASSETS_AT_ONCE):
        yield assets.slice(start, _ASSETS_AT_ONCE).to_pylist()
