"""Results as JSON, and tables as files."""

import dataclasses
import io
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from groundlink.api.base import StrPath
from groundlink.core.drafts import replacing
from groundlink.core.errors import UsageError, one_of

MAP_FORMATS = ("geojson", "gpkg")
FORMATS = ("parquet", "csv", "json", *MAP_FORMATS)

_ALREADY_PLAIN = (pa.string(), pa.int64(), pa.bool_())
_FORMULA = r"^([\t\r]|\s*[=+@-])"


def plain(value: Any) -> Any:
    """Any result in JSON's own types. JSON has no NaN or infinity, so they become null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        whole = isinstance(value, Decimal) and value.as_tuple().exponent == 0
        return int(value) if whole else float(value) if math.isfinite(value) else None
    if isinstance(value, pa.Table):
        names, columns = value.column_names, map(plain_column, value.columns)
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)


def plain_column(column: pa.ChunkedArray) -> list[Any]:
    try:
        values = column.to_pylist()
    except OverflowError as error:
        raise UsageError(
            "A time lies outside the years 1 to 9999. Cast it to varchar in the query."
        ) from error
    return values if column.type in _ALREADY_PLAIN else [plain(value) for value in values]


def as_text(table: pa.Table, format: str) -> str:
    """CSV, or a JSON array of rows."""
    if format == "json":
        return json.dumps(plain(table))
    import pyarrow.csv

    cells = [_inert(c) if pa.types.is_string(c.type) else c for c in flat(table).columns]
    names = _inert(pa.chunked_array([table.column_names])).to_pylist()
    written = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(cells, names=names), written)
    return written.getvalue().decode()


def flat(table: pa.Table) -> pa.Table:
    """Only numbers, flags, times and text: lists and structures become JSON."""
    return pa.table([_flat(column) for column in table.columns], names=table.column_names)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind, types = column.type, pa.types
    if kind in _ALREADY_PLAIN or any(
        test(kind)
        for test in (types.is_integer, types.is_floating, types.is_decimal, types.is_timestamp)
    ):
        return column
    cells = [c if isinstance(c, str | None) else json.dumps(c) for c in plain_column(column)]
    return pa.array(cells, pa.string())


def _inert(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    import pyarrow.compute as pc

    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")


def require_outside(store: StrPath, out: StrPath) -> None:
    """A file there could replace one of the store's, and would outlive a purge."""
    if Path(out).resolve().is_relative_to(Path(store).expanduser().resolve()):
        raise UsageError(f"{out}: this is inside the store. Write it elsewhere.")


def format_of(out: StrPath, formats: Sequence[str] = FORMATS) -> str:
    if (format := Path(out).suffix[1:].lower()) not in formats:
        raise UsageError(f"{out}: the name must end in one of .{', .'.join(formats)}.")
    return format


def write_parquet(tables: Iterator[pa.Table], out: StrPath) -> int:
    """Write one or more tables of one schema as one file, and count their rows."""
    import pyarrow.parquet as pq

    table, rows = next(tables), 0
    try:
        with replacing(out) as draft, pq.ParquetWriter(draft, table.schema) as writer:
            for part in chain([table], tables):
                writer.write_table(part)
                rows += len(part)
    except pa.ArrowNotImplementedError as error:
        raise UsageError(f"{out}: {error}. Cast that column in the query.") from error
    return rows


def write_table(table: pa.Table, out: StrPath, format: str | None = None) -> None:
    """Without a `format`, in the one that `out`'s suffix names."""
    format = one_of(format, FORMATS, "file format") if format else format_of(out)
    if format == "parquet":
        write_parquet(iter([table]), out)
        return
    with replacing(out) as draft:
        if format in MAP_FORMATS:
            from groundlink.api.layers import write_layer

            write_layer(flat(table), draft, format)
        else:
            draft.write_text(as_text(table, format), "utf-8", newline="")
