"""The commands that query the store, write its data out, and bring in what was made elsewhere."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.output import finish, inert, say, show_rows
from groundlink.core.errors import UsageError, one_of
from groundlink.core.limits import SQL_GIGABYTES

if TYPE_CHECKING:
    import pyarrow as pa

app = Typer()

_MOST_ROWS_DRAWN = 200  # Drawing a table takes milliseconds a row.


@app.command()
def sql(
    store: opt.Store,
    query: Annotated[str, Argument(help="One read-only statement on the views.")],
    format: Annotated[
        str | None, Option(help="table, csv or json; with --out also parquet, geojson or gpkg.")
    ] = None,
    out: Annotated[str | None, Option(help="A file to write. Its suffix names the format.")] = None,
    gigabytes: Annotated[
        float, Option(help="The most memory for the query's work, and for its result.")
    ] = SQL_GIGABYTES,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Query the store in SQL."""
    from groundlink.api.exporting import Exporting  # The whole facade takes 0.1 s more to load.
    from groundlink.api.files import FORMATS, as_text, require_outside, write_table

    format = format and one_of(format, ("table", *FORMATS), "format")
    if not out and format not in (None, "table", "csv", "json"):
        raise UsageError(f"{format} cannot be printed. Name a file with --out.")
    rows = Exporting(store).sql(query, gigabytes=gigabytes, snapshot=snapshot)
    if out:
        require_outside(store, out)
        write_table(rows, out, format)
        finish({"rows": len(rows), "out": out}, as_json, _describe_export)
    elif as_json or format == "json":
        finish({"rows": rows}, True, print)
    elif format == "csv":
        text = as_text(rows, format)
        sys.stdout.buffer.write((inert(text) if sys.stdout.isatty() else text).encode())
    else:
        _show(rows)


@app.command()
def export(
    store: opt.Store,
    what: Annotated[
        str, Argument(help="features, hits, clip, datasheet, tables, or a view such as bundles.")
    ],
    out: Annotated[
        str, Option(help="The file to write: .parquet, .csv, .json, .geojson or .gpkg for a table.")
    ],
    modality: Annotated[str | None, Option(help="Whose features.")] = None,
    encoder: Annotated[str | None, Option(help="Which encoder's features.")] = None,
    precision: opt.Precision = "auto",
    where: Annotated[
        str | None, Option(help="An SQL condition on the view; for features, on `assets`.")
    ] = None,
    hits: Annotated[
        str | None, Option(metavar="FILE", help="What `search --json` printed; - for a pipe.")
    ] = None,
    id: Annotated[str | None, Option(help="The segment to write as a clip.")] = None,
    snapshot: opt.Snapshot = None,
    as_json: opt.Json = False,
) -> None:
    """Write a view, features, hits, a clip, a data sheet or all tables."""
    report = groundlink.open(store).export(
        what,
        out,
        modality=modality,
        encoder=encoder,
        precision=precision,
        where=where,
        hits=hits,
        id=id,
        snapshot=snapshot,
    )
    finish(report, as_json, _describe_export)


@app.command()
def import_bundles(
    store: opt.Store,
    table: Annotated[str, Argument(help="A table with columns id, scene, photo, segment, post.")],
    as_json: opt.Json = False,
) -> None:
    """Add bundles that you composed yourself."""
    finish(groundlink.open(store).import_bundles(table), as_json, _describe_import)


@app.command()
def import_vectors(
    store: opt.Store,
    table: Annotated[str, Argument(help="A Parquet file with columns id and vector.")],
    name: Annotated[str, Option(help="What to call them, as in --encoder photo=NAME.")],
    modality: Annotated[str, Option(help="satellite, photo, audio, video or text.")],
    as_json: opt.Json = False,
) -> None:
    """Cache vectors that were computed elsewhere."""
    report = groundlink.open(store).import_vectors(table, name=name, modality=modality)
    finish(report, as_json, _describe_import)


def _show(rows: "pa.Table") -> None:
    from groundlink.api.files import flat, plain, plain_column

    if len(rows) <= _MOST_ROWS_DRAWN:
        show_rows(plain(rows), digits=None)
        return
    columns = (
        ["" if cell is None else " ".join(str(cell).split()) for cell in (name, *plain_column(c))]
        for name, c in zip(rows.column_names, flat(rows).columns, strict=True)
    )
    say("\n".join(map("\t".join, zip(*columns, strict=True))))


def _describe_export(report: dict[str, Any]) -> None:
    say("Wrote {out} (rows: {rows:,}).".format(**report))


def _describe_import(report: dict[str, Any]) -> None:
    say("Imported: {added:,} added, {unchanged:,} unchanged.".format(**report))
