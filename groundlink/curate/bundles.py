"""Composing event-context bundles (DisasterScope 3.2)."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.records import Failure
from groundlink.curate.splits import seeded_order, split_newcomers
from groundlink.store.marks import are_few, changed_assets, leave_mark, read_mark
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.tables import membership, values_in

Row = dict[str, Any]
Cell = tuple[str | None, str | None]  # An event and a split.
Shared = tuple[str, str, int]  # A scene's or segment's kind, id and number of bundles.

# The bundle column that holds each kind of observation. A text is only ever a bundle's post.
_COLUMN_OF = {"photo": "photo", "satellite": "scene", "segment": "segment", "text": "post"}
_READS = ("assets", "segments", "bundles")
_MEMBERS = ("anchor", "scene", "photo", "segment")
_MARK = "bundle"

_IN_ITS_CELL = "o.id = b.anchor and (o.event, o.split) is not distinct from (b.event, b.split)"
_LAPSED = f"select b.id from _bundles b anti join observations o on {_IN_ITS_CELL}"
# A bundle's photo is always its anchor.
_LOOSE = f"from observations o anti join _bundles b on {_IN_ITS_CELL} where o.kind in ?"
_USES = """
    select o.event, o.split, o.kind, o.id, coalesce(u.uses, 0) as uses
    from observations o left join (
        select event, split, 'satellite' as kind, scene as id, count(*) as uses
        from users group by all
        union all
        select event, split, 'segment', segment, count(*) from users group by all
    ) u on u.id = o.id and u.kind = o.kind
        and (u.event, u.split) is not distinct from (o.event, o.split)
"""


@dataclass(frozen=True)
class BundleReport:
    bundles: int
    added: int
    split: int  # How many assets were given a split.
    bridges: list[str]
    failed: list[Failure]  # Files that were split without being compared with others.
    snapshot: int


@dataclass(frozen=True)
class _Plan:
    standing: int
    lapsed: set[str]
    new: pa.Table


def bundle(store: Store, seed: int = 0) -> BundleReport:
    """Split and bundle what is new. Bundles that exist stay as they are."""
    splits = split_newcomers(store, seed)
    snapshot = store.snapshot()
    plan = _compose(snapshot, seed)
    if plan.lapsed or plan.new:
        with store.commit("bundle") as commit:
            before, now = snapshot.head.versions, commit.base.head.versions
            if any(before.get(table) != now.get(table) for table in _READS):
                plan = _compose(commit.base, seed)
            commit.end("bundles", [{"id": id_} for id_ in plan.lapsed])
            commit.put("bundles", plan.new)
        snapshot = store.snapshot(commit.number) if plan.lapsed or plan.new else commit.base
    leave_mark(snapshot, _MARK)
    return BundleReport(
        bundles=plan.standing + len(plan.new),
        added=len(plan.new),
        split=splits.given,
        bridges=splits.bridges,
        failed=splits.failed,
        snapshot=store.snapshot().number,
    )


def _compose(snapshot: Snapshot, seed: int) -> _Plan:
    stored, schema = snapshot.count("bundles"), TABLES["bundles"].schema
    if (scope := _scope(snapshot)) is None:
        return _Plan(stored, set(), schema.empty_table())
    lapsed = values_in(scope.query(_LAPSED), ["id"])
    loose = scope.query(_LOOSE, [list(_COLUMN_OF)])
    shared = _shared(snapshot, loose, lapsed)
    new = [schema.empty_table()]
    numbered = loose.append_column("row", pa.arange(0, len(loose)))
    cells = numbered.group_by(["event", "split"], use_threads=False).aggregate([("row", "list")])
    for event, split, rows in zip(*(column.to_pylist() for column in cells.columns), strict=True):
        bundles = _fill_cell(loose.take(rows).to_pylist(), shared[event, split], seed)
        new.append(pa.Table.from_pylist(list(bundles), schema))
    return _Plan(stored - len(lapsed), lapsed, _named(snapshot, pa.concat_tables(new), lapsed))


def _scope(snapshot: Snapshot) -> Snapshot | None:
    """The part of the store, if any, where a bundle may have lapsed or be wanting."""
    mark = read_mark(snapshot, _MARK)
    if mark is None or (ids := changed_assets(snapshot, mark)) is None:
        return snapshot
    ids |= values_in(snapshot.changes("segments", mark.snapshot, ["id"]), ["id"])
    ids |= values_in(snapshot.changes("bundles", mark.snapshot, _MEMBERS), _MEMBERS)
    if not ids:
        return None
    ids |= values_in(snapshot.read("segments", ["id"], matching=("asset", ids)), ["id"])
    # A bundle that lapses sets its other members free.
    ids |= values_in(snapshot.read("bundles", _MEMBERS, matching=("anchor", ids)), _MEMBERS)
    if not are_few(snapshot, len(ids)):
        return snapshot
    scope = snapshot.about(ids, ["id", "kind", "event", "split", "sha256"])
    ids |= values_in(scope.read("segments", ["id"]), ["id"])
    ids |= values_in(scope.read("assets", ["id"]), ["id"])
    return scope.narrowed(bundles=snapshot.read("bundles", matching=("anchor", ids)))


def _shared(snapshot: Snapshot, loose: pa.Table, lapsed: set[str]) -> dict[Cell, list[Shared]]:
    """For the cells with loose evidence, all that several bundles may share, and its uses."""
    shared: dict[Cell, list[Shared]] = defaultdict(list)
    # Unassigned photos and texts are paired with nothing, so they alone need no shelf.
    lonely = pc.field("split").is_null() & pc.field("kind").isin(["photo", "text"])
    paired = loose.filter(~lonely).group_by(["event"]).aggregate([])["event"].to_pylist()
    if not paired:
        return shared
    where = " or ".join(
        [*membership("event", filter(None, paired)), *(["event is null"] * (None in paired))]
    )
    columns = ["id", "kind", "event", "split", "sha256"]
    kinds = f"kind in ('satellite', 'video', 'audio') and ({where})"
    scope = snapshot.narrowed(assets=snapshot.read("assets", columns, where=kinds))
    gone = " or ".join(membership("id", lapsed)) or "false"
    columns = ["event", "split", "scene", "segment"]
    users = snapshot.read("bundles", columns, where=f"({where}) and not ({gone})")
    counted = scope.query(_USES, users=users).to_pydict().values()
    for event, split, kind, id_, uses in zip(*counted, strict=True):
        shared[event, split].append((kind, id_, uses))
    return shared


def _named(snapshot: Snapshot, rows: pa.Table, lapsed: set[str]) -> pa.Table:
    """A bundle takes its anchor's id, unless an imported bundle had the name first."""
    wanted = rows["id"].to_pylist()

    def taken(ids: Collection[str]) -> set[str]:
        matching = ("id", ids) if are_few(snapshot, len(ids)) else None
        return values_in(snapshot.read("bundles", ["id"], matching=matching), ["id"]) - lapsed

    clashing = taken(wanted).intersection(wanted)
    if not clashing:
        return rows
    given = set(wanted)
    for position, id_ in enumerate(wanted):
        if id_ in clashing:
            while id_ in given or taken([id_]):
                id_ += "+"
            given.add(id_)
            wanted[position] = id_
    return rows.set_column(0, "id", pa.array(wanted))


def _fill_cell(loose: list[Row], shared: list[Shared], seed: int) -> Iterator[Row]:
    """Bundles for those observations of one event and split that are in none."""
    uses = Counter({id_: used for _, id_, used in shared})
    shelves: dict[str, list[tuple[int, bytes, str]]] = {"satellite": [], "segment": []}
    # Evidence with no split has no event, or bridges two splits: nothing may be paired with it.
    if loose[0]["split"] is not None:
        for kind, id_, used in shared:
            heapq.heappush(shelves[kind], (used, seeded_order(seed, id_), id_))

    def photos_first(observation: Row) -> tuple[bool, bytes]:
        return observation["kind"] != "photo", seeded_order(seed, observation["id"])

    for anchor in sorted(loose, key=photos_first):
        if uses[anchor["id"]]:
            continue
        row = {
            "id": anchor["id"],
            "anchor": anchor["id"],
            "event": anchor["event"],
            "split": anchor["split"],
            "post": anchor["asset"],
            "origin": "composed",
            "seed": seed,
            _COLUMN_OF[anchor["kind"]]: anchor["id"],
        }
        for kind, shelf in shelves.items():
            if anchor["kind"] == "photo" and shelf:
                # Taking the least used first spreads reuse evenly.
                used, order, id_ = shelf[0]
                heapq.heapreplace(shelf, (used + 1, order, id_))
                uses[id_] += 1
                row[_COLUMN_OF[kind]] = id_
        yield row
