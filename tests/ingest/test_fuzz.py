"""Spoilt sources are read or refused with a remedy, and never end the batch.

For a longer run, set GROUNDLINK_FUZZ_CASES to the number of cases for each format.
"""

import json
import os
from random import Random

import pytest

from groundlink.ingest.pipeline import ingest
from groundlink.media.files import UNFORESEEN
from groundlink.media.xbd import read_xbd_labels
from tests.ingest.helpers import write
from tests.ingest.mutants import MANIFEST, TEXTS, spoilt, write_sources

CASES = int(os.environ.get("GROUNDLINK_FUZZ_CASES", "20"))


@pytest.mark.filterwarnings("ignore")
def test_a_spoilt_source_costs_no_other(tmp_path):
    sound = write(tmp_path / "sound.md", "The road is open.")
    for name, (path, spoil) in write_sources(tmp_path).items():
        assert not ingest(None, [tmp_path / name], dry_run=True).failed
        content = path.read_bytes()
        for case in range(CASES):
            path.write_bytes(spoilt(content, spoil, Random(f"{name} {case}")))
            report = ingest(None, [tmp_path / name, sound], dry_run=True)
            assert str(sound) in [planned.path for planned in report.planned]
            for failure in report.failed:
                assert failure.source and ". " in failure.reason, (name, case)
                assert UNFORESEEN not in failure.reason, (name, case)
            if name == "xbd" and not report.failed:  # What ingest accepts, training can read.
                read_xbd_labels(path)


def test_any_text_in_any_cell_or_header_leaves_the_store_usable(store, drive, sql):
    write(drive / "r.md", "A report.")
    plain = {"text": "Water"}
    records = [plain | {column: text} for column in (*MANIFEST[0], "source") for text in TEXTS]
    records += [plain | {text: "1"} for text in TEXTS] + [{"id": "r", "path": "r.md"}]
    manifest = write(drive / "m.jsonl", *map(json.dumps, records))
    first = ingest(store, [manifest])
    assert not [failure for failure in first.failed if UNFORESEEN in failure.reason]
    blank_rows = sum(not text.strip() for text in TEXTS)
    assert first.added + len(first.failed) == len(records) - blank_rows
    assert len({row[0] for row in sql("select * from assets")}) == first.added
    assert len(sql("select * from errors")) == len(first.failed)
    sql("select * from events, event_proposals")
    again = ingest(store, [manifest])
    assert (again.unchanged, again.snapshot) == (first.added, first.snapshot)
