import json

import pytest
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from tests.collection import write_manifest
from tests.samples import write_photo


def run(*arguments):
    return json.loads(CliRunner().invoke(app, ["label", *map(str, arguments), "--json"]).stdout)


def test_the_built_in_rules_are_listed_with_what_they_leave_out():
    rows = run("mappings")["mappings"]
    assert {"xBD", "BRIGHT", "CrisisMMD", "MEDIC"} <= {row["dataset"] for row in rows}
    unmapped = {(row["rule"], row["source_label"]) for row in rows if row["label"] is None}
    assert {("xbd@1", "un-classified"), ("medic@1", "not_disaster")} <= unmapped


def test_stored_labels_are_mapped_anew_and_keep_their_source(tmp_path):
    rows = [
        {"id": word, "path": write_photo(tmp_path / f"{i}.jpg", i), "severity": word, "source": "s"}
        for i, word in enumerate(["mild", "severe", "red tag"])
    ]
    store, table = gl.open(tmp_path / "store"), tmp_path / "ours.csv"
    before = store.ingest(write_manifest(tmp_path / "assets.csv", rows)).snapshot
    table.write_text("source_label,label\nRed-Tag,2\nmild,\n")
    with pytest.raises(gl.UsageError, match="No label of MEDIC"):
        store.remap_labels(table, dataset="MEDIC")
    report = run("remap", tmp_path / "store", table)
    assert (report["matched"], report["changed"]) == (2, 2)
    store.ingest(tmp_path / "assets.csv")
    listed = run("mappings", tmp_path / "store")["mappings"]
    assert {row["source_label"]: (row["label"], row["rule"]) for row in listed} == {
        "mild": (None, report["rule"]),
        "red tag": ("2", report["rule"]),
        "severe": ("2", "manifest@1"),
    }
    assert set(store.sql("select asset from usable_labels")[0].to_pylist()) == {"red tag", "severe"}
    assert set(store.label_mappings(snapshot=before)["rule"].to_pylist()) == {"manifest@1"}
    assert store.remap_labels(table).snapshot == report["snapshot"]
