import csv
import json
from dataclasses import replace
from datetime import UTC, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from groundlink.core.errors import EvidenceError
from groundlink.ingest import tables
from groundlink.ingest.manifest import read_manifest
from groundlink.ingest.values import parse_position, parse_time
from tests.ingest.helpers import write

CLEAN = (
    "id,path,text,split,severity,lon,lat,captured_at,depth\n"
    '007,img/a.jpg,"Café, ""closed""",val,2,-3.5,40.25,2024-03-14,1.5\n'
    "008,img/b.jpg,,train,,,,2024-03-05,2\n"
)
RECORDS = [
    {
        "id": "007",
        "path": "img/a.jpg",
        "text": 'Café, "closed"',
        "split": "val",
        "severity": 2.0,
        "lon": -3.5,
        "lat": 40.25,
        "captured_at": datetime(2024, 3, 14),
        "depth": 1.5,
    },
    {"id": "008", "path": "img/b.jpg", "split": "train", "captured_at": datetime(2024, 3, 5)}
    | {"depth": 2.0},
]
FROM_EXCEL = (
    "sep=;\r\nField photos;;\r\n;;\r\n"
    "ID;Path ;TEXT;Split;Severity;Longitude;Latitude;Captured At;Depth;\r\n"
    '007;img\\a.jpg;"Café, ""closed""";Validation;2,0;-3,5;40,25;14/03/2024;1,5;\r\n'
    ";;;;;;;;;\r\n008;img\\b.jpg;;Train;N/A;;;05/03/2024;2;\r\n"
)


def said(path):
    listing = read_manifest(path)
    assert not listing.failed
    return [replace(entry, listed_at="", manifest=None) for entry in listing.entries]


@pytest.fixture
def clean(tmp_path):
    return said(write(tmp_path / "clean.csv", CLEAN))


def test_a_clean_manifest(clean, tmp_path):
    first = clean[0]
    assert (first.id, first.path, first.split) == ("007", tmp_path / "img/a.jpg", "val")
    assert (first.text, first.lon, first.lat) == ('Café, "closed"', -3.5, 40.25)
    assert (first.labels[0].label, first.extra) == ("2", {"depth": "1.5"})
    assert first.captured_at == datetime(2024, 3, 14, tzinfo=UTC)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_excel_exports(clean, tmp_path, encoding):
    (tmp_path / "excel.csv").write_bytes(FROM_EXCEL.encode(encoding))
    assert said(tmp_path / "excel.csv") == clean


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Мост", "cp1251"), ("桥梁", "gbk"), ("橋", "shift_jis"), ("Café", "cp1252")],
)
def test_a_code_page_is_never_guessed(tmp_path, text, encoding):
    (tmp_path / "m.csv").write_bytes(f"id,text\r\na,{text}\r\n".encode(encoding))
    with pytest.raises(EvidenceError, match="CSV UTF-8"):
        read_manifest(tmp_path / "m.csv")


def test_a_column_of_pre_images_under_its_short_name(tmp_path):
    (entry,) = said(write(tmp_path / "m.csv", "File,Pre image", "b.tif,a.tif"))
    assert entry.pre_path == tmp_path / "a.tif"


def test_thousands_points_beside_decimal_commas(tmp_path):
    (entry,) = said(write(tmp_path / "m.csv", "text;people;depth;version", "x;12.000;1,5;1.2"))
    assert entry.extra == {"people": "12000", "depth": "1.5", "version": "1.2"}


def test_typed_formats(clean, tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "m.parquet")
    write(tmp_path / "m.jsonl", *(json.dumps(record, default=str) for record in RECORDS))
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet()
    for row in (["A title"], list(RECORDS[0]), *([r.get(k) for k in RECORDS[0]] for r in RECORDS)):
        sheet.append(row)
    book.save(tmp_path / "m.xlsx")
    for name in ("m.parquet", "m.jsonl", "m.xlsx"):
        assert said(tmp_path / name) == clean, name


def test_a_merged_cell_is_every_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["event", "path"], ["flood", "a.jpg"], [None, "b.jpg"], [None, "c.jpg"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "m.xlsx")
    assert [entry.event for entry in said(tmp_path / "m.xlsx")] == ["flood", "flood", None]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_text_is_kept_exactly(tmp_path_factory, text, delimiter):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text"], ["a", text]])
    assert [entry.text for entry in said(path)] == [text]


def test_a_stray_quote_costs_no_other_row(tmp_path):
    path = write(
        tmp_path / "m.tsv", "id\ttext", 'a\t"Help" she said', 'b\t"never closed', "c\tlast"
    )
    assert [e.text for e in said(path)] == ['"Help" she said', '"never closed', "last"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a.jpg,holdout,,,", "not a split"),
        ("a.jpg,,01/02/2024,,", "day/month or month/day"),
        ("a.jpg,,,10,95", "swapped"),
        ("a.jpg,,,10,", "both or neither"),
        (",train,,,", "no path"),
        ("a.jpg,,,1,5,2,5", "7 cells"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_go_on(tmp_path, row, cause):
    path = write(tmp_path / "m.csv", "path,split,captured_at,lon,lat", row, "b.jpg,,,,")
    listing = read_manifest(path)
    assert [entry.path.name for entry in listing.entries] == ["b.jpg"]
    (failure,) = listing.failed
    assert "line 2" in failure.source and cause in failure.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column is named 'path'"),
        ("path,Path\na,b", "two columns"),
        ("picture,text\na.jpg,hello", "Rename it to 'path'"),
        ("picture,text\n,first\na.jpg,hello", "Rename it to 'path'"),
        ("path\na\nb\nc", "over the limit"),
    ],
)
def test_a_manifest_that_cannot_be_understood(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    with pytest.raises(EvidenceError, match=cause):
        read_manifest(write(tmp_path / "m.csv", content))


def test_paths_match_as_on_windows_and_macos(tmp_path):
    actual = write(tmp_path / "Photos" / "cafe\u0301.JPG", "x")
    (entry,) = said(write(tmp_path / "m.csv", "path", "photos\\caf\u00e9.jpg"))
    assert entry.path.samefile(actual)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14T10:30:00Z",
        "2024-03-14 12:30 UTC+2",
        "2024:03:14 10:30:00",
        "2024/03/14 10:30",
        "14.03.2024 10:30",
        "3/14/24 10:30 AM",
        "14-Mar-2024 10:30",
        "Thu Mar 14 05:30:00 -0500 2024",
        "45365.4375",
        "2024-03-14 10.30",
        "2024-03-14T10-30-00",
        "Thu Mar 14 2024 11:30:00 GMT+0100 (Central European Standard Time)",
        "1710412200",
        "1710412200000",
    ],
)
def test_times(text):
    assert parse_time(text) == datetime(2024, 3, 14, 10, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        *("2024", "March 2024", "2024-W11", "10:30", "soon", "0001-01-01"),
        *("2024-03-14 10:30 IST", "2024-03-14 10:30 CET+1"),
        *("01 02 2024", "2024-13-01", "24-03-14", "070821"),
    ],
)
def test_no_part_of_a_time_is_made_up(text):
    with pytest.raises(ValueError, match="Write it as"):
        parse_time(text)


def test_angles():
    assert parse_position("3°30'W", "40° 15' 36\" N") == pytest.approx((-3.5, 40.26))
    assert parse_position("\u22123,5", "40.25 S") == (-3.5, -40.25)
    with pytest.raises(ValueError, match="swapped"):
        parse_position("40 N", "3 W")


@pytest.mark.parametrize("lon", ["3.5 O", "3°75'", "1e999"])  # O is west in Spain, east in Germany.
def test_a_doubtful_angle_is_refused(lon):
    with pytest.raises(ValueError, match="not an angle"):
        parse_position(lon, "40")


def test_zeros_are_no_position():
    assert (parse_position("0", "0.0"), parse_position("0", "5º")) == ((None, None), (0, 5))


def test_only_a_local_midnight_lasts_through_its_day():
    assert parse_time("2024-03-14T02:00+02:00", is_end=True) == datetime(2024, 3, 14, tzinfo=UTC)
    assert str(parse_time("2024-03-14T00:00+02:00", is_end=True)) == "2024-03-14 21:59:59+00:00"


def test_a_cell_that_says_text_is_no_header(tmp_path):
    with pytest.raises(EvidenceError, match="no column is named"):
        read_manifest(write(tmp_path / "form.csv", "type,name", "text,village", "integer,people"))


def test_two_posts_quotes_do_not_swallow_the_rows_between(tmp_path):
    rows = ['a\t"Never closed\t1', "b\tplain\t2", 'c\tIt rose 5"\t3']
    entries = said(write(tmp_path / "m.tsv", "id\ttext\tdepth", *rows))
    assert [entry.text for entry in entries] == ['"Never closed', "plain", 'It rose 5"']


def test_endless_open_quotes_are_refused_quickly(tmp_path):
    with pytest.raises(EvidenceError, match="never closed"):
        read_manifest(write(tmp_path / "m.csv", "id,text", *['x","y'] * 5000))


def test_single_precision_gains_no_digits(tmp_path):
    table = pa.table({"text": ["a"], "depth": pa.array([1.1], pa.float32())})
    pq.write_table(table, tmp_path / "m.parquet")
    assert said(tmp_path / "m.parquet")[0].extra == {"depth": "1.1"}
