"""Reading a table, in any usual format, as rows of text."""

import csv
import json
import math
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Failure
from groundlink.ingest.entries import printable, without_secrets
from groundlink.media.files import file_version, reading
from groundlink.media.limits import require_within

MAX_BYTES = 1 << 30
MAX_ROWS = 5_000_000
MAX_COLUMNS = 1_000
MAX_CELL_CHARACTERS = 10_000_000
MAX_SHEET_CELLS = 50_000_000

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", *_JSON_LINES, *_WORKBOOKS)

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_MOST_REREADS = 20  # Each unclosed quote may be followed to the end of the file.
_SPLIT_IT = "Split it into several files."


class NoHeaderError(EvidenceError):
    """A table that is not of the wanted sort."""


class TableRow(NamedTuple):
    place: str  # As the user would look for it, such as "line 12".
    cells: dict[str, str]  # Exactly as written. Blank cells are left out.


@dataclass
class Table:
    path: Path
    columns: dict[str, None] = field(default_factory=dict)  # An ordered set, in lower case.
    rows: list[TableRow] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    delimiter: str | None = None

    def column(self, name: str) -> Iterator[str | None]:
        return (row.cells.get(name) for row in self.rows)

    def name_row(self, row: TableRow, key: str | None = None) -> str:
        """How a failure names a row, with the id or file that it is about."""
        return f"{self.path}, {row.place}" + (f" ({without_secrets(key)})" if key else "")

    def add(self, place: str, cells: dict[str, str]) -> None:
        if cells:
            self.rows.append(TableRow(place, cells))
            require_within(self.path, len(self.rows), MAX_ROWS, "rows", _SPLIT_IT)

    def refuse(self, place: str, reason: str) -> None:
        self.failed.append(Failure(f"{self.path}, {place}", reason))


class _Header:
    """Recognises wanted columns, whatever their case, spacing and punctuation."""

    def __init__(
        self, columns: Collection[str], needs: Collection[str], synonyms: Mapping[str, str]
    ) -> None:
        self.needs = needs
        self._own = {_squashed(name): name for name in columns}
        self._synonyms = {_squashed(word): name for word, name in synonyms.items()}

    def score(self, cells: Sequence[str]) -> int:
        keys = map(_squashed, cells)
        found = {self._own.get(key) or self._synonyms.get(key) for key in keys} - {None}
        return len(found) if found & set(self.needs) else 0

    def names(self, path: Path, cells: Sequence[str]) -> list[str]:
        require_within(path, len(cells), MAX_COLUMNS, "columns", "Remove some.")
        keys = [_squashed(cell) for cell in cells]
        spelt_out = {self._own.get(key) for key in keys}
        names: list[str] = []
        for number, (cell, key) in enumerate(zip(cells, keys, strict=True), 1):
            name = self._own.get(key)
            if name in names:
                raise EvidenceError(path, f"two columns are named {name!r}. Rename one.")
            if key in self._synonyms and self._synonyms[key] not in (*spelt_out, *names):
                name = self._synonyms[key]
            words = printable(cell).replace("\0", " ").lower().split()  # SQL can hold no NUL.
            name = name or " ".join(words) or f"column_{number}"
            while name in names:
                name = f"{name}_{number}"
            names.append(name)
        return names


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name[:100]).casefold())


def read_table(
    path: Path,
    columns: Collection[str],
    needs: Collection[str],
    synonyms: Mapping[str, str] | None = None,
) -> Table:
    """Read CSV, TSV, JSON Lines, Parquet or a workbook.

    The header is the row that names most of `columns`, among them at least one of `needs`.
    Other columns are kept too. A row that cannot be read goes to `failed`; a table that
    cannot be read raises EvidenceError.
    """
    require_within(path, file_version(path).size, MAX_BYTES, "bytes", _SPLIT_IT)
    if not path.is_file():
        raise EvidenceError(path, "this is not a regular file. Name a table instead.")
    table, header = Table(path), _Header(columns, needs, synonyms or {})
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        _read_workbook(table, header)
    elif suffix == ".parquet":
        _read_parquet(table, header)
    else:
        text = _decode(path)
        looks_like_json = suffix not in TABLE_SUFFIXES and text.lstrip().startswith(("{", "["))
        read = _read_json if suffix in _JSON_LINES or looks_like_json else _read_delimited
        read(table, header, text)
    if not table.columns.keys() & set(needs):
        raise NoHeaderError(
            path,
            f"no column is named {' or '.join(map(repr, needs))}. "
            f"Start the table with a row of names, from: {', '.join(columns)}.",
        )
    require_within(path, len(table.columns), MAX_COLUMNS, "columns", "Remove some.")
    return table


def _decode(path: Path) -> str:
    import ftfy

    with reading(path):
        text, encoding = ftfy.guess_bytes(path.read_bytes())
    if not encoding.startswith("utf"):  # The same bytes are other letters in each code page.
        raise EvidenceError(
            path,
            "the text is not Unicode, so its letters cannot be told for certain. "
            'Save it as "CSV UTF-8" or as a workbook.',
        )
    return text.removeprefix("\ufeff")


def _text(value: Any) -> str:
    """A typed cell as a person would have written it."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(getattr(value, "value", value))  # A workbook's error cell holds "#N/A" there.


def _filled(names: Iterable[str], cells: Iterable[str]) -> dict[str, str]:
    return {name: cell for name, cell in zip(names, cells, strict=False) if cell.strip()}


def _find_header(header: _Header, rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The best score among the first rows, and the earliest row that has it."""
    scores, widest = [], 0
    for row in islice(rows, _ROWS_ABOVE_HEADER):
        score, width = header.score(row), sum(map(bool, row))
        # Titles are narrower than a header. Under a row as wide, a lone "text" is a cell's value.
        scores.append(0 if score == 1 and 1 < width <= widest else score)
        widest = max(widest, width)
    return (max(scores), scores.index(max(scores))) if scores else (0, 0)


def _read_delimited(table: Table, header: _Header, text: str) -> None:
    require_within(table.path, text.count("\n"), 4 * MAX_ROWS, "lines", _SPLIT_IT)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text)

    def split(line: str, delimiter: str) -> list[str]:
        return next(csv.reader([line[:MAX_CELL_CHARACTERS]], delimiter=delimiter), [])

    found = {d: _find_header(header, (split(line, d) for line in lines)) for d in _DELIMITERS}
    delimiter = max(found, key=lambda d: found[d][0])
    score, top = found[delimiter]
    if not score:
        return
    spaced = lines[top].count(delimiter + " ") == lines[top].count(delimiter) > 0
    records = _records(table.path, lines, top, delimiter, spaced)
    titles = next(records)[1]
    names = header.names(table.path, titles)
    table.columns = dict.fromkeys(names)
    table.delimiter = delimiter
    for number, cells, well_quoted in records:
        place = f"line {number}"
        if cells == titles or cells == ["```"]:  # Files joined end to end, or pasted from a chat.
            continue
        if len(names) == 1 and cells:
            cells = [delimiter.join(cells)]
        if not well_quoted and (
            len(cells) != len(names) or any(re.fullmatch(r'\s*"[^"]*"\s*', c) for c in cells)
        ):
            table.refuse(place, 'a quote is out of place. Quote the cell, and double each " in it.')
        elif any(cell.strip() for cell in cells[len(names) :]):
            table.refuse(
                place,
                f"it has {len(cells)} cells under {len(names)} column names. "
                f"Put quotes around each cell that holds {delimiter!r}.",
            )
        else:
            table.add(place, _filled(names, cells))


def _records(
    path: Path, lines: list[str], start: int, delimiter: str, spaced: bool
) -> Iterator[tuple[int, list[str], bool]]:
    """Line numbers and cells. A stray quote costs its own line, never those that follow."""
    dialect: dict[str, Any] = {"delimiter": delimiter, "skipinitialspace": spaced}
    tabs, read_in_vain = lines[start].count("\t") if delimiter == "\t" else 0, 0
    while start < len(lines):
        first = start
        rest = (lines[i] for i in range(first, len(lines)))
        reader = csv.reader(rest, strict=True, **dialect)
        with suppress(csv.Error):
            for cells in reader:
                end = first + reader.line_num
                # TSV is often written with no quoting, where two posts' quotes can pair up.
                if _are_whole_rows(lines[start:end], tabs):
                    break
                yield start + 1, cells, True
                start = end
        if start < len(lines):
            read_in_vain += first + reader.line_num - start
            if read_in_vain > _MOST_REREADS * len(lines):
                reason = "many quotes are never closed. Export it again, with its cells quoted."
                raise EvidenceError(path, reason)
            yield start + 1, lines[start].rstrip("\r\n").split(delimiter), False
            start += 1


def _are_whole_rows(lines: list[str], tabs: int) -> bool:
    return len(lines) > 1 and tabs > 1 and all(line.count("\t") == tabs for line in lines)


def _read_workbook(table: Table, header: _Header) -> None:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    path = table.path
    with reading(path, CalamineError, zipfile.BadZipFile, NotImplementedError):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            require_within(path, unpacked, MAX_BYTES, "unpacked bytes", _SPLIT_IT)
        with CalamineWorkbook.from_path(path) as workbook:
            for about in workbook.sheets_metadata:
                if about.visible == SheetVisibleEnum.Visible:
                    merges = path.suffix.lower() != ".ods"  # calamine reads none from these.
                    sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=merges)
                    _read_sheet(table, header, sheet, sheet.merged_cell_ranges if merges else [])


def _read_sheet(table: Table, header: _Header, sheet: Any, merged: list[Any]) -> None:
    cells = math.prod(last + 1 for last in sheet.end or ())
    remedy = f"Clear the cells that lie far from the table in sheet {sheet.name}, or split it."
    require_within(table.path, cells, MAX_SHEET_CELLS, "cells", remedy)
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = [[_text(value) for value in row] for row in values]
    score, top = _find_header(header, grid)
    if not score:
        return
    for (first, column), (last, _) in merged:  # A value merged downwards is every row's.
        if top < first < len(grid) and column < len(grid[first]):
            for row in grid[first + 1 : last + 1]:
                row[column] = grid[first][column]
    names = header.names(table.path, grid[top])
    table.columns |= dict.fromkeys(names)
    for number, row in enumerate(grid[top + 1 :], top + 2):
        table.add(f"sheet {sheet.name}, row {number}", _filled(names, row))


def _read_parquet(table: Table, header: _Header) -> None:
    import pyarrow.parquet as pq

    with reading(table.path, pa.ArrowException, ValueError), pq.ParquetFile(table.path) as file:
        require_within(table.path, file.metadata.num_rows, MAX_ROWS, "rows", _SPLIT_IT)
        if not header.score(file.schema_arrow.names):
            return
        names = header.names(table.path, file.schema_arrow.names)
        table.columns = dict.fromkeys(names)
        batches = (map(_python_values, batch.columns) for batch in file.iter_batches())
        rows = chain.from_iterable(zip(*columns, strict=True) for columns in batches)
        for number, row in enumerate(rows, 1):
            table.add(f"row {number}", _filled(names, map(_text, row)))


def _python_values(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type):  # pandas writes nanoseconds, which datetime lacks.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    elif pa.types.is_float32(column.type):  # As a double, 1.1 would gain the digits 0000002.
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _read_json(table: Table, header: _Header, text: str) -> None:
    names_of: dict[tuple[str, ...], list[str]] = {}
    for place, record in _json_records(table, text):
        if not isinstance(record, dict):
            table.refuse(place, "it is not a JSON object. Write one object on each line.")
            continue
        keys = tuple(record)
        if keys not in names_of:
            try:
                names_of[keys] = header.names(table.path, keys)
            except EvidenceError as error:
                table.refuse(place, error.reason)
                continue
            table.columns |= dict.fromkeys(names_of[keys])
        cells = _filled(names_of[keys], map(_text, record.values()))
        if any(cell != printable(cell) for cell in cells.values()):
            table.refuse(place, "a text ends in half of an emoji. Remove the lone \\ud8.. escape.")
        else:
            table.add(place, cells)


def _json_records(table: Table, text: str) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("["):
        with reading(table.path, ValueError):
            records = json.loads(text)
        yield from ((f"item {number}", record) for number, record in enumerate(records, 1))
        return
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            try:
                yield f"line {number}", json.loads(line.strip().removesuffix(","))
            except (ValueError, RecursionError):
                table.refuse(f"line {number}", "it is not valid JSON. Mend or remove it.")
