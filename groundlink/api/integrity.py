"""Checking that a store still holds what its tables say it does."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from groundlink.core.errors import StoreError
from groundlink.core.progress import progress
from groundlink.curate.leaks import Finding
from groundlink.store.objects import file_sha256
from groundlink.store.schema import TABLES
from groundlink.store.snapshot import Snapshot

LOST_VERSION = "lost_version"  # Only earlier snapshots need the file.
_FILES_AT_ONCE = 10_000

# Of every version up to the snapshot. A linked file is expected to be its newest version only.
_FILES = """
    select asset, sha256, path, linked, coalesce(ended > $1, true) as live from (
        select id as asset, sha256, path, linked, ended from assets_so_far where path is not null
        union all select id, pre_sha256, pre_path, linked, ended from assets_so_far
        union all select asset, sha256, path, false, ended from masks_so_far
        union all select asset, sha256, 'the map ' || id, false, ended from maps_so_far
        union all select null, weights, 'the weights of run ' || id, false, null from _runs
    ) where sha256 is not null and (live or not linked)
"""
_COLUMNS = {
    "assets": ("id", "sha256", "path", "pre_sha256", "pre_path", "linked", "ended"),
    "masks": ("asset", "sha256", "path", "ended"),
    "maps": ("id", "asset", "sha256", "ended"),
}
_KNOWN = "(select id from _assets union select parent from _assets where parent is not null)"
# The assets that each kind of broken reference concerns.
_DANGLING = {
    "Labels name assets that the store lacks.": f"select asset from _labels except {_KNOWN}",
    "Masks name assets that the store lacks.": f"select asset from _masks except {_KNOWN}",
    "The maps of these scenes have lost some of their buildings.": """
        select distinct m.asset from maps m
        where m.buildings <> (select count(*) from _buildings b where b.map = m.id)
          and m.asset is not null
    """,
    "These assets name an event that the registry lacks.": """
        select id from _assets anti join _events using (event) where event is not null
    """,
}
_OUTDATED_BUNDLES = """
    select s.anchor from _bundles s left join bundles b using (id)
    where b.id is null
       or (s.scene, s.photo, s.segment) is distinct from (b.scene, b.photo, b.segment)
    order by all
"""


def damaged_tables(snapshot: Snapshot) -> Iterator[Finding]:
    for table in TABLES:
        try:
            if (dataset := snapshot.dataset(table)) is not None:
                for _ in dataset.to_batches():
                    pass
        except (OSError, ValueError, pa.ArrowException, StoreError) as error:
            fault = error if isinstance(error, StoreError) else snapshot.folder.table_fault(error)
            detail = f"Table {table} cannot be read. {fault or f'{error}. Restore it from a copy.'}"
            yield Finding("damaged_table", [], detail)


def damaged_files(snapshot: Snapshot) -> Iterator[Finding]:
    """Every byte is read: a size and a time prove nothing about a file that has rotted."""
    so_far = f"added <= {snapshot.number} and not withdrawn"
    versions = {f"{t}_so_far": snapshot.history(t, c, where=so_far) for t, c in _COLUMNS.items()}
    holders, names, needed = defaultdict(set), {}, set()
    for asset, sha256, name, linked, live in zip(
        *snapshot.query(_FILES, [snapshot.number], **versions).to_pydict().values(), strict=True
    ):
        in_place = bool(linked) and not snapshot.objects.has_all([sha256])
        key = name if in_place else snapshot.objects.name(sha256), sha256, in_place
        holders[key].add(asset)
        names[key] = name
        if live:
            needed.add(key)

    def hash_of(key: tuple[str, str, bool]) -> str | None:
        path, _, in_place = key
        return _hash(Path(path)) if in_place else snapshot.folder.sha256(path)

    with ThreadPoolExecutor(4) as pool, progress("Hashing", len(holders)) as advance:
        files = sorted(holders)
        # `map` makes a future for every file at once, at some 2 kB each.
        shares = (files[at : at + _FILES_AT_ONCE] for at in range(0, len(files), _FILES_AT_ONCE))
        hashes = (sha256 for share in shares for sha256 in pool.map(hash_of, share))
        for key, found in zip(files, hashes, strict=True):
            path, sha256, in_place = key
            advance(1)
            if found == sha256:
                continue
            state, what = ("changed", "has other bytes") if found else ("missing", "cannot be read")
            assets = sorted(holders[key] - {None})
            if in_place:
                yield Finding(f"{state}_link", assets, f"{path} {what}. Put the original back.")
            else:
                copy = snapshot.folder.uri(path)
                detail = f"{copy}, which holds {names[key]}, {what}. Restore it from a copy."
                yield Finding(f"{state}_object" if key in needed else LOST_VERSION, assets, detail)


def dangling_references(snapshot: Snapshot) -> Iterator[Finding]:
    for detail, sql in _DANGLING.items():
        if assets := sorted(snapshot.query(sql)[0].to_pylist()):
            yield Finding("dangling_reference", assets, detail)


def outdated_bundles(snapshot: Snapshot) -> Iterator[Finding]:
    if anchors := snapshot.query(_OUTDATED_BUNDLES)[0].to_pylist():
        detail = "A member of these bundles has left their event or split, and is masked."
        yield Finding("outdated_bundle", anchors, detail)


def _hash(path: Path) -> str | None:
    try:
        return file_sha256(path)
    except OSError:
        return None
