"""Pre/post pairs as the store holds them, so that a map has an asset and an event."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.ingest.admission import admit, read_families, why_withheld
from groundlink.ingest.entries import Entry, Row, absolute, derived_id, digest_of
from groundlink.ingest.events import assign
from groundlink.ingest.files import Files
from groundlink.ingest.preparation import Prepared, Preparer
from groundlink.ingest.registry import Registry
from groundlink.media.files import StrPath
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.withdrawn import Withdrawn

LARGEST_COPY_BYTES = 256 << 20

_COLUMNS = ("id", "parent", "kind", "part", "path", "sha256", "pre_path", "pre_sha256", "linked")


@dataclass(frozen=True)
class StoredPair:
    id: str
    post_sha256: str
    pre_sha256: str | None
    rows: list[Row]  # The asset, or the windows that it was cut into.

    def files(self, snapshot: Snapshot) -> tuple[Path | None, Path]:
        """The pre image, if it has one, and the post image."""
        locator = Locator(snapshot)
        row = next((row for row in self.rows if row["pre_sha256"]), self.rows[0])
        post = locator.locate(row["sha256"], row["path"], row["linked"])
        if self.pre_sha256 is None:
            return None, post
        return locator.locate(self.pre_sha256, row["pre_path"], row["linked"]), post


def stored_pair(snapshot: Snapshot, id: str) -> StoredPair:
    """The scene with this id. A window's id stands for its whole scene."""
    rows = read_families(snapshot, [id], _COLUMNS).get(id, [])
    if not rows or rows[0]["kind"] != "satellite":
        raise UsageError(
            f"The store has no satellite scene {id!r}. Look its id up in the `assets` view."
        )
    if rows[0]["parent"] not in (None, id):
        return stored_pair(snapshot, rows[0]["parent"])
    pre = next(filter(None, (row["pre_sha256"] for row in rows)), None)
    return StoredPair(id, rows[0]["sha256"], pre, rows)


class PairOfFiles:
    """Two files that may join the store. Until `file`, the store is only read."""

    def __init__(self, store: Store, pre: StrPath | None, post: StrPath, event: str | None) -> None:
        self._store, self._files, self._event = store, Files(store), event
        self._before, self._after = absolute(pre) if pre else None, absolute(post)
        self._paths = [path for path in (self._after, self._before) if path]
        self._files.recall(self._paths)
        snapshot, hashes = store.snapshot(), self._hashes()
        if known := _holding(snapshot, *hashes):
            require_fileable(snapshot, known, event)
        elif bar := Withdrawn.of(snapshot).bar_to(self._entry(snapshot).id, hashes):
            raise EvidenceError(self._after, why_withheld(bar))

    def file(self) -> StoredPair:
        """The stored scene with these bytes, which is ingested if need be, and linked if large."""
        store, files, event = self._store, self._files, self._event
        snapshot = store.snapshot()
        if known := _holding(snapshot, *self._hashes()):
            return file_under(store, known, event)

        entry = self._entry(snapshot)
        link = sum(path.stat().st_size for path in self._paths) > LARGEST_COPY_BYTES
        preparer = Preparer(files, Registry(snapshot), {}, event, link, False, has_store=True)
        prepared = preparer.prepare(entry)
        batch = [prepared] if isinstance(prepared, Prepared) else []
        with store.commit("ingest") as commit:
            registry = Registry(commit.base)
            admission = admit(commit.base, registry, batch, commit.time)
            admission.write(commit)
            registry.save(commit)
            commit.put("files", files.take_unsaved())
        for refused in (*admission.withheld, *(failed for failed, _ in admission.failed)):
            raise EvidenceError(refused.source, refused.reason)
        written = [*admission.added, *admission.updated]
        return stored_pair(store.snapshot(), written[0]["id"] if written else entry.id)

    def _hashes(self) -> list[str]:
        return [self._files.open(path).sha256() for path in self._paths]

    def _entry(self, snapshot: Snapshot) -> Entry:
        before, after = self._before, self._after
        id = _free_id(snapshot, before, after)
        return Entry(id, str(after), after, before, "satellite", id_is_derived=True)


def require_fileable(snapshot: Snapshot, pair: StoredPair, event: str | None) -> None:
    """Moving a scene from one event to another is the user's to decide."""
    if event and (others := _events_of(snapshot, pair) - {None, Registry(snapshot).find(event)}):
        raise UsageError(
            f"This scene is in the store as {pair.id!r}, under the event {min(others)!r}. "
            "Leave out --event, or move it with `groundlink events assign`."
        )


def file_under(store: Store, pair: StoredPair, event: str | None) -> StoredPair:
    """Give an unassigned scene its event, if one is named."""
    if event:
        with store.commit("assign") as commit:
            require_fileable(commit.base, pair, event)
            registry = Registry(commit.base)
            event = registry.find_or_add(event, "command")
            registry.save(commit)
        if None in _events_of(store.snapshot(), pair):
            assign(store, [pair.id], event)
    return pair


def _events_of(snapshot: Snapshot, pair: StoredPair) -> set[Any]:
    ids = [row["id"] for row in pair.rows]
    return set(snapshot.read("assets", ["event"], matching=("id", ids))["event"].to_pylist())


def _holding(snapshot: Snapshot, post: str, pre: str | None = None) -> StoredPair | None:
    """Of several scenes with these bytes, one that has an event. Its files must be in place."""
    rows = snapshot.read(
        "assets", ["id", "parent", "event"], where="kind = 'satellite'", matching=("sha256", [post])
    )
    ordered = rows.sort_by([("event", "ascending"), ("id", "ascending")]).to_pylist()
    for id in dict.fromkeys(row["parent"] or row["id"] for row in ordered):
        if (pair := stored_pair(snapshot, id)).pre_sha256 == pre:
            try:
                pair.files(snapshot)
            except EvidenceError:  # Linked, and moved since: ingest follows it to its new place.
                continue
            return pair
    return None


def _free_id(snapshot: Snapshot, pre: Path | None, post: Path) -> str:
    """The id that ingest would give, unless that would take another pairing of `post` apart."""
    id = derived_id(post)
    rows = read_families(snapshot, [id], ("id", "parent", "path", "pre_path", "manifest", "source"))
    is_other = any(
        row["manifest"]
        or row["source"]
        or row["path"] != str(post)
        or row["pre_path"] not in (None, str(pre))
        for row in rows.get(id, ())
    )
    return f"{id}-{digest_of(pre)[:6]}" if is_other else id
