"""Whether a store is whole, and its splits clean."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from groundlink.api.base import At
from groundlink.api.building import Building
from groundlink.core.records import Failure

if TYPE_CHECKING:
    from groundlink.curate.leaks import Finding


@dataclass(frozen=True)
class AuditReport:
    ok: bool  # There are no findings.
    findings: list[Finding]  # Lost data, or a score that cannot be trusted.
    notes: list[Finding]  # Worth knowing, though no result is wrong for it.
    failed: list[Failure]  # Pictures that could not be compared with others.
    snapshot: int


class Auditing(Building):
    def audit(self, *, snapshot: At = None) -> AuditReport:
        """Check hashes, references, indexes and splits. It changes no table."""
        from groundlink.api import integrity
        from groundlink.curate.leaks import find_leaks

        at = self._snapshot(snapshot)
        if findings := list(integrity.damaged_tables(at)):
            return AuditReport(False, findings, [], [], at.number)
        leaks, notes, failed = find_leaks(at)
        for finding in (*integrity.damaged_files(at), *integrity.dangling_references(at)):
            (notes if finding.kind == integrity.LOST_VERSION else findings).append(finding)
        notes += integrity.outdated_bundles(at)
        if snapshot is None:
            notes += self._stale_indexes()
        return AuditReport(not (findings or leaks), findings + leaks, notes, failed, at.number)

    def _stale_indexes(self) -> Iterator[Finding]:
        from groundlink.curate.leaks import Finding
        from groundlink.retrieval.indexing import unindexed_assets

        if lacking := unindexed_assets(self._snapshot()):
            detail = "Search finds these, but more slowly. Run `groundlink index STORE`."
            yield Finding("stale_index", sorted(lacking), detail)
