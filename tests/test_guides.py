"""Runs the commands and programs that the guides show, with the default pretrained encoders."""

import contextlib
import csv
import re
import runpy
import shlex
import shutil
import zipfile
from pathlib import Path

import pyogrio
import pytest
import rasterio
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from groundlink.encoders import registry as encoders
from groundlink.fusion import registry as heads
from groundlink.imagery.networks import registry as networks
from groundlink.ingest import sources

DOCS = Path(__file__).parent.parent / "docs"


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```$", (DOCS / page).read_text("utf-8"), re.M | re.S)


def commands(script):
    """Each command's words. It goes on after a backslash, and inside quotes."""
    lines = re.findall(r'(?:"[^"]*"|[^\n])+', script.replace("\\\n", " "))
    return [shlex.split(line) for line in lines]


def follow(steps):
    """What the commands printed, and the names that the programs defined."""
    printed, names = [], {}
    for language, code in steps:
        if language == "python":
            exec(code, names)
            continue
        for words in commands(code):
            target = words[-1] if words[-2] == ">" else None
            program, *arguments = words[:-2] if target else words
            if program == "echo":
                printed.append(" ".join(arguments))
            else:
                done = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert (program, done.exit_code) == ("groundlink", 0), (words, done.output)
                printed.append(done.stdout)
            if target:
                Path(target).write_text(printed[-1], "utf-8")
    return printed, names


@pytest.fixture(scope="module")
def opening(tmp_path_factory):
    """All guides open with the same commands, which run once."""
    folder, first = tmp_path_factory.mktemp("guides"), blocks("guides/analyst.md")[0]
    with contextlib.chdir(folder):
        follow([first])
    return first, folder


@pytest.fixture(autouse=True)
def own_folder_and_registries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for registry in (encoders, heads):
        monkeypatch.setattr(registry, "_registered", dict(registry._registered))


@pytest.fixture
def guide(opening, tmp_path):
    def run(name):
        first, *rest = blocks(f"guides/{name}.md")
        assert first == opening[0]
        shutil.copytree(opening[1], tmp_path, dirs_exist_ok=True)
        return follow(rest)[0]

    return run


def values(query):
    return gl.open("store").sql(query).column(0).to_pylist()


def test_the_analyst_passes_on_the_floods_photos(guide):
    guide("analyst")
    with Path("hits.csv").open(encoding="utf-8") as hits:
        assert next(csv.DictReader(hits))["event"] == "river-flood"
    assert values("select event from assets where event_route = 'assigned'") == ["river-flood"]
    assert "report.html" in zipfile.ZipFile("pack.zip").namelist()


def test_the_researcher_gets_the_same_weights_from_a_snapshot(guide):
    guide("researcher")
    assert len(set(values("select weights from runs where method = 'concat'"))) == 1
    assert {"4t-mct", "mean"} < set(values("select method from runs"))


def test_the_steward_sees_a_label_before_and_after_its_review(guide):
    after, before = (text for text in guide("steward") if "labelled_by" in text.split("\n")[0])
    assert "steward" in after and "steward" not in before
    assert values("select asset from withdrawals where purged_at is not null") == ["hill-fire-p2"]


def test_the_mapper_gets_layers_that_lie_on_the_scene(guide):
    guide("mapper")
    with rasterio.open("damage.tif") as drawn, rasterio.open("demo/town/after.tif") as scene:
        assert (drawn.crs, drawn.bounds) == (scene.crs, scene.bounds)
    assert pyogrio.read_info("damage.gpkg")["features"] > 32
    assert pyogrio.read_info("ground.gpkg")["features"] == 16


def test_the_extensions_work_once_they_are_listed(monkeypatch):
    _, names = follow(blocks("extending.md"))
    assert values("select encoder from features") == ["colours"] * 6

    monkeypatch.setattr(sources, "LAYOUTS", (*sources.LAYOUTS, names["read"]))
    store = gl.open("other")
    store.ingest("demo/inbox", "demo/xbd")
    assert len(store.sql("from assets where source = 'Inbox'")) == 6

    monkeypatch.setattr(networks, "Difference", names["Difference"], raising=False)
    monkeypatch.setitem(networks._NETWORKS, "own", networks._Entry("registry:Difference", ""))
    follow([("sh", 'echo "crop = 64" > c.toml')])
    follow([("sh", "groundlink damage train other --model own --steps 1 --config c.toml")])
    assert store.sql("select method from runs").to_pylist() == [{"method": "own"}]


def test_the_reference_of_the_views_is_the_schemas():
    written = runpy.run_path(str(DOCS / "sql_views.py"))["page"]()
    assert (DOCS / "sql-views.md").read_text("utf-8") == written, "Run `make docs`."


def test_the_page_of_models_has_each_with_its_size_and_licence(monkeypatch, tmp_path):
    monkeypatch.setenv("GROUNDLINK_WEIGHTS", str(tmp_path))
    rows = [row for row in (DOCS / "models.md").read_text("utf-8").splitlines() if row[:2] == "| "]
    for model in gl.describe_models():
        if model.megabytes:
            facts = f"| {model.megabytes} | {model.licence} | `{model.source}` |"
            assert any(f"`{model.name}`" in row and row.endswith(facts) for row in rows), model.name
