"""The command, run as a user runs it, with the real pretrained encoders."""

import json
import subprocess
import sys

import pytest

from tests.collection import EVENTS, draw_photo, write_manifest, write_scene
from tests.samples import write_photo


def run(*arguments, python=()):
    command = [sys.executable, *python, "-m", "groundlink", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def answer(*arguments, code=0):
    done = run(*arguments, "--json")
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def test_the_main_job(manifest, tmp_path):
    store = tmp_path / "store"
    built = answer("build", store, manifest)
    assert built["ingest"]["added"] == 72
    assert set(built["encode"]["by_modality"]) == {"satellite", "photo", "audio", "video", "text"}
    post, pre = write_scene(tmp_path, "hill-fire", 99)
    (result,) = answer("search", store, "--post", post, "--pre", pre, "--route", "a1")["results"]
    assert result["event"] == "hill-fire"
    assert {hit["event"] for hit in result["hits"]} == {"hill-fire"}
    assert "hill-fire-p" in run("search", store, "--post", post).stdout
    assert (
        answer("train", store, "--task", "type", "--method", "xattn")["validation"]["macro_f1"]
        > 0.9
    )
    rows = answer("sql", store, "select event, count(*) as n from provenance group by all")["rows"]
    assert {row["event"] for row in rows} == set(EVENTS)


def test_day_one_needs_no_labels_and_no_second_encoding(tmp_path):
    for event in EVENTS:
        for i in range(2):
            write_photo(tmp_path / f"photos/{event}-{i}.jpg", pixels=draw_photo(event, i))
    store = tmp_path / "store"
    assert (
        answer("build", store, tmp_path / "photos", "--precision", "fp32")["train"]["run"] is None
    )
    assert answer("encode", store)["encoded"] == 0
    (result,) = answer("search", store, "--text", "fire and flames", "-k", "2")["results"]
    assert ["hill-fire" in hit["id"] for hit in result["hits"]] == [True, True]
    (result,) = answer("search", store, "--post", write_scene(tmp_path, "hill-fire", 0)[0])[
        "results"
    ]
    assert (result["event"], len(result["hits"])) == (None, 6)


def test_exit_codes(tmp_path):
    rows = [{"path": write_photo(tmp_path / "a.jpg")}, {"path": "gone.jpg"}]
    report = answer("ingest", tmp_path / "store", write_manifest(tmp_path / "m.csv", rows), code=1)
    assert (report["added"], len(report["failed"])) == (1, 1)
    assert "no groundlink store" in answer("sql", tmp_path / "typo", "select 1", code=2)["error"]
    assert not (tmp_path / "typo").exists()


def test_stored_text_cannot_drive_the_terminal(built_path):
    shown = run("sql", built_path, "select chr(27) || '[2J[red]x[/red] :smile:' as text").stdout
    assert "\x1b" not in shown
    assert "[red]x[/red] :smile:" in shown


@pytest.mark.parametrize("arguments", [["--help"], ["sql", "STORE", "from provenance"]])
def test_light_commands_import_no_model_library(built_path, arguments):
    done = run(*(built_path if a == "STORE" else a for a in arguments), python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "onnxruntime", "faiss", "av", "rasterio"}


def test_a_second_condition_is_refused_and_not_dropped(built_path):
    conditions = ["--where", "kind = 'photo'", "--where=split = 'test'"]
    assert "given twice" in answer("suggest", built_path, *conditions, code=2)["error"]
