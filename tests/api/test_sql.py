import csv
import io
import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from groundlink.store.schema import VIEWS
from groundlink.store.store import Store

PAGE = (Path(__file__).parents[2] / "docs/sql.md").read_text("utf-8")


@pytest.fixture(scope="module")
def store(built_path):
    return gl.open(built_path)


def test_every_view_and_column_is_documented(tmp_path):
    Store(tmp_path, create=True)
    sections = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S))
    assert sections.keys() == VIEWS.keys()
    empty = gl.open(tmp_path)
    missing = {
        (view, column)
        for view, text in sections.items()
        for column in empty.sql(f"from {view}").column_names
        if f"`{column}`" not in text
    }
    assert not missing


@pytest.mark.parametrize(
    "query", re.findall(r"```sql\n(.*?)```", PAGE, re.S), ids=lambda q: q[3:40]
)
def test_worked_queries(store, query):
    assert bool(len(store.sql(query))) != ("No rows" in query)


@pytest.mark.parametrize(
    "statement",
    [
        "create table t as select 1",
        "drop view assets",
        "select 1; select 2",
        "set enable_external_access = true",
        "explain analyze drop view assets",
        "explain analyze copy (select 1) to '{folder}/out.csv'",
        "copy assets to '{folder}/out.csv'",
        "attach '{folder}/out.db'",
        "import database '{folder}'",
        "from read_text('{folder}/schema.sql')",
        "from '{folder}/private.csv'",
        "from glob('{folder}/*')",
    ],
)
def test_a_query_neither_writes_nor_reaches_a_file(store, tmp_path, statement):
    for name in ("schema.sql", "load.sql", "private.csv"):
        (tmp_path / name).write_text("hidden words")
    with pytest.raises(gl.UsageError) as refusal:
        store.sql(statement.format(folder=tmp_path))
    assert "hidden" not in str(refusal.value)
    assert len(list(tmp_path.iterdir())) == 3
    assert len(store.sql("from assets")) == 72


@pytest.mark.parametrize("state", [{"ended": "1"}, {"withdrawn": "true"}])
def test_a_condition_never_sees_a_hidden_row(tmp_path, state):
    with Store(tmp_path, create=True).commit("test") as commit:
        commit.put("events", [{"event": "1"}, {"event": "hidden"}])
        commit.dataset("events").update(state, where="event = 'hidden'")
    for condition in ("event::int = 1", "error(event) is null or true", "event::int::bool"):
        try:
            assert len(gl.open(tmp_path).sql(f"from events where {condition}")) == 1
        except gl.UsageError as error:
            assert "hidden" not in str(error)


@pytest.mark.parametrize(
    "query", ["show tables", "select table_name from information_schema.tables"]
)
def test_the_views_can_be_listed(tmp_path, query):
    Store(tmp_path, create=True)
    assert len(gl.open(tmp_path).sql('from main."Labels"')) == 0
    assert set(gl.open(tmp_path).sql(query)[0].to_pylist()) >= set(VIEWS)


@pytest.mark.parametrize(
    ("query", "refusal"),
    [
        ("select count(distinct range) from range(10_000_000_000)", "needs over 0.1 GB"),
        ("from range(10_000_000_000_000)", "gives over 0.1 GB"),
        ("select if(range < 2_000_000, 1, error('late')) from range(3_000_000)", "late"),
    ],
)
def test_memory_is_limited(store, query, refusal):
    with pytest.raises(gl.UsageError, match=refusal):
        store.sql(query, gigabytes=0.1)
    assert len(store.sql("from assets", gigabytes=0.1)) == 72


def test_output_formats(built_path, tmp_path):
    def printed(query, *options):
        done = CliRunner().invoke(app, ["sql", str(built_path), query, *options])
        assert done.exit_code == 0, done.exception
        return done.stdout

    query = "select 1 as a, 'nan'::double as a, [-3] as a_1, '=1+1' as \"@b\", -2 as c"
    row = {"a": 1, "a_2": None, "a_1": [-3], "@b": "=1+1", "c": -2}
    assert json.loads(printed(query, "--json")) == {"rows": [row]}
    assert list(csv.reader(io.StringIO(printed(query, "--format", "csv")))) == [
        ["a", "a_2", "a_1", "'@b", "c"],
        ["1", "nan", "[-3]", "'=1+1", "-2"],
    ]
    printed(query, "--out", str(tmp_path / "rows.parquet"))
    assert pq.read_table(tmp_path / "rows.parquet").column_names == list(row)
    inside = CliRunner().invoke(
        app, ["sql", str(built_path), query, "--out", f"{built_path}/a.csv"]
    )
    assert "inside the store" in str(inside.exception)
    lines = printed("select range, 'a\nb' || chr(27) from range(5000)").splitlines()
    assert (len(lines), lines[-1]) == (5001, "4999\ta b\N{REPLACEMENT CHARACTER}")
