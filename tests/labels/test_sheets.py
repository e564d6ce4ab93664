"""The round trip through a spreadsheet."""

import csv

import pytest
from typer.testing import CliRunner

import groundlink as gl
from groundlink.app.cli import app
from tests.collection import write_manifest
from tests.labels.posts import posts, propose, rows, usable


def exported(store, path, task="severity"):
    store.export_review(path, task)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["asset"]: row for row in csv.DictReader(file)}


def filled(path, sheet, answers):
    return write_manifest(
        path, [row | {"decision": answers.get(asset, "")} for asset, row in sheet.items()]
    )


def test_a_sheet_survives_a_spreadsheet(tmp_path):
    ids = ["007", "7", "1-2", "=cmd()", "untouched"]
    store = posts(tmp_path, ids=ids)
    propose(store, dict.fromkeys(ids, "1"))
    sheet = exported(store, tmp_path / "sheet.csv")
    assert not any(cell.startswith("=") for row in sheet.values() for cell in row.values())
    assert {row["route"] for row in sheet.values()} == {"model-labelled"}
    assert store.import_review(tmp_path / "sheet.csv").untouched == 5
    assert rows(store, "from reviews") == []

    sheet["007"] |= {"asset": "7", "decision": "2,0"}
    sheet["1-2"] |= {"asset": "02-Jan", "decision": " OK ", "reviewer": "second"}
    sheet["'=cmd()"] |= {"decision": "Can\N{RIGHT SINGLE QUOTATION MARK}t tell"}
    with (tmp_path / "saved.csv").open("w", encoding="utf-16", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Tuesday's review"], [name.title() for name in sheet["7"]]])
        writer.writerows(row.values() for row in reversed(sheet.values()))
    report = store.import_review(tmp_path / "saved.csv", reviewer="first")
    assert (report.decided, report.changed, report.untouched, report.failed) == (3, 2, 2, [])
    assert rows(store, "select asset, label, reviewer from reviews order by asset") == [
        ("007", "2", "first"),
        ("1-2", "1", "second"),
        ("=cmd()", None, "first"),
    ]
    again = store.import_review(tmp_path / "saved.csv", reviewer="first")
    assert (again.unchanged, again.failed, again.snapshot) == (3, [], report.snapshot)
    with pytest.raises(gl.UsageError, match="exists"):
        store.export_review(tmp_path / "saved.csv", "severity")


def test_a_stale_sheet_overrides_nothing_unless_told_to(tmp_path):
    store = posts(tmp_path, test=3, severity="0")
    sheet = exported(store, tmp_path / "sheet.csv")
    newer = [gl.Decision(f"test-{i}", "severity", "2") for i in range(2)]
    store.review(newer, reviewer="first")
    stale = filled(tmp_path / "stale.csv", sheet, {"test-0": "ok", "test-1": "2", "test-2": "1"})

    report = store.import_review(stale, reviewer="second")
    (conflict,) = report.failed
    assert "test-0" in conflict.source and "first has since decided on '2'" in conflict.reason
    assert (report.decided, report.second_opinions) == (1, 2)
    assert usable(store) == {"test-0": "2", "test-1": "2", "test-2": "1"}
    assert store.review_queue("severity").items["why"].to_pylist() == ["disputed"]
    assert len(store.import_review(stale, reviewer="first").failed) == 1
    assert usable(store)["test-0"] == "2"

    assert store.import_review(stale, reviewer="second", overwrite=True).failed == []
    assert usable(store)["test-0"] == "0" and store.review_queue("severity").total == 0


def test_ok_confirms_what_the_sheet_showed(tmp_path):
    store = posts(tmp_path, test=1)
    propose(store, {"test-0": "1"})
    sheet = exported(store, tmp_path / "sheet.csv")
    propose(store, {"test-0": "2"})
    store.import_review(filled(tmp_path / "done.csv", sheet, {"test-0": "ok"}))
    assert usable(store) == {"test-0": "1"}


def test_slips_in_a_sheet_are_named(tmp_path):
    store = posts(tmp_path, test=5, severity="0")
    sheet = list(exported(store, tmp_path / "sheet.csv").values())
    sheet[0] |= {"current": "2"}
    sheet[1] |= {"asset": "test-0", "decision": "2"}
    sheet[2] |= {"key": "k12", "decision": "2"}
    sheet[3] |= {"decision": "bad"}
    sheet.append(sheet[4] | {"decision": "2"})
    sheet[4] |= {"decision": "1"}
    report = store.import_review(write_manifest(tmp_path / "done.csv", sheet))
    expected = ("was edited", "key is that of", "damaged", "no severity class", "has since")
    assert all(words in f.reason for words, f in zip(expected, report.failed, strict=True))
    assert rows(store, "select asset, label from reviews") == [("test-4", "1")]


def test_a_table_of_ones_own(tmp_path):
    store = posts(tmp_path, train=1)
    own = write_manifest(tmp_path / "own.csv", [{"ID": "train-0", "Label": "Fire"}])
    assert "--task" in store.import_review(own).failed[0].reason
    assert store.import_review(own, task="type").changed == 1
    assert usable(store, "type") == {"train-0": "wildfire"}


def test_the_commands(tmp_path):
    def said(command, *arguments):
        result = CliRunner().invoke(app, ["label", command, str(tmp_path / "store"), *arguments])
        assert result.exit_code == 0, result.exception
        return result.output

    propose(posts(tmp_path, train=1), {"train-0": "1"})
    task, sheet = ("--task", "severity"), str(tmp_path / "sheet.csv")
    assert "Wrote 1 rows" in said("export", *task, "--out", sheet)
    assert "Untouched: 1" in said("import", sheet)
    assert "changed: 1" in said("set", "train-0", "2", *task, "--reviewer", "first")
    assert "failed" in said("audit")
    assert "(model-labelled)" in said("agreement", *task)
    assert "Retracted: 1" in said("retract", "train-0", *task, "--reviewer", "first")


def test_an_answer_with_a_question_mark_decides_nothing(tmp_path):
    store = posts(tmp_path, test=2, severity="0")
    sheet = exported(store, tmp_path / "sheet.csv")
    unsure = filled(tmp_path / "unsure.csv", sheet, {"test-0": "ok?", "test-1": "2?"})
    report = store.import_review(unsure, reviewer="first")
    assert (report.decided, len(report.failed)) == (0, 2)
