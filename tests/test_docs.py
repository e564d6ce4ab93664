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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_that_a_page_shows_exists(page):
    known = dict(commands(get_command(app)))
    text = page.read_text("utf-8")
    shell = "\n".join(re.findall(r"^```sh\n(.*?)^```", text, flags=re.M | re.S))
    shown = re.findall(r"`(groundlink [^`]+)`", text) + re.findall(
        r"^groundlink [^#|\n]+", shell, re.M
    )
    for line in shown:
        name, *words = line.split()
        while words and hasattr(known[name], "commands") and words[0][0].isalpha():
            name = f"{name} {words.pop(0)}"
            assert name in known, line
        options = {o for p in known[name].params for o in (*p.opts, *p.secondary_opts)}
        given = {word.partition("=")[0] for word in words if re.match(r"--[a-z]", word)}
        assert given <= options | {"--help"}, line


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
