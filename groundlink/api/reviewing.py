"""Reviewing labels, auditing model-labelled data, and judging the quality of both."""

from __future__ import annotations

import getpass
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from groundlink.api.base import At, Base, StrPath
from groundlink.api.files import as_text, format_of, require_outside
from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError, one_of
from groundlink.core.progress import log
from groundlink.labels.queues import QUEUES, read_queue
from groundlink.labels.review import TASKS, Decision, ReviewReport, classes_of, record
from groundlink.labels.steps import next_steps
from groundlink.store.runs import find_run
from groundlink.store.snapshot import Snapshot

if TYPE_CHECKING:
    from groundlink.labels.agreement import Agreement
    from groundlink.labels.audit import Audit
    from groundlink.labels.doubts import Doubts


@dataclass(frozen=True)
class ReviewQueue:
    items: pa.Table
    total: int
    classes: list[str]
    snapshot: int


@dataclass(frozen=True)
class SheetReport:
    out: str | None  # No sheet is written for an empty queue.
    rows: int
    snapshot: int


class Reviewing(Base):
    def review_queue(
        self,
        task: str,
        queue: str = "due",
        *,
        where: str | pa.Array | None = None,
        limit: int | None = None,
    ) -> ReviewQueue:
        """What waits for a reviewer.

        "due" is the audit's sample, disputes, and all of validation and test. "doubts" has the
        most doubtful first. "unusable" is what is model-labelled and may not be used. "all" also
        has what is decided, or has no label. `where` is a condition on `assets`, or their ids.
        """
        task, queue = one_of(task, TASKS, "task"), one_of(queue, QUEUES, "queue")
        if limit is not None and limit < 1:
            raise UsageError(f"The limit is {limit}. Ask for at least 1.")
        at = self._snapshot()
        chosen = at.database.assets_where(where or "true") if isinstance(where, str) else where
        doubts = self.doubts(task, snapshot=at.number).doubts if queue == "doubts" else None
        items, total = read_queue(at, task, queue, chosen, doubts, limit)
        return ReviewQueue(items, total, classes_of(at, task), at.number)

    def review(self, decisions: Sequence[Decision], *, reviewer: str | None = None) -> ReviewReport:
        """Record a person's decisions. By default the reviewer is whoever is logged in."""
        return record(self._store(), decisions, _named(reviewer))

    def export_review(
        self,
        out: StrPath,
        task: str,
        queue: str = "due",
        *,
        where: str | None = None,
        limit: int | None = None,
    ) -> SheetReport:
        """Write a queue as a CSV sheet. For "due", new proposals are first drawn for audit."""
        from groundlink.labels.sheets import as_sheet

        task, queue = one_of(task, TASKS, "task"), one_of(queue, QUEUES, "queue")
        format_of(out, ["csv"])
        require_outside(self._location, out)
        if Path(out).exists():
            raise UsageError(f"{out}: this file exists, and may hold decisions. Name a new one.")
        if queue == "due":
            self.audit_labels()
        found = self.review_queue(task, queue, where=where, limit=limit)
        if not found.total:
            return SheetReport(None, 0, found.snapshot)
        with replacing(out) as draft:
            # Without the byte-order mark, Excel reads the text in its own code page.
            draft.write_text(as_text(as_sheet(found.items), "csv"), "utf-8-sig", newline="")
        return SheetReport(str(out), len(found.items), found.snapshot)

    def import_review(
        self,
        sheet: StrPath,
        *,
        task: str | None = None,
        reviewer: str | None = None,
        overwrite: bool = False,
    ) -> ReviewReport:
        """Record a sheet's `decision` column. `task` and `reviewer` serve rows that name none.

        Only with `overwrite` does a row override a decision that is newer than the sheet.
        """
        from groundlink.labels.sheets import read_sheet

        task = task and one_of(task, TASKS, "task")
        read = read_sheet(self._snapshot(), Path(sheet), task, overwrite)
        report = record(self._store(), read.decisions, _named(reviewer), read.places)
        report.untouched, report.failed = read.untouched, [*read.failed, *report.failed]
        return report

    def audit_labels(
        self, *, draw: bool = True, seed: int = 0, pass_mark: float | None = None
    ) -> Audit:
        """Sample 5% of each stratum of new model-labelled training data, and give every result."""
        from groundlink.labels import audit

        if draw:
            audit.draw(self._store(), seed, audit.PASS_MARK if pass_mark is None else pass_mark)
        return audit.read_audit(self._snapshot())

    def label_steps(self) -> list[str]:
        """What to do next, for each task that has model-labelled data."""
        return next_steps(self._snapshot())

    def doubts(
        self,
        task: str,
        *,
        where: str | None = None,
        encoders: Mapping[str, str] | None = None,
        seed: int = 0,
        snapshot: At = None,
    ) -> Doubts:
        """Labelled assets, the most doubtful first, for type, severity or damage masks."""
        task, at = one_of(task, (*TASKS, "damage"), "task"), self._snapshot(snapshot)
        if task == "damage":
            if encoders:
                raise UsageError("Masks are screened from their pixels. Leave out --encoder.")
            from groundlink.labels.mask_doubts import find_mask_doubts

            return find_mask_doubts(at, seed, where)
        from groundlink.encoders.cache import choose_spaces
        from groundlink.labels.doubts import find_doubts

        return find_doubts(at, task, choose_spaces(at, encoders), seed, where)

    def agreement(self, task: str, *, snapshot: At = None) -> list[Agreement]:
        """Cohen's kappa between each two labellers: reviewers, sources, events and models."""
        from groundlink.labels.agreement import label_agreement

        return label_agreement(self._snapshot(snapshot), one_of(task, TASKS, "task"))


def note_outdated_heads(snapshot: Snapshot) -> None:
    """`build` trains only the link head, which learns from events and reads no reviewed label."""
    for task in TASKS:
        if run := find_run(snapshot, task):
            since = f"task = '{task}' and added > {run.snapshot}"
            if decided := len(snapshot.read("reviews", ["asset"], where=since)["asset"].unique()):
                log.warning(
                    f"{decided:,} {task} labels have been reviewed since {run.id} was trained. "
                    f"`groundlink train --task {task}` uses them."
                )


def _named(reviewer: str | None) -> str:
    if reviewer is not None:
        return reviewer
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name. Each row then needs one.
        return ""
