"""SQL, and getting data out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from groundlink.api.base import At, Base, StrPath
from groundlink.api.datasheet import write_datasheet
from groundlink.api.files import MAP_FORMATS, format_of, require_outside, write_parquet, write_table
from groundlink.api.hit_tables import hit_table
from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError, one_of
from groundlink.core.limits import SQL_GIGABYTES
from groundlink.core.records import MODALITIES, MODALITY_OF, SETTINGS, SPLITS, Interval
from groundlink.store.locator import Locator
from groundlink.store.schema import VIEWS
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import read_features

if TYPE_CHECKING:
    from groundlink.api.datasets import BundleDataset
    from groundlink.retrieval.hits import SearchResults

_VECTORS_AT_ONCE = 100_000
_OPTIONS_OF = {
    "features": ("modality", "encoder", "precision", "where"),
    "hits": ("hits",),
    "clip": ("id",),
    "datasheet": (),
    "tables": (),
}
_NEEDS = {
    "features": f"--modality {'|'.join(MODALITIES)}",
    "hits": "--hits FILE, which holds what `search --json` printed",
    "clip": "--id SEGMENT",
}


@dataclass(frozen=True)
class ExportReport:
    rows: int
    out: str


class Exporting(Base):
    def sql(self, query: str, *, gigabytes: float = SQL_GIGABYTES, snapshot: At = None) -> pa.Table:
        """Run one read-only statement on the views. It can reach no file and no network.

        A query is refused once its working memory, or its result, passes `gigabytes`.
        """
        return self._snapshot(snapshot).database.user_query(query, gigabytes)

    def features(
        self,
        modality: str,
        *,
        encoder: str | None = None,
        precision: str = "auto",
        where: str | None = None,
        snapshot: At = None,
    ) -> pa.Table:
        """Cached vectors as `id`, `asset` and `vector`. A scene also has `pre_vector`."""
        at = self._snapshot(snapshot)
        return pa.concat_tables(_feature_tables(at, modality, encoder, precision, where))

    def dataset(
        self,
        split: str | None = None,
        *,
        setting: str = "siav",
        encoders: Mapping[str, str] | None = None,
        snapshot: At = None,
    ) -> BundleDataset:
        """The bundles of a split, or all, as a PyTorch Dataset of cached features with masks."""
        from groundlink.api.datasets import BundleDataset
        from groundlink.encoders.cache import choose_spaces

        at = self._snapshot(snapshot)
        split = split and one_of(split, SPLITS, "split")
        modalities = SETTINGS[one_of(setting, SETTINGS, "setting")]
        return BundleDataset(at, split, modalities, choose_spaces(at, encoders))

    def export(
        self,
        what: str,
        out: StrPath,
        *,
        modality: str | None = None,
        encoder: str | None = None,
        precision: str = "auto",
        where: str | None = None,
        hits: SearchResults | StrPath | None = None,
        id: str | None = None,
        snapshot: At = None,
    ) -> ExportReport:
        """Write a view, "features", "hits", a "clip", a "datasheet" or all "tables".

        `out`'s suffix names the format. `hits` is a search's result, or a file of its JSON.
        """
        what = one_of(what, (*VIEWS, "hits", "clip", "datasheet", "tables"), "thing to export")
        takes = _OPTIONS_OF.get(what, ("where",))
        given = {"modality": modality, "encoder": encoder, "where": where, "hits": hits, "id": id}
        given["precision"] = None if precision == "auto" else precision
        for name, value in given.items():
            if value is not None and name not in takes:
                raise UsageError(f"--{name} does not apply to {what}. Leave it out.")
        if what in _NEEDS and given[takes[0]] is None:
            raise UsageError(f"Say which {what}, with {_NEEDS[what]}.")
        at = self._snapshot(snapshot)
        require_outside(at.folder.root, out)
        if what == "clip":
            return ExportReport(_write_clip(at, str(id), out), str(out))
        if what == "tables":
            return ExportReport(_write_tables(at, out), str(out))
        if what == "datasheet":
            return ExportReport(write_datasheet(at, out), str(out))
        format = format_of(out)
        if hits is not None:
            table = hit_table(at, hits)
        elif modality is not None:
            tables = _feature_tables(at, modality, encoder, precision, where)
            if format == "parquet":
                return ExportReport(write_parquet(tables, out), str(out))
            table = pa.concat_tables(tables)
        else:
            table = at.database.user_query(f"from {what} where {where or 'true'}", gigabytes=None)
        write_table(_with_places(at, table) if format in MAP_FORMATS else table, out)
        return ExportReport(len(table), str(out))


def _feature_tables(
    snapshot: Snapshot, modality: str, encoder: str | None, precision: str, where: str | None
) -> Iterator[pa.Table]:
    """The rows of `features`, in order, a share at a time."""
    from groundlink.encoders.cache import choose_spaces

    modality_ = one_of(modality, MODALITIES, "modality")
    precision = one_of(precision, ("auto", "fp32", "bf16", "int8"), "precision")
    spaces = choose_spaces(snapshot, {modality_: encoder} if encoder else None)
    members = snapshot.query(
        """
        select distinct id, asset, id as scene, id as photo, id as segment, id as post
        from inputs where modality = ? and asset in (select id from chosen) order by id
        """,
        [modality_],
        chosen=pa.table({"id": snapshot.database.assets_where(where or "true")}),
    )
    roles, written = [role for role, own in MODALITY_OF.items() if own == modality_], 0
    for start in range(0, max(1, len(members)), _VECTORS_AT_ONCE):
        some = members.slice(start, _VECTORS_AT_ONCE)
        found = read_features(
            snapshot, some, spaces, roles, None if precision == "auto" else precision
        )
        table = some.select(["id", "asset"])
        for role, name in zip(roles, ("vector", "pre_vector"), strict=False):
            vectors, absent = found.vectors[role], pa.array(~found.present[role])
            column = pa.FixedSizeListArray.from_arrays(
                vectors.ravel(), vectors.shape[1], mask=absent
            )
            # Parquet readers differ on null lists of a fixed size.
            table = table.append_column(
                name, column.cast(pa.list_(pa.float32())) if role == "pre" else column
            )
        table = table.filter(found.present[roles[0]])
        written += len(table)
        yield table
    if len(members) and not written:
        encoder = spaces[modality_].encoder
        option = "" if precision == "auto" else f" --precision {precision}"
        raise UsageError(
            f"Snapshot {snapshot.number} has no such {modality_} features of {encoder}. "
            f"Run `groundlink encode STORE --encoder {modality_}={encoder}{option}` first."
        )


def _with_places(snapshot: Snapshot, table: pa.Table) -> pa.Table:
    """Rows that name an asset stand where it does."""
    if "lon" in table.column_names or "asset" not in table.column_names:
        return table
    places = snapshot.read("assets", ["id", "lon", "lat", "footprint"])
    places = places.take(pc.index_in(table["asset"], places["id"].combine_chunks()))
    for name in places.column_names[1:]:
        table = table.append_column(name, places[name])
    return table


def _write_clip(snapshot: Snapshot, id_: str, out: StrPath) -> int:
    from groundlink.media.clips import write_clip

    found = snapshot.query(
        """
        select a.sha256, a.path, a.linked, s.part
        from segments s join _assets a on a.id = s.asset where s.id = $1
        union all
        select a.sha256, a.path, a.linked, t.part
        from _assets t join _assets a on a.id = t.parent
        where t.id = $1 and t.kind = 'transcript' and a.duration is not null
        """,
        [id_],
    ).to_pylist()
    if not found:
        raise UsageError(
            f"The store has no segment {id_!r}. "
            'List them with `groundlink sql STORE "select id, asset from segments"`.'
        )
    sha256, path, linked, part = found[0].values()
    write_clip(Locator(snapshot).locate(sha256, path, linked), Interval.from_part(part), out)
    return 1


def _write_tables(snapshot: Snapshot, out: StrPath) -> int:
    """Each view as a plain Lance table, in a folder that lancedb can connect to."""
    import lance

    if Path(out).exists() and (Path(out).is_file() or any(Path(out).iterdir())):
        raise UsageError(f"{out}: this exists already. Name a new folder.")
    with replacing(out) as draft:
        return sum(
            lance.write_dataset(snapshot.query(f"from {v}"), draft / f"{v}.lance").count_rows()
            for v in VIEWS
        )
