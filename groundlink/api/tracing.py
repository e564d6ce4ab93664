"""From a result back to the evidence, labels, encoders and runs behind it."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from groundlink.api.base import At, Base
from groundlink.core.errors import UsageError
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import values_in
from groundlink.store.withdrawn import Withdrawn

_MEMBERS = ("scene", "photo", "segment", "post")
# Narrowing binds the views anew. It pays only in a large store, and for few assets.
_LARGE_STORE, _MOST_NARROWED = 20_000, 10_000

_NAMED = """
    select 'asset' as kind, id as asset from _assets where id = $1
    union all select 'asset', id from _assets where parent = $1
    union all select 'file', id from _assets where length($1) = 64 and $1 in (sha256, pre_sha256)
    union all select 'segment', asset from segments where id = $1
    union all select 'map', a.id from maps m join _assets a on m.asset = coalesce(a.parent, a.id)
        where m.id = $1
"""
_PARTS = {
    "assets": """
        select id, kind, event, event_route, split, split_route, source, source_group, licence,
               manifest, path, sha256, part, pre_path, pre_sha256, linked, parent, text,
               text_route, captured_at, ingested_at, lon, lat
        from assets join traced on id = asset order by place, id
    """,
    "segments": """
        select id, asset, start_s, end_s, score, basis from segments
        semi join traced using (asset) order by asset, start_s
    """,
    "labels": """
        select l.*, u.asset is not null as used
        from labels l join traced t using (asset)
        left join usable_labels u using (asset, task, route) order by place, asset, task, route
    """,
    "features": """
        select f.id, f.role, f.encoder, s.model, f.revision, f.space, f.precision, f.content, f.part
        from features f join spaces s using (space, modality) join traced using (asset)
        order by place, f.id, f.role, f.encoder, f.precision
    """,
    "bundles": """
        select id, event, split, scene, photo, segment, post, origin, seed from bundle_parts
        where id in (select bundle from bundle_members join traced using (asset) where place = 0)
        order by id
    """,
}
_MAPS = """
    select id, kind, asset, latest, run, runs, method, trained_on, buildings, sha256, created_at
    from maps where case
        when $1 is not null then id = $1
        when $2 is not null then list_contains(runs, $2)
        else asset in (select coalesce(parent, id) from _assets join traced t on id = t.asset)
    end order by created_at
"""
_RUNS = """
    select r.*, coalesce(l.assets, []) as learnt_from from runs r left join (
        select run, list(asset order by asset) as assets
        from run_assets semi join traced using (asset) group by run
    ) l on l.run = r.id
    where list_contains($1, r.id) or ($1 = [] and l.run is not null) order by created_at
"""


@dataclass(frozen=True)
class Trace:
    id: str
    kind: str  # "asset", "file", "segment", "bundle", "map" or "run".
    snapshot: int  # Of a run: the one that it read.
    assets: pa.Table
    segments: pa.Table
    labels: pa.Table
    features: pa.Table
    bundles: pa.Table
    versions: list[dict[str, Any]]
    runs: pa.Table
    maps: pa.Table  # Of these scenes, or made by this run.


class Tracing(Base):
    def trace(self, id: str, *, run: str | None = None, snapshot: At = None) -> Trace:
        """Follow an asset, segment, hit, bundle, map, run or file hash back to its origins.

        With `run`, it follows that run's prediction or hit: only its encoders are listed.
        """
        at = read = self._snapshot(snapshot)
        runs = {row["id"]: row for row in at.read("runs", ["id", "snapshot", "spaces"]).to_pylist()}
        if run is not None and run not in runs:
            raise UsageError(f"The store has no run {run!r}. The `runs` view lists them.")
        named = at.query(_NAMED, [id]).to_pylist()
        is_large = at.count("assets") >= _LARGE_STORE
        members = "select 'bundle' as kind, asset from bundle_members where bundle = ?"
        named += (_around_bundle(at, id) if is_large else at).query(members, [id]).to_pylist()
        if not named and id in runs:
            run, read = id, self._snapshot(runs[id]["snapshot"])
            named = at.query("select 'run' as kind, asset from run_assets where run = ?", [id])
            named = named.to_pylist()
        elif not named:
            if gone := Withdrawn.of(self._snapshot()).bar_to(id, [id]):
                raise UsageError(
                    f"{id!r} was withdrawn on {gone.withdrawn_at:%Y-%m-%d}, so no snapshot shows "
                    "it. The `withdrawals` view keeps the record."
                )
            raise UsageError(
                f"Snapshot {at.number} has no asset, segment, bundle or run {id!r}, nor a map. "
                "Check the id, or give the --snapshot that its result named."
            )
        kinds = {row["kind"] for row in named}
        kind = next((k for k in ("asset", "segment", "file", "bundle", "map") if k in kinds), "run")
        # A composed bundle has its anchor's id, so the anchor's partners follow it.
        own = {row["asset"] for row in named if row["kind"] == kind}
        ids = sorted({row["asset"] for row in named})
        traced = pa.table(
            [ids, [int(asset not in own) for asset in ids]],
            schema=pa.schema({"asset": pa.string(), "place": pa.int64()}),
        )
        near = _around(read, ids, own) if is_large and len(ids) <= _MOST_NARROWED else read
        parts = {name: near.query(sql, traced=traced) for name, sql in _PARTS.items()}
        if run is not None:
            parts["features"] = at.query(
                "from found where space in (select unnest(json_extract_string(?, '$.*.id')))",
                [runs[run]["spaces"]],
                found=parts["features"],
            )
        asked = [id if kind == "map" else None, id if kind == "run" else None]
        maps = at.query(_MAPS, asked, traced=traced)
        followed = [run] if run else maps["runs"][0].as_py() if kind == "map" else []
        return Trace(
            id=id,
            kind=kind,
            snapshot=read.number,
            versions=_versions(read, parts["assets"]["id"].to_pylist()),
            runs=at.query(_RUNS, [followed], traced=traced),
            maps=maps,
            **parts,
        )


def _around_bundle(snapshot: Snapshot, id: str) -> Snapshot:
    bundle = snapshot.read("bundles", matching=("id", [id]))
    return snapshot.about(values_in(bundle, ["anchor", *_MEMBERS])).narrowed(bundles=bundle)


def _around(snapshot: Snapshot, ids: list[str], own: set[str]) -> Snapshot:
    """Only the rows that bear on these assets, and on the bundles that use those that are `own`."""
    used = own | values_in(snapshot.read("segments", ["id"], matching=("asset", own)), ["id"])
    using = [snapshot.read("bundles", ["id"], matching=(column, used)) for column in _MEMBERS]
    bundles = snapshot.read("bundles", matching=("id", values_in(pa.concat_tables(using), ["id"])))
    # A model's label stands or falls with its whole lot.
    lots = snapshot.read("audit_lots", ["lot"], matching=("asset", ids))["lot"].to_pylist()
    audited = snapshot.read("audit_lots", ["asset"], matching=("lot", lots))
    near = snapshot.about(
        {*ids, *values_in(bundles, ["anchor", *_MEMBERS]), *values_in(audited, ["asset"])}
    )
    hashes = ["sha256", "pre_sha256", "text_sha256"]
    contents = values_in(near.read("assets", hashes, matching=("id", ids)), hashes)
    return near.narrowed(
        bundles=bundles,
        labels=snapshot.read("labels", matching=("asset", ids)),
        features=snapshot.read("features", TABLES["features"].key, matching=("content", contents)),
    )


def _versions(snapshot: Snapshot, ids: list[str]) -> list[dict[str, Any]]:
    """Each state that these assets have had, with the columns that changed to make it."""
    shown = snapshot.query("from assets limit 0").column_names
    columns = [name for name in TABLES["assets"].columns if name in shown]
    so_far = f"added <= {snapshot.number} and not withdrawn"
    rows = snapshot.history("assets", [*columns, "added"], where=so_far, matching=("id", ids))
    commits = snapshot.read("snapshots", matching=("snapshot", rows["added"].to_pylist()))
    commit_of = {row["snapshot"]: row for row in commits.to_pylist()}
    versions: list[dict[str, Any]] = []
    last: dict[str, dict[str, Any]] = {}
    for row in rows.sort_by([("id", "ascending"), ("added", "ascending")]).to_pylist():
        before, last[row["id"]] = last.get(row["id"], row), row
        versions.append(
            {"asset": row["id"], "snapshot": row["added"]}
            | {name: commit_of[row["added"]][name] for name in ("committed_at", "operation")}
            | {name: row[name] for name in ("event", "split", "sha256")}
            | {"changed": [name for name in columns if row[name] != before[name]]}
        )
    return versions
