"""The link ranker as an analyst meets it.

    python benchmarks/retrieval.py unassigned STORE   # Test evidence unassigned, scenes as files.
    python benchmarks/retrieval.py day-one STORE      # Only the test photos, with no events.

STORE is built from a collection with a test split, whose files are still in place. It is not
changed.
"""

import argparse
import csv
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import groundlink as gl
from groundlink.core.metrics import retrieval_scores
from groundlink.eval.retrieval import calibration_error

Row = dict[str, Any]


def in_test_split(store: Path, kind: str) -> list[Row]:
    query = f"""
        select id, path, pre_path, event, hazard from assets join events using (event)
        where split = 'test' and kind = '{kind}' order by id
    """
    return gl.open(store).sql(query).to_pylist()


def write_listing(path: Path, rows: list[Row], columns: Sequence[str]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path


def ndcg(results: Sequence[Any], wanted: dict[str, str], truth: dict[str, str]) -> str:
    """Of the hits as they are shown: a relevant copy that was folded away counts as missed."""
    scores = np.zeros((len(results), len(truth)))
    column = {asset: i for i, asset in enumerate(truth)}
    for row, result in zip(scores, results, strict=True):
        for hit in reversed(result.hits):
            row[column[hit.asset]] = 1 / hit.rank
    relevant = np.array([[wanted[r.query] == own for own in truth.values()] for r in results])
    scored = retrieval_scores(scores, relevant)
    return f"nDCG@10 {scored['ndcg@10']:.3f} over {scored['queries']} queries"


def column_of(rows: list[Row], name: str) -> dict[str, str]:
    return {row["id"]: row[name] for row in rows}


def unassigned(source: Path, scratch: Path) -> None:
    scenes, photos, clips = (
        in_test_split(source, kind) for kind in ("satellite", "photo", "video")
    )
    store = gl.open(shutil.copytree(source, scratch / "store"))
    store.withdraw(*(scene["id"] for scene in scenes))
    store.assign(None, where="split = 'test'")
    queries = write_listing(scratch / "scenes.csv", scenes, ["id", "path", "pre_path"])
    for route, candidates in (("a1", photos), ("a2", clips)):
        results = store.search(queries=queries, route=route, where="event is null").results
        print(route, ndcg(results, column_of(scenes, "event"), column_of(candidates, "event")))
    truth = column_of(photos + clips, "event")
    suggested = store.suggest().suggestions
    right = np.array([suggestion.event == truth[suggestion.id] for suggestion in suggested])
    error = calibration_error(np.array([s.probability for s in suggested]), right)
    print(f"suggest: {right.mean():.3f} of {len(right)} right, ECE {error:.3f}")


def day_one(source: Path, scratch: Path) -> None:
    scenes, photos = in_test_split(source, "satellite"), in_test_split(source, "photo")
    store = gl.open(scratch / "store")
    store.build(write_listing(scratch / "photos.csv", photos, ["id", "path"]))
    queries = write_listing(scratch / "scenes.csv", scenes, ["id", "path", "pre_path"])
    results = store.search(queries=queries).results
    for name in ("event", "hazard"):
        print(
            f"by scene, same {name}:",
            ndcg(results, *(column_of(r, name) for r in (scenes, photos))),
        )
    raw = [row for row in gl.open(source).evaluate("retrieval").rows if row["method"] == "raw"]
    print(f"by raw cosine, same event: nDCG@10 {raw[0]['ndcg@10']:.3f}")
    for event in sorted({photo["event"] for photo in photos}):
        wanted = {scene["id"]: event for scene in scenes if scene["event"] == event}
        own = [result for result in results if result.query in wanted]
        print(f"  {event}:", ndcg(own, wanted, column_of(photos, "event")) if own else "no scenes")
    words = {photo["hazard"].replace("_", " "): photo["hazard"] for photo in photos}
    results = [store.search(text=text).results[0] for text in words]
    print("by the hazard's name:", ndcg(results, words, column_of(photos, "hazard")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("unassigned", "day-one"):
        commands.add_parser(name).add_argument("store", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (unassigned if given.command == "unassigned" else day_one)(given.store, Path(scratch))


if __name__ == "__main__":
    main()
