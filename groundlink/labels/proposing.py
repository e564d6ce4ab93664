"""Choosing what to propose labels for, and recording the proposals."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from groundlink.core.errors import UsageError, one_of
from groundlink.core.records import Failure
from groundlink.core.taxonomy import HAZARDS, SEVERITY_LEVELS, hazard_of
from groundlink.ingest.entries import digest_of
from groundlink.labels import zero_shot
from groundlink.labels.aggregation import Opinion, aggregate
from groundlink.labels.chat import UnansweredError
from groundlink.labels.endpoints import Endpoint
from groundlink.labels.prompts import Rubric
from groundlink.labels.teachers import Panel, Picturer
from groundlink.labels.units import Subjects, read_subjects
from groundlink.store.schema.labels import CONFIDENCE_GATE
from groundlink.store.snapshot import Snapshot, literal
from groundlink.store.store import Store

_DIGITS = 4


@dataclass
class ProposeReport:
    """All of the proposals are model-labelled."""

    task: str
    teachers: list[str]
    proposed: int = 0
    passed: int = 0  # Of those proposed, as are the next two.
    too_little_evidence: int = 0
    changed: int = 0
    skipped: int = 0  # Assets with nothing that these teachers can judge.
    asked: int = 0  # Replies that came in this run.
    cached: int = 0
    failed: list[Failure] = field(default_factory=list)
    snapshot: int = 0


def classes_to_propose(snapshot: Snapshot, task: str, hazards: Sequence[str]) -> tuple[str, ...]:
    if task == "severity":
        if hazards:
            raise UsageError("--hazard chooses the classes of the task type. Add --task type.")
        return SEVERITY_LEVELS
    own = snapshot.read("events", ["hazard"])["hazard"].drop_null().to_pylist()
    known = tuple(dict.fromkeys([*HAZARDS, *sorted(own)]))
    named = {one_of(hazard_of(hazard), known, "hazard") for hazard in hazards}
    if len(named) == 1:
        raise UsageError("One hazard leaves the teachers no choice. Name two or more.")
    return tuple(hazard for hazard in known if hazard in named or not named)


def choose_assets(
    snapshot: Snapshot, task: str, where: str | None, everything: bool, spare_served: bool
) -> list[str]:
    """Unless `everything`, those that no source, event or person has labelled."""
    chosen = snapshot.query(
        """
        select id from assets where kind in ('photo', 'text', 'video', 'audio') and id not in (
            select asset from labels where task = $1
            and case when route = 'model-labelled' then $3 and rule not like 'zero-shot@%'
                     else not $2 end
        )
        """,
        [task, everything, spare_served],
    )
    ids = set(chosen["id"].to_pylist())
    if where is not None:
        ids &= set(snapshot.database.assets_where(where).to_pylist())
    return sorted(ids)


def propose_embedded(
    store: Store, assets: Sequence[str], task: str, classes: Sequence[str], encoders: Sequence[str]
) -> ProposeReport:
    snapshot = store.snapshot()
    teachers = zero_shot.embedded_teachers(snapshot, encoders)
    subjects = _without_text(read_subjects(snapshot, assets))
    opinions = zero_shot.judge(snapshot, subjects, teachers, task, classes)
    report = ProposeReport(task, [space.encoder for space in teachers])
    report.failed = [
        Failure(asset, "its pictures have no vectors yet. Run `groundlink encode STORE`.")
        for asset in subjects
        if asset not in opinions
    ]
    report.skipped = len(assets) - len(subjects)
    _record(store, subjects, opinions, classes, zero_shot.RULE, report)
    return report


def propose_served(
    store: Store,
    assets: Sequence[str],
    rubric: Rubric,
    endpoints: Sequence[Endpoint],
    picture: Picturer,
    with_text: bool,
) -> ProposeReport:
    subjects = read_subjects(store.snapshot(), assets)
    subjects = subjects if with_text else _without_text(subjects)
    panel = Panel(store, endpoints, rubric, picture)
    panel.consult(subjects)
    report = ProposeReport(rubric.task, [endpoint.name for endpoint in endpoints])
    report.asked, report.cached = panel.answered, panel.cached
    opinions, waiting = {}, 0
    for asset, units in subjects.items():
        try:
            if given := panel.opinions(units):
                opinions[asset] = given
        except UnansweredError as error:
            if str(error):
                report.failed.append(Failure(asset, str(error)))
            else:
                waiting += 1
    report.skipped = len(assets) - len(opinions) - len(report.failed) - waiting
    if panel.stopped:
        if not opinions:
            raise panel.stopped
        report.failed.insert(0, Failure(f"{waiting:,} assets", str(panel.stopped)))
    _record(store, subjects, opinions, rubric.classes, rubric.rule, report)
    return report


def _without_text(subjects: Subjects) -> Subjects:
    return {
        asset: [replace(unit, text=None, text_sha256=None) for unit in units]
        for asset, units in subjects.items()
        if units[0].pictured
    }


def _record(
    store: Store,
    subjects: Subjects,
    opinions: Mapping[str, Sequence[Opinion]],
    classes: Sequence[str],
    rule: str,
    report: ProposeReport,
) -> None:
    rows: list[dict[str, Any]] = []
    for asset, own in opinions.items():
        unit = subjects[asset][0]
        made_from = {
            "sha256": unit.sha256,
            "text_sha256": None if unit.kind == "segment" else unit.text_sha256,
        }
        panel = _panel(own, classes, rule)
        names = {"asset": asset, "task": report.task, "rule": rule, "panel": panel}
        rows.append(names | made_from | _proposal(own, classes))
    with store.commit("label propose") as commit:
        if rows:
            where = f"task = {literal(report.task)}"
            stored = commit.base.read("proposals", list(rows[0]), where=where).to_pylist()
            before = {row["asset"]: row for row in stored}
            changed = [row for row in rows if row != before.get(row["asset"])]
            commit.put("proposals", [row | {"proposed_at": commit.time} for row in changed])
            report.changed = len(changed)
    report.proposed = len(rows)
    report.passed = sum(row["passed"] for row in rows)
    report.too_little_evidence = sum(row["label"] is None for row in rows)
    report.snapshot = store.snapshot().number


def _panel(opinions: Sequence[Opinion], classes: Sequence[str], rule: str) -> str:
    teachers = sorted((opinion.teacher, opinion.model) for opinion in opinions)
    return f"{'+'.join(name for name, _ in teachers)}@{digest_of(teachers, classes, rule)[:8]}"


def _proposal(opinions: Sequence[Opinion], classes: Sequence[str]) -> dict[str, Any]:
    verdict = aggregate(opinions, classes, CONFIDENCE_GATE)

    def by_class(vote: Any) -> dict[str, float]:
        return dict(zip(classes, vote.round(_DIGITS).tolist(), strict=True))

    teachers = [
        {"name": o.teacher, "model": o.model, "rounds": o.votes.shape[1], "vote": by_class(mean)}
        for o, mean in zip(opinions, verdict.means, strict=True)
    ]
    return {
        "label": verdict.label,
        "confidence": round(float(verdict.probabilities.max()), 6),
        "probabilities": json.dumps(by_class(verdict.probabilities)),
        "passed": not verdict.reasons,
        "reason": "; ".join(verdict.reasons) or None,
        "teachers": json.dumps(teachers),
    }
