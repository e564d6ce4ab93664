"""The table versions that a commit writes, before a head names them."""

from collections.abc import Mapping

import lance
import pyarrow as pa

from groundlink.store.folder import Folder
from groundlink.store.schema import LANCE_FILE_FORMAT
from groundlink.store.tables import manifests, open_table, table_directory


class Drafts:
    """Each table starts from its `published` version, whatever a failed commit left after it.

    In a folder what was left is deleted unread, as a power cut may have torn it. In a bucket
    nothing is deleted, since a writer that has stalled would delete its successor's work. The
    table is restored instead, and Lance refuses every change that began before a restore. So the
    versions of two writers never mix, and neither takes a number that the other has used.
    """

    def __init__(self, folder: Folder, published: Mapping[str, int]) -> None:
        self._folder, self._published = folder, published
        self._files_before: dict[str, set[str]] = {}

    def open(self, table: str, schema: pa.Schema) -> lance.LanceDataset:
        """`schema` is for a table that is new."""
        folder, directory = self._folder, table_directory(table)
        if not folder.is_remote:
            self._roll_back(table)
            self._files_before[table] = folder.files_under(directory)
        if table not in self._published:
            return lance.write_dataset(
                schema.empty_table(),
                folder.uri(directory),
                mode="overwrite" if manifests(folder, table) else "create",
                data_storage_version=LANCE_FILE_FORMAT,
                storage_options=folder.storage_options(),
            )
        dataset = open_table(folder, table, self._published[table])
        if folder.is_remote:
            dataset.restore()
        return dataset

    def unsynced(self) -> set[str]:
        """The new files, as Lance never calls fsync. A bucket's are durable already."""
        return {
            name
            for table, before in self._files_before.items()
            for name in self._folder.files_under(table_directory(table)) - before
        }

    def abandon(self, head: str) -> None:
        """Give back the room, unless `head` came to be. In a bucket, tidying does."""
        if self._files_before and self._folder.missing([head]):
            for table in self._files_before:
                self._roll_back(table)
            self._folder.remove(self.unsynced())

    def _roll_back(self, table: str) -> None:
        if (version := self._published.get(table)) is None:
            self._folder.remove([table_directory(table)])
        else:
            found = manifests(self._folder, table)
            self._folder.remove(name for v, name in found.items() if v > version)
