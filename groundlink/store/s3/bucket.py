"""The store's way to its files, when they lie in a bucket.

Tables, heads, objects and indexes are the bucket's. Scratch files and the rest of the cache are
this machine's, and lie under `root` with its copies.

A writer may stall at any point, and go on after another has taken its turn. It does no harm:
- It deletes only what it had listed before it last confirmed the lease, and no name of a table's
  file is used twice. For objects, whose names are, see `RemoteObjects`.
- Whoever takes its turn first publishes an empty snapshot, whose head is never deleted. So the
  number that the stalled writer means to publish is taken for good.
- Its table versions never mix with another's: see `Drafts`.
"""

import hashlib
import math
import re
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from groundlink.core.errors import EvidenceError, StoreError
from groundlink.store.folder import (
    CACHE,
    HEADS,
    INDEXES,
    OBJECTS,
    SCRATCH,
    TABLES_DIRECTORY,
    Folder,
)
from groundlink.store.head import head_name, head_numbers, publish_head, read_head
from groundlink.store.holds import Hold
from groundlink.store.s3.beacons import Beacons
from groundlink.store.s3.client import PARALLEL, Client, DeniedError
from groundlink.store.s3.copies import Copies
from groundlink.store.s3.heads import RemoteHeads
from groundlink.store.s3.lease import Lease
from groundlink.store.s3.objects import RemoteObjects

_FENCES = "fences"
_UNSHARED = f"{CACHE}/unshared"  # Indexes that the credentials did not allow into the bucket.


def _under(name: str, *directories: str) -> bool:
    return any(f"{name}/".startswith(f"{directory}/") for directory in directories)


def _is_local(name: str) -> bool:
    return _under(name, CACHE, SCRATCH) and not _under(name, INDEXES)


class Bucket(Folder):
    is_remote = True

    def __init__(self, address: str) -> None:
        self._client = client = Client(address)
        self._copies, self._lease, self._beacons = Copies(client), Lease(client), Beacons(client)
        self._disk = self._copies.disk
        self._heads = RemoteHeads(client, self._copies)
        self._objects = RemoteObjects(client, self._lease)
        self._token = uuid.uuid4().hex
        super().__init__(self._disk.root)
        self.address = client.address

    def __copy__(self) -> "Bucket":
        twin = object.__new__(Bucket)
        twin.__dict__ |= self.__dict__
        return twin

    def __reduce__(self) -> tuple[Callable[[str], "Bucket"], tuple[str]]:
        """Another process connects by itself, with its own credentials."""
        return _reopen, (self.address,)

    def path(self, name: str) -> Path:
        if _under(name, HEADS):
            self._heads.fetch(name)
        elif _under(name, INDEXES) and self._copies.has(f"{_UNSHARED}/{name}"):
            return self.root / _UNSHARED / name
        elif _under(name, OBJECTS, INDEXES) and not self._copies.has(name):
            for source in self._sources(name):
                with suppress(FileNotFoundError):
                    self._copies.download(name, source)
                    break
        return self.root / name

    def uri(self, name: str) -> str:
        return f"{self.address}/{name}"

    def storage_options(self) -> dict[str, str]:
        return self._client.lance_options()

    def missing(self, names: Collection[str]) -> set[str]:
        return self._objects.missing(names)

    def fetch(self, names: Iterable[str]) -> None:
        def fetch(name: str) -> None:
            with suppress(EvidenceError):  # It is raised again for whoever asks for the path.
                self.path(name)

        with ThreadPoolExecutor(PARALLEL) as pool:
            list(pool.map(fetch, set(names)))

    def sha256(self, name: str) -> str | None:
        for source in self._sources(name):
            with suppress(FileNotFoundError), self._client.reading(source) as (body, _):
                return hashlib.file_digest(body, "sha256").hexdigest()
        return None

    def names(self, directory: str) -> list[str]:
        if _is_local(directory):
            return self._disk.names(directory)
        if directory == HEADS:
            return self._heads.names()
        names = set(self._client.children(directory))
        if _under(directory, INDEXES):
            gone = set(self._disk.names(directory)) - names
            self._disk.remove(f"{directory}/{name}" for name in gone)
            names.update(self._disk.names(f"{_UNSHARED}/{directory}"))
        return list(names)

    def files_under(self, directory: str) -> set[str]:
        if _is_local(directory):
            return self._disk.files_under(directory)
        return set(self._client.starting_with(f"{directory}/".lstrip("/")))

    def changed_at(self, name: str) -> float:
        return entry.modified if (entry := self._client.entry(name)) else math.inf

    def size(self) -> int:
        return sum(entry.size for entry in self._client.starting_with("").values())

    def sync(self, names: Iterable[str]) -> None:
        self._objects.settle([name for name in names if _under(name, OBJECTS)])

    def remove(self, names: Iterable[str]) -> None:
        """Of a table, only single files can be named."""
        names = list(names)
        self._objects.delete([name for name in names if _under(name, OBJECTS)])
        files = {name for name in names if _under(name, TABLES_DIRECTORY, HEADS)}
        if any(_under(name, HEADS) for name in files):
            files -= {n.removeprefix(f"{_FENCES}/") for n in self.files_under(_FENCES)}
        if files:
            self._lease.confirm()
            self._client.delete(files)
        for name in names:
            if name == CACHE:  # A store that was once a folder may have brought both along.
                for directory in (CACHE, SCRATCH):
                    self._client.delete(self._client.starting_with(f"{directory}/"))
            elif _under(name, INDEXES):
                self._disk.remove([f"{_UNSHARED}/{name}"])
                found = self._client.starting_with(name)
                with suppress(DeniedError):
                    self._client.delete(file for file in found if _under(file, name))
        self._disk.remove(name for name in names if not _under(name, TABLES_DIRECTORY))

    def remove_unless_held(self, names: Collection[str]) -> set[str]:
        files = {hold.rpartition("-")[0] for hold in self._beacons.survey()[0]} if names else ()
        held = {name for name in names if Path(name).name in files}
        self.remove(set(names) - held)
        return held

    def hold_file(self, name: str) -> Hold:
        hold = super().hold_file(name)
        self._beacons.add(hold, f"{hold.path.name}-{self._token}")
        return hold

    def hold(self, prefix: str = "") -> Hold:
        hold = self._disk.hold(prefix)
        if prefix:
            self._beacons.add(hold, f"{hold.path.name}-{self._client.now:.0f}")
            self._beacons.update()
        return hold

    def clear_holds(self) -> set[str]:
        return self._beacons.survey()[1]

    def held_since(self, prefix: str) -> float:
        holds = (re.fullmatch(rf"{prefix}-\w+-(\d+)", name) for name in self._beacons.survey()[0])
        return min((float(hold[1]) for hold in holds if hold), default=math.inf)

    def clear_scratch(self, unheld_seconds: float) -> None:
        self._disk.clear_scratch(unheld_seconds)

    def publish(self, scratch: Path, name: str) -> None:
        if _under(name, OBJECTS):
            file = scratch.open("rb")  # Open, it outlasts the trimming of the cache.
            self._copies.keep(scratch, name)
            self._objects.send(name, file)
        elif _under(name, INDEXES):
            self._share(scratch, name)
        else:
            super().publish(scratch, name)

    def create(self, name: str, content: bytes) -> None:
        with self._lease.requesting():
            is_ours = self._heads.create(name, content)
        if not is_ours:
            self._lease.confirm()
            raise FileExistsError(name)

    @contextmanager
    def lock(self) -> Iterator[None]:
        self._objects.wait()  # So that no other writer waits for these uploads.
        with self._lease.held(self._fence), self.writing():
            yield

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            with super().writing():
                yield
        except (OSError, RuntimeError, ValueError) as error:
            if re.search("Incompatible transaction|(?i:commit conflict)|concurrent", str(error)):
                raise StoreError(
                    f"{self.address}: a writer stalled past its turn, so this change was not "
                    "saved. The store is whole. Run the command again: it resumes."
                ) from None
            if fault := self.table_fault(error):
                if self._lease.is_held:
                    self._lease.confirm()  # A successor's tidying is the likeliest cause.
                raise fault from None
            raise

    def table_fault(self, error: Exception) -> StoreError | None:
        """Lance repeats the server's answer, which can hold a key or a token."""
        if not re.search(rf"S3 error|Not found: |{TABLES_DIRECTORY}/\w+\.lance", str(error)):
            return None
        codes = re.findall(r"(?<=<Code>)\w+|[Nn]ot found", str(error)) or ["no sound answer"]
        return StoreError(
            f"{self.address}: a request for a table's file failed ({codes[0]}). Check the network "
            "and the credentials, and run the command again. If the file is missing or damaged, "
            "restore it from a copy of the store."
        )

    def _sources(self, name: str) -> Iterator[str]:
        yield name
        if _under(name, OBJECTS):
            self._objects.wait([name])
            yield from sorted(self._client.starting_with(name))  # Now uploaded, or a spare.

    def _share(self, scratch: Path, name: str) -> None:
        try:
            with scratch.open("rb") as file:
                self._client.upload(name, file)
        except DeniedError:
            super().publish(scratch, f"{_UNSHARED}/{name}")
            return
        self._copies.keep(scratch, name)
        self._heads.names()  # Learns of a purge, which marks the store before it removes indexes.
        if not self._may_cache():
            self.remove([name])

    def _fence(self) -> None:
        if numbers := head_numbers(self):
            head = replace(read_head(self, numbers[-1]), snapshot=numbers[-1] + 1)
            self._client.put(f"{_FENCES}/{head_name(head.snapshot)}", b"")
            with suppress(FileExistsError):  # The last writer's head came first, and it is whole.
                publish_head(self, head)


@cache
def _reopen(address: str) -> Bucket:
    bucket = Bucket(address)
    bucket.names(HEADS)
    return bucket
