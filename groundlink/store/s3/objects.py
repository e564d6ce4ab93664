"""Sending, checking and deleting a bucket's objects.

Theirs are the only names that are used again after a deletion, so they need the most care.
"""

import threading
import uuid
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import BinaryIO

from groundlink.store.s3.client import PARALLEL, Client
from groundlink.store.s3.lease import Lease

_MOST_DOOMED = 500  # The lease lists them while they are deleted.


class RemoteObjects:
    def __init__(self, client: Client, lease: Lease) -> None:
        self._client, self._lease = client, lease
        self._pool = ThreadPoolExecutor(PARALLEL)
        self._room = threading.Semaphore(4 * PARALLEL)  # Each upload in line has a file open.
        self._sent: dict[str, Future[str]] = {}  # To the lease's `swept` before the upload.

    def send(self, name: str, file: BinaryIO) -> None:
        """Upload in the background, and close the file."""

        def upload() -> str:
            try:
                with file:
                    swept = self._lease.swept()
                    self._client.upload(name, file)
                    return swept
            finally:
                self._room.release()

        self._room.acquire()
        self._sent[name] = self._pool.submit(upload)

    def wait(self, names: Collection[str] | None = None) -> None:
        sent = self._sent.copy() if names is None else {n: self._sent.get(n) for n in names}
        wait(filter(None, sent.values()))

    def settle(self, names: Collection[str]) -> None:
        """Before a head is published: raise if an upload failed."""
        for name in names:
            self._outcome(name)
            self._sent.pop(name, None)
        self._spare(names)

    def missing(self, names: Collection[str]) -> set[str]:
        """Under the lease this is certain, and lasts. Without, an upload in hand counts as done."""
        if not self._lease.is_held:
            return self._absent([name for name in names if name not in self._sent])
        swept, doomed = self._lease.swept(), self._doomed(names)
        unsure = [name for name in names if self._outcome(name) != swept and name not in doomed]
        return self._absent(unsure) | self._spare(doomed)

    def spares(self, name: str) -> list[str]:
        return sorted(self._client.starting_with(f"{name}."))

    def delete(self, names: Sequence[str]) -> None:
        self.wait(names)
        for name in names:
            self._sent.pop(name, None)
        spares = [spare for name in self._doomed(names) for spare in self.spares(name)]
        names = [*names, *spares]
        for start in range(0, len(names), _MOST_DOOMED):
            with self._lease.requesting(deleting=(batch := names[start : start + _MOST_DOOMED])):
                self._client.delete(batch)

    def _outcome(self, name: str) -> str | None:
        """Wait for its upload, if it has one. A failure is raised once."""
        upload = self._sent.get(name)
        if upload and upload.exception():
            self._sent.pop(name, None)
        return upload.result() if upload else None

    def _doomed(self, names: Collection[str]) -> set[str]:
        return set(self._lease.doomed).intersection(names)

    def _spare(self, names: Collection[str]) -> set[str]:
        """Give a second, new name to each that a stalled writer may yet delete.

        Returns those that have gone already.
        """
        gone = self._doomed(names)
        for name in list(gone):
            with suppress(FileNotFoundError):
                self._client.copy(name, f"{name}.{uuid.uuid4().hex}")
                gone.remove(name)
        return {name for name in gone if not self.spares(name)}

    def _absent(self, names: Sequence[str]) -> set[str]:
        with ThreadPoolExecutor(PARALLEL) as pool:
            found = list(pool.map(self._client.entry, names))
        return {name for name, entry in zip(names, found, strict=True) if not entry}
