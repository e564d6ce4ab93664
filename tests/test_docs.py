import inspect
import re
import runpy
from pathlib import Path

import pytest
from typer.main import get_command

import groundlink as gl
from groundlink.app.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands(command, name="groundlink"):
    yield name, command
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{name} {child}")


def test_the_reference_has_every_command_and_option():
    sections = re.split(r"^#+ `(.+)`$", (ROOT / "docs/cli.md").read_text("utf-8"), flags=re.M)
    documented = dict(zip(sections[1::2], sections[2::2], strict=True))
    for name, command in commands(get_command(app)):
        options = [o for parameter in command.params for o in parameter.opts if o.startswith("-")]
        missing = [option for option in options if option not in documented.get(name, "")]
        assert name in documented and not missing, f"{name} {missing}: run `make docs`"


def test_the_python_reference_is_the_codes():
    written = runpy.run_path(str(ROOT / "docs/python_api.py"))["page"]()
    assert (ROOT / "docs/python.md").read_text("utf-8") == written, "Run `make docs`."


def test_every_public_name_is_described():
    named = [*inspect.getmembers(gl), *inspect.getmembers(gl.FeatureStore)]
    # A dataclass with no docstring gets its signature as one.
    bare = [n for n, value in named if (value.__doc__ or f"{n}(").startswith(f"{n}(")]
    assert [name for name in bare if not name.startswith("_")] == []


def test_every_command_can_answer_in_json():
    for name, command in commands(get_command(app)):
        if not hasattr(command, "commands"):
            assert any("--json" in parameter.opts for parameter in command.params), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_listed_and_its_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page == PAGES[0] or page.relative_to(ROOT).as_posix() in PAGES[0].read_text("utf-8")
