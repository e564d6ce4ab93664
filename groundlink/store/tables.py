"""What the store does to one Lance table. None of it knows of snapshots."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.store.folder import TABLES_DIRECTORY, Folder

_LONGEST_IN_LIST = 100_000
_MOST_SMALL_FRAGMENTS = 12
_LAST_VERSION = 2**64 - 1  # Lance names a manifest by this less its version.


def table_directory(name: str) -> str:
    return f"{TABLES_DIRECTORY}/{name}.lance"


def open_table(folder: Folder, table: str, version: int) -> lance.LanceDataset:
    uri = folder.uri(table_directory(table))
    return lance.dataset(uri, version=version, storage_options=folder.storage_options())


def literal(text: str) -> str:
    """Text as a string literal of DuckDB's or Lance's SQL."""
    return "'" + text.replace("'", "''") + "'"


def membership(column: str, values: Iterable[str | int]) -> Iterator[str]:
    """Lance conditions that between them say that `column` holds one of `values`."""
    literals = [literal(v) if isinstance(v, str) else str(v) for v in dict.fromkeys(values)]
    for start in range(0, len(literals), _LONGEST_IN_LIST):
        yield f"`{column}` in ({', '.join(literals[start : start + _LONGEST_IN_LIST])})"


def scan_matching(
    dataset: lance.LanceDataset,
    where: str,
    column: str,
    values: Collection[Any],
    columns: Sequence[str],
    with_row_id: bool = False,
) -> pa.Table:
    """The rows that meet `where` and whose `column` holds one of `values`."""
    found = [
        dataset.to_table(
            columns=list(columns), filter=f"({where}) and {member}", with_row_id=with_row_id
        )
        for member in membership(column, values)
    ]
    if not found:
        return dataset.to_table(columns=list(columns), limit=0, with_row_id=with_row_id)
    return pa.concat_tables(found)


def any_among(rows: pa.Table, columns: Iterable[str], values: Collection[str]) -> pa.ChunkedArray:
    """For each row, whether one of these columns holds one of `values`."""
    wanted = pa.array(list(values), pa.string())
    mask = pa.chunked_array([pa.repeat(False, len(rows))])
    for column in columns:
        mask = pc.or_(mask, pc.is_in(rows[column], wanted))
    return mask


def values_in(rows: pa.Table, columns: Iterable[str]) -> set[str]:
    return {value for c in columns for value in rows[c].unique().drop_null().to_pylist()}


def update_rows(dataset: lance.LanceDataset, rows: pa.Table, changes: dict[str, str]) -> None:
    """`rows` holds `_rowid`, as it does for `delete_rows`.

    Lance would retry on top of another writer's version, which `Drafts` must never let in.
    """
    for where in membership("_rowid", rows["_rowid"].to_pylist()):
        dataset.update(changes, where=where, conflict_retries=0)


def delete_rows(dataset: lance.LanceDataset, rows: pa.Table) -> None:
    for where in membership("_rowid", rows["_rowid"].to_pylist()):
        dataset.delete(where, conflict_retries=0)


def in_memory(dataset: lance.LanceDataset) -> lance.LanceDataset:
    """A table that reads the same files, and keeps any change to itself."""
    return dataset.shallow_clone("memory://", dataset.version)


def merge(dataset: lance.LanceDataset, sparing: Sequence[int] = ()) -> None:
    """Join small fragments, and write anew each that has a deleted row, without it."""
    dataset.optimize.compact_files(
        materialize_deletions=True,
        materialize_deletions_threshold=0.0,
        compaction_mode="reencode",
        excluded_fragment_ids=list(sparing),
    )


def is_merged(dataset: lance.LanceDataset) -> bool:
    fragments = dataset.get_fragments()
    return len(fragments) <= 1 and not any(f.metadata.deletion_file for f in fragments)


def merge_if_due(dataset: lance.LanceDataset) -> None:
    """A fragment is rewritten only once those after it outweigh it, so a row is rewritten
    a logarithmic number of times, and a small commit to a large table stays small.
    """
    fragments = [fragment.metadata for fragment in dataset.get_fragments()]
    after, spared = sum(fragment.physical_rows for fragment in fragments), []
    for fragment in fragments:
        after -= fragment.physical_rows
        if fragment.physical_rows <= after:
            break
        spared.append(fragment.id)
    if len(fragments) - len(spared) > _MOST_SMALL_FRAGMENTS:
        merge(dataset, spared)


def manifests(folder: Folder, table: str) -> dict[int, str]:
    """The file of each version, whole or torn."""
    directory = f"{table_directory(table)}/_versions"
    return {
        _LAST_VERSION - int(stem): f"{directory}/{name}"
        for name in folder.names(directory)
        if (stem := name.removesuffix(".manifest")).isdecimal()
    }


def keep_only(folder: Folder, table: str, versions: Collection[int]) -> None:
    """Delete every file that these versions do not need.

    Lance's own clean-up goes by the times of files, which copying a store changes.
    """
    directory = table_directory(table)
    found = manifests(folder, table)
    # Under a lease no version's number is given twice, so the highest ones stay to say so.
    ahead = {v for v in found if v > max(versions, default=0)} if folder.is_leased else set()
    if not versions and not ahead:
        folder.remove([directory])
        return
    folder.remove(name for v, name in found.items() if v not in versions and v not in ahead)
    kept = {found[version] for version in ahead}
    if versions:
        tracked = open_table(folder, table, max(versions)).tracked_files().read_all()
        needed = tracked.filter(pc.field("version").isin(list(versions)))["path"].to_pylist()
        kept |= {f"{directory}/{name}" for name in needed}
    folder.remove(folder.files_under(directory) - kept)


def roll_back(folder: Folder, table: str, version: int | None) -> None:
    if version is None:
        folder.remove([table_directory(table)])
    else:
        folder.remove(name for found, name in manifests(folder, table).items() if found > version)
