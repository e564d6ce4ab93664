"""A bucket's heads, and this machine's copies of them, which are what a snapshot holds.

A copy goes when its head does, so `Hold.stands` is true as of the latest listing, with no request.
"""

from contextlib import suppress

from groundlink.store.folder import GENERATION, HEADS
from groundlink.store.s3.client import Client, ConditionError
from groundlink.store.s3.copies import Copies


class RemoteHeads:
    def __init__(self, client: Client, copies: Copies) -> None:
        self._client, self._copies, self._disk = client, copies, copies.disk
        self._etags: dict[str, str] = {}  # Of the copies that this process has checked.
        self._options = client.lance_options()

    def names(self) -> list[str]:
        listed = self._client.children(HEADS)
        self._copies.follow([name for name in listed if name.startswith(GENERATION)])
        # Tables are opened with the credentials of the day, so new ones make readers open anew.
        options = self._client.lance_options()
        is_renewed, self._options = _key(options) != _key(self._options), options
        newest = max((name for name in listed if name.endswith(".json")), default="")
        for name in self._disk.names(HEADS):
            if entry := listed.get(name):
                is_stale = self._etags.get(f"{HEADS}/{name}", entry.etag) != entry.etag
            else:
                is_stale = name < newest  # A later one may have come since the listing.
            if is_stale or is_renewed:
                self._drop(f"{HEADS}/{name}")
        return list(listed)

    def fetch(self, name: str) -> None:
        if name in self._etags and self._disk.path(name).exists():
            return
        try:
            content, entry = self._client.get(name)
        except FileNotFoundError:
            self._drop(name)
        else:
            self._keep(name, content, entry.etag)

    def create(self, name: str, content: bytes) -> bool:
        """Whether the head now has this content."""
        try:
            self._keep(name, content, self._client.put(name, content, IfNoneMatch="*"))
        except ConditionError:  # Perhaps by our own first try, if its answer was lost.
            with suppress(FileNotFoundError):
                return self._client.get(name)[0] == content
            return False
        return True

    def _keep(self, name: str, content: bytes, etag: str) -> None:
        self._etags[name] = etag
        with suppress(FileNotFoundError):
            if self._disk.path(name).read_bytes() == content:
                return  # Others hold this very file.
        with self._disk.scratch() as scratch:
            scratch.write_bytes(content)
            self._disk.publish(scratch, name)

    def _drop(self, name: str) -> None:
        self._etags.pop(name, None)
        self._disk.path(name).unlink(missing_ok=True)


def _key(options: dict[str, str]) -> str:
    return options["aws_access_key_id"]
