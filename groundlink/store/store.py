"""Opening a store, and taking turns to write to it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial

from groundlink.core.errors import StoreError
from groundlink.core.progress import log
from groundlink.store.commit import Commit
from groundlink.store.folder import HEADS, HOLDS, LEASE, SCRATCH, Folder
from groundlink.store.head import Head, head_numbers, hold_newest, publish_head
from groundlink.store.moments import At, find_moment
from groundlink.store.objects import Objects
from groundlink.store.snapshot import Snapshot
from groundlink.store.upkeep import tidy_if_due

# What an interrupted creation, or a file manager, leaves in a folder that is otherwise empty.
_HARMLESS = {HEADS, HOLDS, LEASE, SCRATCH, "writer.lock", ".DS_Store", "lost+found"}
_WARM_MOMENTS = 4


class Store:
    def __init__(self, path: str | os.PathLike[str], *, create: bool = False) -> None:
        self.folder = _folder_at(os.fspath(path))
        self.objects = Objects(self.folder)
        if create and not head_numbers(self.folder):
            self._create()
        self._warm = self._open_newest()

    def snapshot(self, at: At = None) -> Snapshot:
        """The newest snapshot, or the one that a number, tag, time or `captured:TIME` names."""
        newest, earlier = self._warm
        if head_numbers(self.folder)[-1:] != [newest.number] or not newest.hold.stands():
            newest, earlier = self._warm = self._open_newest()
        return newest if at is None else earlier(at)

    @contextmanager
    def commit(self, operation: str) -> Iterator[Commit]:
        """Wait for the lock, and publish the block's changes if it ends well and made any.

        Do slow work before entering: other writers wait meanwhile.
        """
        with self.folder.lock():
            commit = Commit(self.snapshot(), operation)
            try:
                yield commit
                objects = set(self.objects.unsynced)
                published = commit.publish(objects)
            except BaseException:
                with suppress(OSError):  # The next commit rolls back in any case.
                    commit.abandon()
                raise
            self.objects.settle(commit.settled)
            if published:
                self.objects.unsynced -= objects
                try:
                    with self.folder.writing():
                        tidy_if_due(self.snapshot())
                except (OSError, ValueError, StoreError) as error:
                    log.warning(f"The change is saved, but cleaning up after it failed: {error}")

    def _open_newest(self) -> tuple[Snapshot, Callable[[At], Snapshot]]:
        newest = Snapshot(self.folder, *hold_newest(self.folder))
        return newest, lru_cache(_WARM_MOMENTS)(partial(_as_of, newest))

    def _create(self) -> None:
        address = self.folder.address
        try:
            self.folder.root.mkdir(parents=True, exist_ok=True)
            with_strangers = set(self.folder.names("")) - _HARMLESS
            if with_strangers and not head_numbers(self.folder):
                raise StoreError(
                    f"{address}: this folder holds other files and is not a groundlink store. "
                    "Name a new or empty folder as the store, and then the evidence."
                )
            with self.folder.lock():
                if not head_numbers(self.folder):
                    self.folder.renew_generation()
                    publish_head(self.folder, Head(0, {}))
        except OSError as error:
            raise StoreError(
                f"{address}: cannot make a store here ({error.strerror}). "
                "Name a new folder in a place that you can write to."
            ) from error


def is_vacant(path: str | os.PathLike[str]) -> bool:
    """Whether nothing can be seen there: neither a store nor other files."""
    with suppress(OSError):
        return not _folder_at(os.fspath(path)).names("")
    return True


def _folder_at(address: str) -> Folder:
    if address.startswith("s3://"):
        from groundlink.store.s3.bucket import Bucket

        return Bucket(address)
    # The rest is not repeated, as a URL can hold a password. A Path turns s3:// into s3:/.
    if found := re.search(r"(\w*)://|(?:^|/)(s3):/", address):
        raise StoreError(
            f"A store cannot be opened at this {found[1] or found[2]}: address. Give a folder's "
            "path, or s3://BUCKET/PREFIX as a string."
        )
    return Folder(address)


def _as_of(newest: Snapshot, at: At) -> Snapshot:
    moment = find_moment(newest, newest.number if at is None else at)
    if moment == (newest.number, None):
        return newest
    return Snapshot(newest.folder, newest.head, newest.hold, *moment)
