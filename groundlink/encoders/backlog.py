"""Finding the inputs that the feature cache lacks, by looking only at what has changed."""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.core.records import Modality
from groundlink.encoders.spec import fingerprint
from groundlink.store.marks import Mark, are_few, leave_mark, read_mark
from groundlink.store.snapshot import Snapshot
from groundlink.store.tables import membership, values_in
from groundlink.store.vectors import INPUT_COLUMNS

HASHES = ("sha256", "pre_sha256", "text_sha256")

_DECIDING = (*INPUT_COLUMNS, "has_audio", "has_video")
_COUNT = "select count(*) from (select distinct content, part from inputs where modality in $1)"
_MISSING = """
    select content, part, arg_min(modality, id) as modality, min(id) as id,
           arg_min(asset, id) as asset,
           arg_min({'path': file, 'linked': linked, 'text': text}, (linked, id)) as origin
    from (
        select i.*, a.linked, case when i.role = 'pre' then a.pre_path else a.path end as file,
               case when i.role = 'text' then a.text end as text
        from _assets a join (
            from inputs anti join (
                select content, part from _features where space = $2 and $3 in ('auto', precision)
            ) using (content, part)
            where modality in $1
        ) i on a.id = i.asset
    )
    group by content, part order by asset, part, content
"""


@dataclass(frozen=True)
class Need:
    """The inputs of these modalities need vectors of this space and precision, or "auto"."""

    modalities: list[Modality]
    space: str
    precision: str


class Backlog:
    def __init__(self, snapshot: Snapshot, needs: Sequence[Need]) -> None:
        self.snapshot = snapshot
        self._scope: Snapshot | None = snapshot  # Where something may be missing.
        self._name = f"encode-{fingerprint(*map(astuple, needs))}"
        self._totals: dict[str, int] = {}  # Of distinct inputs, by space.
        mark = read_mark(snapshot, self._name)
        if mark and (contents := _doubtful(snapshot, mark)) is not None:
            self._totals = mark.facts["totals"]
            if not contents:
                self._scope = None
                return
            self._scope, earlier = _holders(snapshot, mark.snapshot, contents)
            for need in needs:
                self._totals[need.space] += _count(self._scope, need) - _count(earlier, need)
        else:
            self._totals = {need.space: _count(snapshot, need) for need in needs}

    def total(self, need: Need) -> int:
        return self._totals[need.space]

    def missing(self, need: Need) -> pa.Table:
        """Each input once, with an asset that holds it and the `origin` of its bytes."""
        if self._scope is None:
            return pa.table({})
        return self._scope.query(_MISSING, astuple(need))

    def clear(self, but: Collection[str]) -> None:
        """Note that all is encoded but these contents, which the next run will try again."""
        if are_few(self.snapshot, len(but)):
            leave_mark(self.snapshot, self._name, totals=self._totals, left=sorted(but))


def _count(snapshot: Snapshot, need: Need) -> int:
    return snapshot.query(_COUNT, [need.modalities])[0][0].as_py()


def _doubtful(snapshot: Snapshot, mark: Mark) -> set[str] | None:
    """The contents that were left over, or have gained or lost a holder; None if many."""
    if not are_few(snapshot, len(snapshot.changes("assets", mark.snapshot, ["added"])) // 2):
        return None
    assets = snapshot.changes("assets", mark.snapshot, _DECIDING)
    # An edit that leaves the inputs alone, such as a split, lists the same values twice.
    assets = assets.group_by(_DECIDING).aggregate([([], "count_all")])
    assets = assets.filter(pc.field("count_all") == 1)
    segments = snapshot.changes("segments", mark.snapshot, ["sha256"])
    contents = {*mark.facts["left"], *values_in(assets, HASHES), *values_in(segments, ["sha256"])}
    return contents if are_few(snapshot, len(contents)) else None


def _holders(
    snapshot: Snapshot, since: int, contents: Collection[str]
) -> tuple[Snapshot, Snapshot]:
    """The store narrowed to what holds these contents: as it is, and as it was."""
    holds = " or ".join(test for column in HASHES for test in membership(column, contents))
    columns = [*_DECIDING, "path", "pre_path", "linked", "text", "added", "ended"]
    assets = snapshot.history("assets", columns, where=f"not withdrawn and ({holds})")
    columns = ["id", "asset", "sha256", "part", "added", "ended"]
    segments = snapshot.history("segments", columns, matching=("asset", values_in(assets, ["id"])))
    columns = ["content", "part", "space", "precision"]
    cached = snapshot.read("features", columns, matching=("content", values_in(assets, HASHES)))

    def as_of(number: int, **others: pa.Table) -> Snapshot:
        ended = pc.field("ended")
        live = (pc.field("added") <= number) & (ended.is_null() | (ended > number))
        return snapshot.narrowed(
            assets=assets.filter(live), segments=segments.filter(live), **others
        )

    return as_of(snapshot.number, features=cached), as_of(since)
