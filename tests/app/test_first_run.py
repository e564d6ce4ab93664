"""Fetching models, doctor, demo and shell completion."""

import itertools
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

import huggingface_hub
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import groundlink as gl
from groundlink.api import libraries
from groundlink.app.cli import app
from groundlink.app.cli.completion import CHOICES
from groundlink.encoders.hub import model_folder
from groundlink.encoders.published import BACKBONES
from tests.test_docs import commands


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.fixture
def notices(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("groundlink"), "propagate", True)
    return caplog


def test_a_model_is_announced_and_downloaded_once(hub, notices, monkeypatch):
    announced = []

    def download(repository, name, revision):
        announced.append(notices.messages[-1])
        folder = hub / f"models--{repository.replace('/', '--')}" / "snapshots" / revision
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url, timeout: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert gl.fetch_models("clip-b32").fetched == ["clip-b32"]
    assert len(announced) == 2 and "clip-b32 (605 MB; Apache-2.0)" in announced[0]
    report = gl.fetch_models()
    assert (report.unchanged, len(report.fetched), report.folder) == (["clip-b32"], 3, str(hub))
    gl.fetch_models(all=True)
    assert "to fetch" not in {model.weights for model in gl.describe_models()}
    announced.clear()
    assert gl.fetch_models(all=True).fetched == announced == []


def test_with_no_network_each_model_says_how_to_get_it(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    failed = gl.fetch_models("swin-t", "bert-ner").failed
    assert [f"models fetch {failure.source}`" in failure.reason for failure in failed] == [True] * 2
    with pytest.raises(gl.UsageError, match="clip-b32"):
        gl.fetch_models("clip")
    with pytest.raises(gl.UsageError, match="not both"):
        gl.fetch_models("clip-b32", all=True)


def test_a_fetched_backbone_needs_no_connection(monkeypatch):
    from groundlink.imagery.networks.backbones import ResNet

    model_folder(BACKBONES["resnet18"])
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **how: pytest.fail("Connected."))
    first, second = (ResNet("resnet18", True, stages=1).body.conv1.weight for _ in range(2))
    assert first.equal(second)


def test_an_import_that_fails_or_crashes_hides_no_other(tmp_path, monkeypatch):
    (tmp_path / "raising.py").write_text("print('noise', end=''); raise OSError('no libGL')")
    (tmp_path / "crashing.py").write_text("import os; os._exit(7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert libraries.import_faults(["json", "raising", "crashing", "csv"]) == [
        "",
        "OSError: no libGL",
        "it ends Python with status 7",
        "",
    ]


def test_doctor_finds_this_installation_sound(hub):
    done = CliRunner().invoke(app, ["doctor", "--json"])
    found = json.loads(done.stdout)
    assert (found["failed"], done.exit_code) == ([], 0)
    assert {"torch", "onnxruntime"} < {library["name"] for library in found["libraries"]}
    assert (found["placements"][0]["precision"] == "int8") == (not found["hardware"]["gpus"])
    assert "groundlink models fetch" in found["notes"][0]
    assert found["folders"][0]["path"] == str(hub) and not hub.exists()


def test_doctor_reports_broken_libraries_without_a_traceback(tmp_path):
    for module in ("numpy", "pyarrow", "torch"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('built for another CPU')")
    done = subprocess.run(
        [sys.executable, "-m", "groundlink", "doctor"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "numpy: It does not load (ImportError: built for another CPU)" in done.stderr
    assert "models: Not examined. Repair numpy" in done.stderr


def test_the_demo_overwrites_nothing(tmp_path):
    (tmp_path / ".notes").touch()
    for taken in (tmp_path, tmp_path / ".notes"):
        with pytest.raises(gl.UsageError, match="new or empty"):
            gl.demo(taken)


def test_version_and_help():
    run = CliRunner().invoke
    assert run(app, ["--version"]).stdout == f"groundlink {metadata.version('groundlink')}\n"
    for words in ([], ["ingest"], ["damage", "predict"]):
        assert "<bool>" not in run(app, [*words, "--help"]).stdout


def test_every_list_of_choices_belongs_to_a_parameter():
    used = set()
    for name, command in commands(get_command(app)):
        for parameter, key in itertools.product(command.params, CHOICES):
            *words, option = key.split()
            if option in parameter.opts and name.split()[1 : len(words) + 1] == words:
                assert parameter.shell_complete(None, ""), key
                used.add(key)
    assert used == set(CHOICES)


def test_choices_that_are_spelt_out_for_speed_are_the_real_ones():
    for key, source in {
        "--protocol": "imagery.protocols:PROTOCOLS",
        "--queue": "labels.queues:QUEUES",
        "--ranker": "retrieval.engine:RANKERS",
        "train --method": "fusion.registry:BUILT_IN",
    }.items():
        assert set(CHOICES[key]) == set(resolve_name(f"groundlink.{source}")), key


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("sea", "search"),
        ("train s --task l", "link"),
        ("damage train s --model si", "siamattnunet siamcrnn"),
        ("encode s --encoder audio = w", "whisper-base"),
    ],
)
def test_bash_completes(words, offered):
    script = f"""
        eval "$(_GROUNDLINK_COMPLETE=source_bash groundlink)"
        COMP_WORDS=(groundlink {words}); COMP_CWORD={len(words.split())}
        _groundlink_completion groundlink; echo "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.stdout.strip() == offered, done.stderr
