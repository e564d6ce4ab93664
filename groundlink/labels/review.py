"""People's decisions on labels. Each is kept, and the latest overrides every other route."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from groundlink.core.errors import UsageError, one_of
from groundlink.core.records import Failure
from groundlink.core.taxonomy import (
    HAZARDS,
    SEVERITY_LEVELS,
    builtin_mapping,
    hazard_of,
    mapping_key,
    words_of,
)
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

TASKS = ("type", "severity")
SECOND_OPINION = "second opinion"

_CANNOT_TELL = (["cannot", "tell"], ["can", "t", "tell"], ["cant", "tell"])
_HASH_SHOWN = 10
_REMEDY = "To override that, review it again, or import the sheet with --overwrite."

# Each asset's state for the task $1. `version` changes with its file, and with each decision.
STATES = f"""
    select a.id as asset, a.sha256, s.label, s.route, s.status, s.confidence, s.labelled_by,
           coalesce(r.latest, 0) as latest,
           left(a.sha256, {_HASH_SHOWN}) || '-' || coalesce(r.decided, 0) as version
    from _assets a
    left join (select * from standing_labels where task = $1) s on s.asset = a.id
    left join (
        select asset, max(number) as latest,
               max(number) filter (verdict != '{SECOND_OPINION}') as decided
        from _reviews where task = $1 group by asset
    ) r on r.asset = a.id
"""


@dataclass(frozen=True)
class Decision:
    """A reviewer's word on one asset's label, for `review`."""

    asset: str
    task: str
    label: str | None  # None, "?" or "cannot tell" leaves the asset without one.
    note: str | None = None
    # The `version` that the queue or sheet showed. With it, no newer decision is overridden.
    # It is the start of the file's hash, a dash and a count of decisions; either may be left out.
    version: str | None = None
    reviewer: str | None = None
    retract: bool = False  # Take back this reviewer's own decision instead.


@dataclass
class ReviewReport:
    decided: int = 0
    changed: int = 0  # Of those decided, the ones that gave another label than before.
    second_opinions: int = 0
    retracted: int = 0
    unchanged: int = 0  # Said before, by the same reviewer.
    untouched: int = 0  # Rows of a sheet with no decision.
    failed: list[Failure] = field(default_factory=list)
    snapshot: int = 0


def classes_of(snapshot: Snapshot, task: str) -> list[str]:
    """What a reviewer may choose. Of hazards, those that the store uses come first."""
    if task == "severity":
        return list(SEVERITY_LEVELS)
    used = snapshot.query(
        """
        select hazard from events where hazard is not null
        union select label from labels where task = 'type' and label is not null order by 1
        """
    )
    return list(dict.fromkeys([*used["hazard"].to_pylist(), *HAZARDS]))


def class_named(text: str | None, task: str, classes: Collection[str]) -> str | None:
    """The class that a person's words mean, or None for "cannot tell"."""
    if text is None or text.strip() == "?" or words_of(text) in _CANNOT_TELL:
        return None
    if "?" in text:
        raise UsageError(f"{text!r} is a doubt. Give one class, or 'cannot tell'.")
    if task == "type":
        label = hazard_of(text)
    else:
        label = builtin_mapping("manifest").label(task, text) or mapping_key(task, text)[1]
    if label not in classes:
        raise UsageError(
            f"{text!r} is no {task} class. Give one of {', '.join(classes)}, or 'cannot tell'."
        )
    return label


def record(
    store: Store, decisions: Sequence[Decision], reviewer: str, places: Sequence[str] = ()
) -> ReviewReport:
    """Save decisions in one commit. A failure is named by its entry of `places`, or its asset."""
    report, rows = ReviewReport(), []
    with store.commit("review") as commit:
        ledger = _Ledger(commit.base, {decision.asset for decision in decisions})
        for decision, place in zip(decisions, places or [d.asset for d in decisions], strict=True):
            try:
                row, conflict = ledger.enter(decision, decision.reviewer or reviewer)
            except UsageError as error:
                report.failed.append(Failure(place, str(error)))
                continue
            if conflict:
                report.failed.append(Failure(place, conflict))
            _count(report, row)
            if row:
                rows.append(row | {"decided_at": commit.time})
        commit.put("reviews", rows)
    report.snapshot = commit.number if rows else commit.base.number
    return report


def _count(report: ReviewReport, row: dict[str, Any] | None) -> None:
    if row is None:
        report.unchanged += 1
    elif row["verdict"] == "retracted":
        report.retracted += 1
    elif row["verdict"] == SECOND_OPINION:
        report.second_opinions += 1
    else:
        report.decided += 1
        report.changed += row["label"] != row["previous"]


@dataclass
class _Item:
    """One asset and task, as the decisions of a batch leave it."""

    sha256: str
    version: str
    latest: int
    label: str | None
    route: str | None
    labelled_by: str | None
    held: dict[str, dict[str, Any]]  # Each reviewer's last word.


class _Ledger:
    def __init__(self, snapshot: Snapshot, assets: Collection[str]) -> None:
        self._snapshot = snapshot
        self._wanted = pa.table({"asset": pa.array(sorted(assets), pa.string())})
        self._tasks: dict[str, tuple[list[str], dict[str, _Item]]] = {}

    def enter(self, decision: Decision, reviewer: str) -> tuple[dict[str, Any] | None, str | None]:
        """The row that a decision adds, if any, and the newer decision that it met, if any."""
        task, reviewer = one_of(decision.task, TASKS, "task"), " ".join(reviewer.split())
        if task not in self._tasks:
            self._tasks[task] = classes_of(self._snapshot, task), self._read(task)
        classes, items = self._tasks[task]
        if not reviewer:
            raise UsageError("The decision names no reviewer. Give your name.")
        if (item := items.get(decision.asset)) is None:
            raise UsageError(
                f"The store has no asset {decision.asset!r}. Give an id from the `assets` view."
            )
        if decision.version and not item.sha256.startswith(decision.version.partition("-")[0]):
            raise UsageError("The asset's file has been replaced since. Look at it again.")
        own, conflict, label = item.held.get(reviewer), None, None
        if decision.retract:
            if own is None:
                raise UsageError(f"{reviewer} has no decision on it to take back.")
            verdict = "retracted"
        else:
            label = class_named(decision.label, task, classes)
            verdict, conflict = _judge(item, label, reviewer, decision.version)
            repeated = own and own["label"] == label and decision.note in (None, own["note"])
            if repeated and (verdict == SECOND_OPINION or item.labelled_by == reviewer):
                return None, conflict
        item.latest += 1
        row = {
            "asset": decision.asset,
            "task": task,
            "number": item.latest,
            "label": label,
            "verdict": verdict,
            "previous": item.label,
            "previous_route": item.route,
            "reviewer": reviewer,
            "note": decision.note,
            "sha256": item.sha256,
        }
        if decision.retract:
            del item.held[reviewer]
        else:
            item.held[reviewer] = row
        if verdict != SECOND_OPINION:
            item.version = f"{item.sha256[:_HASH_SHOWN]}-{item.latest}"
            item.label, item.route = label, None if decision.retract else "human"
            item.labelled_by = None if decision.retract else reviewer
        return row, conflict

    def _read(self, task: str) -> dict[str, _Item]:
        def rows(sql: str) -> list[dict[str, Any]]:
            chosen = f"from ({sql}) semi join wanted using (asset)"
            return self._snapshot.query(chosen, [task], wanted=self._wanted).to_pylist()

        held: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for row in rows("from reviews where task = $1 and held and not lapsed"):
            held[row["asset"]][row["reviewer"]] = row
        kept = ("sha256", "version", "latest", "label", "route", "labelled_by")
        return {
            row["asset"]: _Item(**{name: row[name] for name in kept}, held=held[row["asset"]])
            for row in rows(STATES)
        }


def _judge(
    item: _Item, label: str | None, reviewer: str, version: str | None
) -> tuple[str, str | None]:
    """A decision's verdict, and what to tell its reviewer if a newer one disagrees with it."""
    seen = (version or "").partition("-")[2]
    if seen and seen != item.version.partition("-")[2]:
        if item.route != "human":
            raise UsageError(f"A decision on it has since been taken back. {_REMEDY}")
        newer = f"{item.labelled_by} has since decided on {item.label or 'cannot tell'!r}"
        if reviewer != item.labelled_by:
            conflict = f"{newer}, so this is kept as a second opinion. {_REMEDY}"
            return SECOND_OPINION, None if label == item.label else conflict
        if label != item.label:
            raise UsageError(f"{newer}. {_REMEDY}")
    if label is None:
        return "cannot tell", None
    if item.label is None:
        return "labelled", None
    return "confirmed" if label == item.label else "corrected", None
