"""What the store does to one Lance table. None of it knows of snapshots."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import lance
import pyarrow as pa
import pyarrow.compute as pc

from groundlink.store.folder import TABLES_DIRECTORY, Folder

_LONGEST_IN_LIST = 100_000
_MOST_SMALL_FRAGMENTS = 12
_FULL_FRAGMENT = 2**20  # Rows. Lance's merging makes none larger.
_LEAST_INDEXED = 100_000
_INDEX_PAGE = 4096  # Rows. A lookup reads a page for each value.
_LAST_VERSION = 2**64 - 1  # Lance names a manifest by this less its version.


def table_directory(name: str) -> str:
    return f"{TABLES_DIRECTORY}/{name}.lance"


def open_table(folder: Folder, table: str, version: int) -> lance.LanceDataset:
    return lance.dataset(
        folder.uri(table_directory(table)),
        version=version,
        storage_options=folder.storage_options(),
        # DuckDB's joins ask for wide ranges of keys, which a scan serves sooner than an index.
        default_scan_options={"use_scalar_index": False},
    )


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
            columns=list(columns),
            filter=f"({where}) and {member}",
            with_row_id=with_row_id,
            use_scalar_index=len(values) * _INDEX_PAGE < dataset.count_rows(),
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
    for index in dataset.describe_indices():
        # Making it again is quicker than Lance's remapping, and keeps no trace of a deleted row.
        if any(segment.fragment_ids - set(sparing) for segment in index.segments):
            dataset.drop_index(index.name)
    dataset.optimize.compact_files(
        materialize_deletions=True,
        materialize_deletions_threshold=0.0,
        compaction_mode="reencode",
        excluded_fragment_ids=list(sparing),
    )


def is_merged(dataset: lance.LanceDataset) -> bool:
    fragments = dataset.get_fragments()
    small = sum(fragment.physical_rows < _FULL_FRAGMENT for fragment in fragments)
    return small <= 1 and not any(f.metadata.deletion_file for f in fragments)


def merge_if_due(dataset: lance.LanceDataset) -> None:
    """A fragment is rewritten only once those after it outweigh it, so a row is rewritten
    a logarithmic number of times, and a small commit to a large table stays small.
    """
    fragments = [fragment.metadata for fragment in dataset.get_fragments()]
    after, spared = sum(fragment.physical_rows for fragment in fragments), []
    for fragment in fragments:
        after -= fragment.physical_rows
        if fragment.physical_rows <= after and fragment.physical_rows < _FULL_FRAGMENT // 2:
            break
        spared.append(fragment.id)
    if len(fragments) - len(spared) > _MOST_SMALL_FRAGMENTS:
        merge(dataset, spared)


def index_if_due(dataset: lance.LanceDataset, column: str) -> None:
    """Lance scans the rows that an index lacks. It is made anew when they are a fifth of all."""
    if (rows := dataset.count_rows()) >= _LEAST_INDEXED:
        indexed = sum(index.num_rows_indexed for index in dataset.describe_indices())
        if indexed < 0.8 * rows:
            dataset.create_scalar_index(column, "BTREE", replace=True)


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
    directory, newest = table_directory(table), max(versions, default=0)
    if not (versions or folder.is_remote):
        folder.remove([directory])
        return
    files, found = folder.files_under(directory), manifests(folder, table)
    # In a bucket no version's number may be given twice, so those ahead of the head stay.
    kept = {n for v, n in found.items() if v in versions or (folder.is_remote and v > newest)}
    folder.remove(set(found.values()) - kept)
    if max(found, default=0) > newest and folder.is_remote:
        kept |= {name for name in files if "/_transactions/" in name}  # A restore reads them.
    if versions:
        tracked = open_table(folder, table, newest).tracked_files().read_all()
        needed = tracked.filter(pc.field("version").isin(list(versions)))["path"].to_pylist()
        kept |= {f"{directory}/{name}" for name in needed}
    folder.remove(files - kept - set(found.values()))
