"""Teachers' accuracy and coverage at the gate, and the names that get past the scrubbing.

    python benchmarks/teachers.py STORE [--siglip] [--teachers FILE] [--scrubbing]

STORE is a built store with labels from its sources. It is copied, and stays as it is.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import groundlink as gl
from groundlink.app.cli.output import show_rows
from groundlink.core.taxonomy import words_of
from groundlink.labels.names import find_names
from groundlink.labels.scrubbing import Scrubber

JUDGE = "dslim/bert-base-NER"
SCORED = """
    select p.kind, p.split, p.label, p.passed, l.label as truth
    from proposals p join usable_labels l using (asset, task)
    where task = '{task}' and l.route != 'model-labelled'
"""


def share(count, total):
    return count / total if total else None


def scores(rows, majority):
    """A null proposal counts as wrong. The baseline always answers `majority`."""
    passed = [row for row in rows if row["passed"]]
    right = [row for row in passed if row["label"] == row["truth"]]
    return {
        "n": len(rows),
        "classes": dict(sorted(Counter(row["truth"] for row in rows).items())),
        "majority": share(sum(row["truth"] == majority for row in rows), len(rows)),
        "accuracy": share(sum(row["label"] == row["truth"] for row in rows), len(rows)),
        "null": sum(row["label"] is None for row in rows),
        "coverage": share(len(passed), len(rows)),
        "accuracy at gate": share(len(right), len(passed)),
        "majority at gate": share(sum(row["truth"] == majority for row in passed), len(passed)),
        "right/passed": {
            label: f"{sum(row['label'] == label for row in right)}/{count}"
            for label, count in sorted(Counter(row["label"] for row in passed).items())
        },
    }


def measure(store, title, task, **options):
    report = store.propose_labels(task, all=True, replace=True, **options)
    if report.failed:
        raise SystemExit(f"{len(report.failed)} failed, the first as {report.failed[0]}")
    scored = store.sql(SCORED.format(task=task)).to_pylist()
    table = []
    for kind in ("photo",) if "where" in options else ("photo", "video"):
        rows = [row for row in scored if row["kind"] == kind]
        if training := Counter(row["truth"] for row in rows if row["split"] == "train"):
            [(majority, _)] = training.most_common(1)
            for split in ("train", "val", "test", "all"):
                part = [row for row in rows if split in (row["split"], "all")]
                table.append({"kind": kind, "split": split} | scores(part, majority))
    print(f"\n{task}: {title}")
    show_rows(table, digits=2)


def measure_scrubbing(store):
    """A second model marks names in the test posts. It errs too, so read what it lists."""
    from transformers import pipeline

    judge = pipeline("token-classification", JUDGE, aggregation_strategy="first", device="cpu")
    texts = store.sql("select distinct text from assets where text is not null and split = 'test'")
    scrub = Scrubber([], find_names)
    marked, through, kept, ordinary = Counter(), [], 0, 0
    for text in texts["text"].to_pylist():
        left = set(words_of(scrub(text)))
        for name in judge(text):
            marked[name["entity_group"]] += 1
            if left.intersection(words := words_of(text[name["start"] : name["end"]])):
                through.append((name["entity_group"], words, sorted(left.intersection(words))))
        plain = [word for word in text.split() if word.isalpha() and word.islower()]
        ordinary += len(plain)
        kept += sum(word in left for word in plain)
    print(f"\nNames marked in {len(texts)} test posts: {dict(marked)}")
    print(f"Lower-case words kept: {kept} of {ordinary}. Names of which a word is left:")
    show_rows([dict(zip(("kind", "name", "left"), row, strict=True)) for row in sorted(through)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--siglip", action="store_true", help="encode the photos with SigLIP too")
    parser.add_argument("--teachers", help="measure these served teachers too")
    parser.add_argument("--scrubbing", action="store_true", help=f"downloads {JUDGE}")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = gl.open(shutil.copytree(arguments.store, f"{folder}/store"))
        hazards = store.sql("select distinct hazard from events where hazard is not null")
        hazards = hazards["hazard"].to_pylist()
        panels = {"clip-b32": {"encoders": ["clip-b32"]}}
        if arguments.siglip:
            store.encode(["photo"], encoders={"photo": "siglip-b16"})
            photos = {"where": "kind = 'photo'"}
            panels["siglip-b16"] = {"encoders": ["siglip-b16"]} | photos
            panels["both"] = {"encoders": ["clip-b32", "siglip-b16"]} | photos
        if arguments.teachers:
            panels["served"] = {"teachers": arguments.teachers}
        for title, options in panels.items():
            measure(store, title, "severity", **options)
            measure(store, title, "type", **options)
            measure(store, f"{title}, the events' hazards only", "type", hazards=hazards, **options)
        if arguments.scrubbing:
            measure_scrubbing(store)


if __name__ == "__main__":
    main()
