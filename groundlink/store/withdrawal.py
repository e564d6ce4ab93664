"""Withdrawing evidence, erasing it, and taking a withdrawal back."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.errors import StoreError, UsageError
from groundlink.store.commit import Commit
from groundlink.store.folder import CACHE
from groundlink.store.schema import TABLES
from groundlink.store.schema.table import Ties
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.tables import any_among, delete_rows, update_rows, values_in
from groundlink.store.upkeep import empty_cache, scrub
from groundlink.store.withdrawn import Withdrawal, Withdrawn

_BYTES = ("sha256", "pre_sha256")


def withdraw(store: Store, ids: Sequence[str], reason: str | None) -> Withdrawn:
    """Hide these assets from every snapshot. The result also covers those hidden before."""
    with store.commit("withdraw") as commit:
        _require_ties(commit.base)
        standing = commit.withdrawn
        new = _trace(commit, [id_ for id_ in ids if id_ not in standing.by_id], reason)
        everything = Withdrawn([*standing.all, *new])
        named = {everything.by_id[id_].id: everything.by_id[id_] for id_ in ids}
        explained = [
            replace(w, reason=reason) for w in named.values() if reason not in (None, w.reason)
        ]
        _save(commit, [*new, *explained])
        if new:
            _hide(commit, everything)
    return Withdrawn(named.values())


def purge(store: Store, ids: Sequence[str], runs: Collection[str]) -> None:
    """Erase withdrawn assets, and the weights of `runs`. Each step can be run again."""
    with store.commit("purge") as commit:
        chosen = _standing(commit, ids)
        if weights := _forget_weights(commit, runs):
            chosen.all[0].contents += sorted(weights)
            _save(commit, chosen.all[:1])
        for name, _, rows in _reached(commit, chosen):
            if len(gone := rows.filter(pc.field("reached"))):
                delete_rows(commit.dataset(name), gone)
                commit.merge(name)
        _forget_loose_files(commit)
        # An index follows ended rows, but not deleted ones, and the next step may never run.
        commit.base.folder.remove([CACHE])
    with store.commit("purged") as commit:
        chosen = _standing(commit, ids)
        commit.discard(chosen.contents)
        scrub(commit.base)
        _save(commit, [replace(w, purged_at=commit.time) for w in chosen.all if not w.purged_at])
    with store.commit("purged") as commit:
        empty_cache(commit.base)  # A job may have started between the two commits.


def reinstate(store: Store, ids: Sequence[str]) -> Withdrawn:
    """Lift the withdrawals that keep these assets out, and return them."""
    with store.commit("reinstate") as commit:
        _require_ties(commit.base)
        barred, named = set(_standing(commit, ids).by_bytes), set(ids)
        lifted: list[Withdrawal] = []
        kept: list[Withdrawal] = []
        for w in commit.withdrawn.all:
            bars = barred.intersection(w.barred) or named.intersection((*w.assets, *w.aliases))
            (lifted if bars else kept).append(w)
        commit.end("withdrawals", [{"id": w.id} for w in lifted])
        _hide(commit, Withdrawn(kept))
    return Withdrawn(lifted)


def _require_ties(snapshot: Snapshot) -> None:
    if unknown := [t for t in snapshot.head.versions if t not in TABLES or not TABLES[t].ties]:
        raise StoreError(
            f"{snapshot.folder.address}: this groundlink cannot tell which rows of "
            f"{', '.join(unknown)} belong to an asset, so it changed nothing. Upgrade groundlink."
        )


def _standing(commit: Commit, ids: Sequence[str]) -> Withdrawn:
    by_id = commit.withdrawn.by_id
    if unknown := [id_ for id_ in ids if id_ not in by_id]:
        raise UsageError(
            f"Not withdrawn: {', '.join(unknown)}. The `withdrawals` view lists what is."
        )
    return Withdrawn({by_id[id_].id: by_id[id_] for id_ in ids}.values())


def _save(commit: Commit, withdrawals: Sequence[Withdrawal]) -> None:
    commit.put("withdrawals", [asdict(withdrawal) for withdrawal in withdrawals])


def _history(commit: Commit, table: str, columns: Sequence[str]) -> pa.Table:
    """Every version of every row, hidden or not."""
    dataset = commit.current(table)
    if dataset is None:
        empty = TABLES[table].stored_schema.empty_table().select(columns)
        return empty.append_column("_rowid", pa.array([], pa.uint64()))
    return dataset.to_table(columns=list(columns), with_row_id=True)


def _trace(commit: Commit, ids: Sequence[str], reason: str | None) -> list[Withdrawal]:
    """A withdrawal for each id, with all that has its bytes or was cut from them."""
    if not ids:
        return []
    assets = _history(commit, "assets", ["id", "parent", "ended", *_BYTES])
    assets = assets.append_column("family", pc.coalesce(assets["parent"], assets["id"]))
    segments = _history(commit, "segments", ["id", "asset"])

    def rows_with(table: pa.Table, columns: Sequence[str], values: Collection[str]) -> list[dict]:
        return table.filter(any_among(table, columns, values)).to_pylist()

    family_of = {row["id"]: row["asset"] for row in rows_with(segments, ["id"], ids)}
    for row in rows_with(assets, ["id", "family"], ids):
        family_of |= dict.fromkeys((row["id"], row["family"]), row["family"])
    if unknown := [id_ for id_ in ids if id_ not in family_of]:
        raise UsageError(
            f"No snapshot has an asset {', '.join(map(repr, unknown))}, so nothing was withdrawn. "
            "Give ids from the `assets` view."
        )
    named = {family_of[id_] for id_ in ids}
    barred = values_in(assets.filter(any_among(assets, ["family"], named)), ["sha256"])
    related = named | values_in(assets.filter(any_among(assets, _BYTES, barred)), ["family"])
    members, holders, cuts = defaultdict(list), defaultdict(set), defaultdict(list)
    for row in rows_with(assets, ["family"], related):
        members[row["family"]].append(row)
        for column in _BYTES:
            holders[row[column]].add(row["family"])
    for row in rows_with(segments, ["asset"], related):
        cuts[row["asset"]].append(row["id"])

    withdrawals = []
    for name in sorted(named):
        own = {row["sha256"] for row in members[name]} - {None}
        alike = {family for sha256 in own for family in holders[sha256]}
        whole = {name} | {family for family in alike if _goes_whole(members[family], own)}
        rows = {row["id"] for family in whole for row in members[family]}
        aliases = (whole | {id_ for family in whole for id_ in cuts[family]}) - rows
        withdrawals.append(
            Withdrawal(name, reason, commit.time, None, sorted(rows), sorted(aliases), sorted(own))
        )
    _note_contents(commit, withdrawals)
    return withdrawals


def _goes_whole(versions: Sequence[dict], barred: set[str]) -> bool:
    """An asset that has been given other bytes since loses only its versions with these."""
    live = [row for row in versions if row["ended"] is None]
    tainted = [any(row[column] in barred for column in _BYTES) for row in live or versions]
    return any(tainted) if live else all(tainted)


def _note_contents(commit: Commit, withdrawals: Sequence[Withdrawal]) -> None:
    by_key = defaultdict(list)
    for withdrawal in withdrawals:
        for key in (*withdrawal.assets, *withdrawal.aliases, *withdrawal.barred):
            by_key[key].append(withdrawal.id)
    contents: defaultdict[str, set[str]] = defaultdict(set)
    for _, ties, rows in _reached(commit, Withdrawn(withdrawals)):
        for row in rows.filter(pc.field("reached")).to_pylist() if ties.held else ():
            for column in (*ties.assets, *ties.objects):
                for id_ in by_key.get(row[column], ()):
                    contents[id_].update(filter(None, (row[held] for held in ties.held)))
    for withdrawal in withdrawals:
        withdrawal.contents = sorted(contents[withdrawal.id])


def _reached(commit: Commit, withdrawn: Withdrawn) -> Iterator[tuple[str, Ties, pa.Table]]:
    """Each tied table's rows, with a column `reached` that says which of them go."""
    tied = []
    lost = set(withdrawn.contents)
    for name, table in TABLES.items():
        if (ties := table.ties) and (columns := [*ties.assets, *ties.held, *ties.contents]):
            rows = _history(commit, name, [*dict.fromkeys(columns), "withdrawn"])
            tied.append((name, ties, rows))
            staying = rows.filter(pc.invert(withdrawn.reach(ties, rows)))
            lost -= values_in(staying.filter(any_among(staying, ties.held, lost)), ties.held)
    for name, ties, rows in tied:
        yield name, ties, rows.append_column("reached", withdrawn.reach(ties, rows, lost))


def _hide(commit: Commit, withdrawn: Withdrawn) -> None:
    """Flag exactly the rows that these withdrawals reach."""
    for name, _, rows in _reached(commit, withdrawn):
        if len(wrong := rows.filter(pc.field("reached") != pc.field("withdrawn"))):
            update_rows(commit.dataset(name), wrong, {"withdrawn": "not withdrawn"})


def _forget_loose_files(commit: Commit) -> None:
    """Notes on a caption file, or on one not yet hashed, name no asset, so they all go.

    They hold its path, and may hold its place. An ingest that needs them takes them again.
    """
    rows = _history(commit, "files", ["sha256"])
    held = values_in(_history(commit, "assets", _BYTES), _BYTES)
    held |= values_in(_history(commit, "masks", ["sha256"]), ["sha256"])
    if len(loose := rows.filter(pc.invert(any_among(rows, ["sha256"], held)))):
        delete_rows(commit.dataset("files"), loose)
        commit.merge("files")


def _forget_weights(commit: Commit, runs: Collection[str]) -> set[str]:
    """The runs stay on record, so that what they scored can still be traced."""
    rows = _history(commit, "runs", ["id", "weights"]).drop_null()
    if len(rows := rows.filter(any_among(rows, ["id"], runs))):
        update_rows(commit.dataset("runs"), rows, {"weights": "null"})
    return values_in(rows, ["weights"])
