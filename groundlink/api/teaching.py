"""Labels from models, and from other people's labels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from groundlink.api.base import At, Base, StrPath
from groundlink.core.errors import UsageError, one_of
from groundlink.core.records import Interval
from groundlink.labels.review import TASKS

if TYPE_CHECKING:
    from groundlink.labels.endpoints import Teachers
    from groundlink.labels.proposing import ProposeReport
    from groundlink.labels.remapping import RemapReport
    from groundlink.labels.units import Unit

_PHOTO_SIDE, _FRAME_SIDE = 1024, 640
_MOST_FRAMES = 12


class Teaching(Base):
    def propose_labels(
        self,
        task: str = "severity",
        *,
        teachers: Teachers | None = None,
        encoders: Sequence[str] = (),
        hazards: Sequence[str] = (),
        where: str | None = None,
        all: bool = False,
        replace: bool = False,
        text: bool = True,
    ) -> ProposeReport:
        """Have models propose labels for evidence that has none, or for `all`.

        `teachers` is a TOML file of served models, or its tables. Without it, the cached vectors
        of `encoders` are judged zero-shot, and served teachers' proposals stay unless `replace`.
        `hazards` narrows the classes of the task "type". Without `text`, only pictures are sent.
        """
        from groundlink.labels import proposing
        from groundlink.labels.endpoints import read_endpoints
        from groundlink.labels.prompts import Rubric

        task, snapshot = one_of(task, TASKS, "task"), self._snapshot()
        encoders, hazards = ([n] if isinstance(n, str) else n for n in (encoders, hazards))
        if teachers is not None and encoders:
            raise UsageError("Name served teachers or encoders, but not both.")
        classes = proposing.classes_to_propose(snapshot, task, hazards)
        spare_served = teachers is None and not replace
        assets = proposing.choose_assets(snapshot, task, where, all, spare_served)
        if teachers is None:
            return proposing.propose_embedded(self._store(), assets, task, classes, encoders)
        rubric, endpoints = Rubric(task, classes), read_endpoints(teachers)
        return proposing.propose_served(self._store(), assets, rubric, endpoints, _jpegs, text)

    def label_mappings(self, *, snapshot: At = None) -> pa.Table:
        """How many labels each rule has mapped from each source label to each class."""
        return self._snapshot(snapshot).query(
            """
            select dataset, rule, task, source_label, label, count(*) as assets
            from _labels where route = 'mapped' group by all order by all
            """
        )

    def remap_labels(
        self, mapping: StrPath, task: str = "severity", *, dataset: str | None = None
    ) -> RemapReport:
        """Map the source labels that a table lists anew, in one data set or in all."""
        from groundlink.ingest.mappings import read_mapping
        from groundlink.labels.remapping import remap

        table = read_mapping(Path(mapping).expanduser(), one_of(task, TASKS, "task"))
        if table.labels is None:
            raise UsageError(f"{mapping} maps masks. Give the columns source_label and label.")
        return remap(self._store(), table.labels, dataset)


def _jpegs(unit: Unit, path: Path) -> list[bytes]:
    from groundlink.api import renditions
    from groundlink.media.video import frame_times

    if unit.kind == "photo":
        return [renditions.still(path, unit.part, _PHOTO_SIDE)]
    times = frame_times(Interval.from_part(unit.part))
    stride = -(-len(times) // _MOST_FRAMES)
    return [renditions.frame(path, time, _FRAME_SIDE) for time in times[::stride]]
