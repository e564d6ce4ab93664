"""Splitting assigned evidence into train, val and test, with related assets kept together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import UsageError
from groundlink.core.records import SPLITS, Failure, Split
from groundlink.curate.kin import Kin
from groundlink.curate.relations import (
    ASSETS,
    HAS_SPLIT,
    RULE_KINDS,
    Asset,
    Relation,
    connected,
    find_relations,
    read_assets,
    rule_relations,
)
from groundlink.curate.split_rules import SplitRule, read_rule
from groundlink.store.commit import Commit
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

SHARES: dict[Split, float] = {"train": 0.70, "val": 0.15, "test": 0.15}

_ASSIGNED = f"{ASSETS} where coalesce(event, source_split) is not null order by id"
_UNSPLIT = "event is not null and split is null"
_WAITING = f"{_UNSPLIT} and split_route is null"
_LEAST_INDEXED = 2000  # With fewer split assets than this, newcomers are compared with all.
_ROWS_AT_ONCE = 100_000
_TOO_LATE = (
    "and no asset ever changes its split. Ingest into a new store, without a split column, "
    "and run this `bundle` before `build`."
)


@dataclass(frozen=True)
class SplitReport:
    given: int = 0
    bridges: list[str] = field(default_factory=list)  # Related to two splits, so in neither.
    failed: list[Failure] = field(default_factory=list)


def seeded_order(seed: int, name: str) -> bytes:
    """A sort key that shuffles names, whatever else is in the list."""
    return hashlib.blake2b(f"{seed}:{name}".encode(), digest_size=8).digest()


def adopt_rule(store: Store, rule: SplitRule) -> None:
    """Split by `rule` from now on, unless the splits already given break it."""
    if rule == read_rule(store.snapshot()):
        return
    with store.commit("split") as commit:
        assets = commit.base.query(_ASSIGNED).to_pylist()
        if rule.by == "place" and assets and all(asset["lon"] is None for asset in assets):
            raise UsageError("No asset has a place to split by. Ingest lon and lat, or GeoTIFFs.")
        placed = {asset["id"]: asset for asset in assets if asset["split"]}
        for id_, asset in placed.items():
            if asset["event"] in rule.hold_out and asset["split"] != "test":
                raise UsageError(
                    f"{asset['event']} cannot be held out: {id_} is in {asset['split']}, "
                    f"{_TOO_LATE}"
                )
        for relation in rule_relations(list(placed.values()), rule):
            if len(parted := {placed[id_]["split"]: id_ for id_ in relation.assets}) > 1:
                where = " and ".join(f"{id_} is in {split}" for split, id_ in parted.items())
                raise UsageError(f"The store cannot be split by {rule.by}: {where}, {_TOO_LATE}")
        commit.put("split_rule", [{"name": "splits", **asdict(rule)}])


def split_newcomers(store: Store, seed: int, also: Sequence[Relation] = ()) -> SplitReport:
    """Give a split to each assigned asset that has none. No other asset moves."""
    while True:
        snapshot = store.snapshot()
        if not snapshot.count("assets", _WAITING):
            return SplitReport()
        waiting = snapshot.read("assets", ["id", "added"], where=_WAITING).sort_by("id")
        rule, filled = read_rule(snapshot), _filled(snapshot)
        kin = Kin(snapshot)
        assets = _concerned(snapshot, kin, rule, filled.total(), also)
        unsplit = {asset["id"] for asset in assets if not asset["split"]}
        relations, failed = find_relations(snapshot, assets, rule, unsplit)
        earlier = _last_splits(snapshot, unsplit)
        decided = _decide(assets, [*relations, *also], earlier, filled, rule, seed)
        del assets, relations  # A large store's take gigabytes.
        with store.commit("split") as commit:
            now = commit.base.read("assets", ["id", "added"], where=_WAITING)
            now = now.filter(pc.field("added") <= snapshot.number).sort_by("id")
            if now != waiting or read_rule(commit.base) != rule:
                continue  # Another writer edited or split some of them meanwhile.
            _write(commit, decided)
        if filled.total() + len(decided) >= _LEAST_INDEXED:
            kin.update(store.snapshot())  # So that the next newcomers do not pay for these.
        bridges = sorted(id_ for id_, split in decided.items() if split is None)
        return SplitReport(
            len(decided) - len(bridges), bridges, [*dict.fromkeys(kin.failed + failed)]
        )


def _filled(snapshot: Snapshot) -> Counter[tuple[str | None, str, Split]]:
    """How many assets of each event and kind each split has."""
    counted = (
        f"select event, kind, split, count(*) from ({ASSETS}) where split is not null group by all"
    )
    rows = zip(*snapshot.query(counted).to_pydict().values(), strict=True)
    return Counter({(event, kind, split): count for event, kind, split, count in rows})


def _concerned(
    snapshot: Snapshot, kin: Kin, rule: SplitRule, settled: int, also: Sequence[Relation]
) -> list[Asset]:
    """The assigned assets that have no split, and all others that may bear on them."""
    if settled < max(_LEAST_INDEXED, snapshot.count("assets", _UNSPLIT)):
        return snapshot.query(_ASSIGNED).to_pylist()
    kin.update(snapshot)
    unsplit = read_assets(snapshot, _UNSPLIT)
    named = {id_ for relation in also for id_ in relation.assets}
    others = [*kin.of(unsplit, rule), *(read_assets(snapshot, HAS_SPLIT, named) if named else ())]
    by_id = {asset["id"]: asset for asset in (*unsplit, *others)}
    return [by_id[id_] for id_ in sorted(by_id)]


def _write(commit: Commit, decided: Mapping[str, Split | None]) -> None:
    ids = list(decided)
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        rows = commit.base.read("assets", matching=("id", ids[start : start + _ROWS_AT_ONCE]))
        splits = [decided[id_] for id_ in rows["id"].to_pylist()]
        routes = ["splitter" if split else "bridge" for split in splits]
        rows = rows.drop_columns(["split", "split_route"])
        rows = rows.append_column("split", pa.array(splits, pa.string()))
        commit.put("assets", rows.append_column("split_route", pa.array(routes, pa.string())))


def _last_splits(snapshot: Snapshot, ids: Collection[str]) -> dict[str, Split]:
    """An asset loses its split when its event changes, but runs may have learnt from it there."""
    where = f"added <= {snapshot.number} and split is not null and not withdrawn"
    rows = snapshot.history("assets", ["id", "split", "added"], where=where, matching=("id", ids))
    return {row["id"]: row["split"] for row in rows.sort_by("added").to_pylist()}


def _decide(
    assets: list[Asset],
    relations: Sequence[Relation],
    earlier: Mapping[str, Split],
    sizes_so_far: Counter[tuple[str | None, str, Split]],
    rule: SplitRule,
    seed: int,
) -> dict[str, Split | None]:
    unsplit = {asset["id"]: asset for asset in assets if not asset["split"]}
    split_of = {asset["id"]: asset["split"] for asset in assets if asset["split"]}
    pulls: dict[str, set[Split]] = defaultdict(set, {i: {split} for i, split in earlier.items()})
    links: list[list[str]] = [[id_] for id_ in unsplit]
    by_rule: list[list[str]] = []
    for relation in relations:
        members = [id_ for id_ in relation.assets if id_ in unsplit]
        (by_rule if relation.kind in RULE_KINDS else links).append(members)
        splits = {split_of[id_] for id_ in relation.assets if id_ in split_of}
        for id_ in members:
            pulls[id_] |= splits
    for id_, asset in unsplit.items():
        if asset["event"] in rule.hold_out:
            pulls[id_].add("test")

    def pulled(group: list[str]) -> set[Split]:
        return set().union(*(pulls.get(id_, ()) for id_ in group))

    # A bridge takes its own relatives with it, but not all of its event or place.
    bridges = {id_ for group in connected(links) if len(pulled(group)) > 1 for id_ in group}
    bridges |= {id_ for id_, asset in unsplit.items() if asset["split_route"]}
    links += [[id_ for id_ in members if id_ not in bridges] for members in by_rule]

    def stratum(event: str | None, kind: str) -> tuple[str | None, ...]:
        return () if rule.by == "event" else (event, kind)

    def turn(group: list[str]) -> tuple[bool, int, bytes]:
        """Those with no choice come first, then the largest, so that small ones can even out."""
        return not pulled(group), -len(group), seeded_order(seed, group[0])

    filled: Counter[Any] = Counter()
    for (event, kind, part), size in sizes_so_far.items():
        filled[stratum(event, kind), part] += size
    decided: dict[str, Split | None] = {}
    for group in sorted(connected(links), key=turn):
        newcomers = [id_ for id_ in group if not unsplit[id_]["split_route"]]
        sizes = Counter(stratum(unsplit[id_]["event"], unsplit[id_]["kind"]) for id_ in newcomers)
        taken = pulled(group)
        split = None if len(taken) > 1 else taken.pop() if taken else _emptiest(sizes, filled)
        decided |= dict.fromkeys(newcomers, split)
        filled.update({(key, split): size for key, size in sizes.items()})
    return decided


def _emptiest(sizes: Counter[Any], filled: Counter[Any]) -> Split:
    """Train for what has no training data yet; else the split furthest below its share."""
    if any(not filled[key, "train"] for key in sizes):
        return "train"
    totals = {key: size + sum(filled[key, s] for s in SPLITS) for key, size in sizes.items()}
    return max(
        SPLITS,
        key=lambda split: sum(
            size * (SHARES[split] - filled[key, split] / totals[key]) for key, size in sizes.items()
        ),
    )
