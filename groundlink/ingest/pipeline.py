"""Ingest: list the sources, prepare their entries in threads, and commit them in batches."""

import os
import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from groundlink.core.errors import EvidenceError, UsageError
from groundlink.core.progress import log, progress
from groundlink.core.records import Failure
from groundlink.ingest.admission import Admission, admit, read_families
from groundlink.ingest.context import Context
from groundlink.ingest.entries import (
    Entry,
    Listing,
    Location,
    Remote,
    Row,
    absolute,
    failure,
    printable,
)
from groundlink.ingest.files import Files
from groundlink.ingest.identity import clashing_ids, held_otherwise, under_stored_ids
from groundlink.ingest.manifest import parse_kind
from groundlink.ingest.mappings import read_mapping
from groundlink.ingest.own_labels import is_used, with_hazards, with_mapping
from groundlink.ingest.preparation import FAMILY_COLUMNS, Prepared, Preparer
from groundlink.ingest.registry import AmbiguousEventError, Registry
from groundlink.ingest.sources import list_sources, locate_source
from groundlink.media.files import failing_alone
from groundlink.store.commit import Commit
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

BATCH_ROWS = 10_000
BATCH_SECONDS = 10.0
_THREADS = min(8, os.cpu_count() or 1)
_LOOK_AHEAD = 4 * _THREADS

_Outcome = Prepared | int | Failure


@dataclass(frozen=True)
class Planned:
    """An asset that a dry run would add or update."""

    action: str
    id: str
    kind: str
    event: str | None
    path: str | None


@dataclass(frozen=True)
class IngestReport:
    added: int
    updated: int
    unchanged: int
    failed: list[Failure]
    skipped: list[Failure]  # Left out for a reason that is no failure.
    snapshot: int | None  # None after a dry run with no store.
    events: list[str] = field(default_factory=list)  # Those that were registered or changed.
    planned: list[Planned] = field(default_factory=list)  # Filled by a dry run only.
    dry_run: bool = False


def ingest(
    store: Store | None,
    sources: Sequence[str | Path],
    *,
    event: str | None = None,
    kind: str | None = None,
    link: bool = False,
    dry_run: bool = False,
    mapping: str | Path | None = None,
    download: bool = False,
    make_store: Callable[[], Store] | None = None,
) -> IngestReport:
    """Bring manifests, files, folders, data sets, catalogues and feeds into a store.

    `event` and `kind` apply to the evidence whose source names none. `link` leaves files where
    they are. `mapping` is a table of the source's labels. `download` allows fetching the
    addresses that a local manifest or catalogue lists. A dry run writes nothing. With no `store`,
    `make_store` is called once the sources are understood, so a mistake leaves none behind.
    """
    if not (store or make_store or dry_run):
        raise UsageError("Only a dry run can do without a store. Name one.")
    try:
        default_kind = parse_kind(kind)
    except ValueError as error:
        raise UsageError(str(error)) from error
    registry = Registry(store.snapshot() if store else None)
    context = Context(
        files=Files(store),
        registry=registry,
        store_root=store.folder.root if store else None,
        event=(event or "").strip() or None,
        kind=default_kind,
        mapping=read_mapping(absolute(mapping)) if mapping else None,
        download=download,
    )
    if context.event:
        registry.find(context.event)  # An ambiguous name would fail every entry.
    located = list(dict.fromkeys(map(locate_source, sources)))
    listings = list_sources(located, context)
    if make_store and not (store or dry_run):
        store = make_store()
        context.files.attach(store)
    run = _Run(store, context, dry_run)
    run.gather(listings)
    run.take_in(link)
    return run.report()


class _Run:
    def __init__(self, store: Store | None, context: Context, dry_run: bool) -> None:
        self._store, self._context, self._dry_run = store, context, dry_run
        self._listing = Listing()
        self._origins: set[str] = set()  # The sources, as errors name them.
        self._origin_of: dict[str, str | None] = {}  # By entry id.
        self._errors: list[tuple[Failure, str | None, str | None]] = []  # With id and origin.
        self._succeeded: set[str] = set()  # Ids, and the names of their files.
        self._added = self._updated = self._unchanged = 0
        self._events: dict[str, None] = {}
        self._planned: list[Planned] = []
        # Which of the run's ids the store knows. It holds only until another writer commits.
        self._stored_ids: Container[str] | None = None
        self._expected = 0  # The newest snapshot, if no other writer has.

    def gather(self, listings: Sequence[tuple[Location | None, Listing]]) -> None:
        entries: dict[str, Entry] = {}
        start = self._store.snapshot() if self._store else None
        for source, listing in listings:
            origin = printable(str(source)) if source else None
            self._origins.update([origin] if origin else [])
            self._errors += [(failed, None, origin) for failed in listing.failed]
            self._listing.events += listing.events
            self._listing.skipped += listing.skipped
            for entry in under_stored_ids(listing.entries, start):
                first = entries.setdefault(entry.id, entry)
                self._origin_of.setdefault(entry.id, origin)
                if first.listed_at != entry.listed_at:
                    reason = (
                        f"the id {entry.id!r} is already taken by {first.listed_at}. "
                        "Give each row an id of its own."
                    )
                    self._errors.append((Failure(entry.listed_at, reason), None, origin))
        held = held_otherwise(list(entries.values()), start)
        self._listing.skipped += held.values()
        self._listing.entries = [entry for entry in entries.values() if entry.id not in held]

    def take_in(self, link: bool) -> None:
        context = self._context
        self._check_events()
        self._settle_labels()
        start = self._store.snapshot() if self._store else None
        entries, families = self._weigh_entries(start)
        self._stored_ids, self._expected = families.keys(), start.number if start else 0
        preparer = Preparer(
            context.files,
            context.registry,
            families,
            context.event,
            link,
            self._dry_run,
            bool(start),
        )
        batch: list[Prepared] = []
        rows, due = 0, time.monotonic() + BATCH_SECONDS
        with progress("Ingesting", len(entries)) as advance:
            for entry, outcome in _prepared(preparer, entries):
                if isinstance(outcome, Failure):
                    self._errors.append((outcome, entry.id, self._origin_of[entry.id]))
                elif isinstance(outcome, int):
                    self._unchanged += outcome
                else:
                    batch += [outcome] if outcome.rows else []
                    rows += len(outcome.rows)
                    self._listing.skipped += outcome.skipped
                if not isinstance(outcome, Failure):
                    self._succeeded.update((entry.id, *map(str, _locations(entry))))
                advance(1)
                if rows >= BATCH_ROWS or time.monotonic() > due:
                    self._commit(batch, last=False)
                    batch, rows, due = [], 0, time.monotonic() + BATCH_SECONDS
        self._commit(batch, last=True)

    def report(self) -> IngestReport:
        return IngestReport(
            self._added,
            self._updated,
            self._unchanged,
            failed=list(dict.fromkeys(failed for failed, _, _ in self._errors)),
            skipped=list(dict.fromkeys(self._listing.skipped)),
            snapshot=self._store.snapshot().number if self._store else None,
            events=list(self._events),
            planned=self._planned,
            dry_run=self._dry_run,
        )

    def _weigh_entries(self, start: Snapshot | None) -> tuple[list[Entry], dict[str, list[Row]]]:
        """The entries that may go on, and what the store holds under their ids."""
        entries, files = self._listing.entries, self._context.files
        files.recall(location for entry in entries for location in _locations(entry))
        ids = [id for entry in entries for id in (entry.id, *entry.replaces)]
        families = read_families(start, ids, FAMILY_COLUMNS)
        clashes = clashing_ids(entries, families, files)
        self._errors += [(failed, None, self._origin_of[id]) for id, failed in clashes.items()]

        def replacing_only_its_own(entry: Entry) -> Entry:
            own = (
                id
                for id in entry.replaces
                if id in families
                and id not in self._origin_of
                and families[id][0]["manifest"] in (None, entry.manifest)
            )
            return replace(entry, replaces=tuple(own)) if entry.replaces else entry

        return [replacing_only_its_own(e) for e in entries if e.id not in clashes], families

    def _check_events(self) -> None:
        """Take the listed events into the run's own registry, and drop those that do not fit."""
        registry, sound = self._context.registry, []
        for facts in self._listing.events:
            try:
                registry.absorb(facts)
                sound.append(facts)
            except AmbiguousEventError as error:
                failed = Failure(f"{facts.source} ({facts.event})", str(error))
                self._errors.append((failed, None, facts.source))
        for facts in sound:
            for alias in facts.aliases:
                event, other = map(registry.with_id, (facts.event, alias))
                if event and other and event != other:
                    self._listing.skip(
                        f"{facts.source} ({facts.event})",
                        f"its alias {alias!r} is an event of its own. Merge them if they are one.",
                    )
        self._listing.events = sound

    def _settle_labels(self) -> None:
        table, listing = self._context.mapping, self._listing
        mapping = table.labels if table else None
        registered = {row["hazard"] for row in self._context.registry.rows.values()}
        listing.entries = with_hazards(listing.entries, registered, mapping)
        if table and mapping:
            listing.entries = with_mapping(listing.entries, mapping)
            if not is_used(mapping, listing.entries):
                reason = "it lists none of the sources' labels. Check their spelling and task."
                log.warning(f"{table.path}: {reason}")

    def _commit(self, batch: Sequence[Prepared], last: bool) -> None:
        if self._dry_run or self._store is None:
            base = self._store.snapshot() if self._store else None
            registry = self._context.registry
            admission = admit(base, registry, batch, datetime.now(UTC))
            self._count(admission, registry)
            self._planned += [
                Planned(action, row["id"], row["kind"], row["event"], row.get("path"))
                for action, rows in (("add", admission.added), ("update", admission.updated))
                for row in rows
            ]
            return
        with self._store.commit("ingest") as commit:
            registry = Registry(commit.base)
            for facts in self._listing.events:
                registry.absorb(facts)
            self._listing.events = []
            if commit.base.number != self._expected:
                self._stored_ids = None
            admission = admit(commit.base, registry, batch, commit.time, self._stored_ids)
            admission.write(commit)
            registry.save(commit)
            commit.put("files", self._context.files.take_unsaved())
            self._count(admission, registry)
            if last:
                self._record_errors(commit)
        # An empty commit makes no snapshot, so its number may go to another writer.
        wrote = admission.added or admission.updated
        self._expected = commit.number if wrote else commit.base.number

    def _count(self, admission: Admission, registry: Registry) -> None:
        self._added += len(admission.added)
        self._updated += len(admission.updated)
        self._unchanged += admission.unchanged
        self._listing.skipped += admission.withheld
        self._errors += [(failed, id, self._origin_of.get(id)) for failed, id in admission.failed]
        self._events |= dict.fromkeys(row["event"] for row in registry.changed)

    def _record_errors(self, commit: Commit) -> None:
        """End the errors that this run tried again or no longer met, and add the new ones."""
        stored = commit.base.read("errors", where="stage = 'ingest'").to_pylist()
        known = {(row["source"], row["reason"]) for row in stored}
        current = {failed.source: (failed, id, origin) for failed, id, origin in self._errors}
        within = tuple(origin + end for origin in self._origins for end in (os.sep, ", "))
        over = [
            {"stage": "ingest", "source": row["source"]}
            for row in stored
            if row["source"] not in current
            and (
                row["origin"] in self._origins
                or row["source"] in self._origins
                or any((row[name] or "").startswith(within) for name in ("origin", "source"))
                or not self._succeeded.isdisjoint((row["source"], row["asset"]))
            )
        ]
        commit.end("errors", over)
        common = {"stage": "ingest", "failed_at": commit.time}
        commit.put(
            "errors",
            [
                common | {"source": source, "reason": failed.reason, "asset": id, "origin": origin}
                for source, (failed, id, origin) in current.items()
                if (source, failed.reason) not in known
            ],
        )


def _locations(entry: Entry) -> list[Location]:
    named = (entry.path, entry.pre_path, entry.captions, *(mask.path for mask in entry.masks))
    return [location for location in named if location]


def _prepared(preparer: Preparer, entries: Sequence[Entry]) -> Iterator[tuple[Entry, _Outcome]]:
    """Each entry's outcome, in order, with a bounded number being worked on ahead."""
    ahead: deque[tuple[Entry, Future[_Outcome]]] = deque()
    pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="ingest")
    try:
        for entry in entries:
            if entry.path is None:  # There is nothing to wait for.
                yield entry, _outcome(preparer, entry)
                continue
            ahead.append((entry, pool.submit(_outcome, preparer, entry)))
            if len(ahead) > _LOOK_AHEAD:
                oldest, outcome = ahead.popleft()
                yield oldest, outcome.result()
        for entry, outcome in ahead:
            yield entry, outcome.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _outcome(preparer: Preparer, entry: Entry) -> _Outcome:
    try:
        with failing_alone(str(entry.path or entry.listed_at)):
            return preparer.prepare(entry)
    except EvidenceError as error:
        if isinstance(entry.path, Remote) and "://" not in error.source:  # A download's own name.
            error = EvidenceError(entry.path.url, error.reason)
        return failure(error)
