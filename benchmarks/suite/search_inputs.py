"""What both sides of the search benchmark are given: vectors, queries, filters and true answers."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.suite.stores import FILTERS, fresh_vectors
from groundlink.encoders.cache import choose_spaces
from groundlink.store.snapshot import literal
from groundlink.store.store import Store

QUERIES = 100  # Of each case. No two cases share one.
_LOTS = 1000
_SEED = 7100


def write_photos(store: Path, home: Path) -> None:
    """The store's photos as one Lance table, in the form that LanceDB takes."""
    snapshot = Store(store).snapshot()
    space = choose_spaces(snapshot)["photo"]
    photos = snapshot.query(
        "select id, kind, event, path, lot, sha256 from assets where kind = 'photo'"
    ).combine_chunks()
    features = snapshot.dataset("features")
    where, kind = f"space = {literal(space.id)}", pa.list_(pa.float32(), space.dim)
    contents = features.to_table(columns=["content"], filter=where)["content"]
    rows = pc.index_in(contents, photos["sha256"].combine_chunks()).combine_chunks()
    photos = photos.drop_columns("sha256")

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in features.to_batches(columns=["vector"], filter=where, batch_readahead=2):
            own, start = rows[start : start + len(batch)], start + len(batch)
            table = photos.take(own).append_column("vector", batch["vector"].cast(kind))
            yield from table.filter(own.is_valid()).to_batches()

    schema = photos.schema.append(pa.field("vector", kind))
    lance.write_dataset(batches(), home / "photos.lance", schema, mode="overwrite")


def write_cases(home: Path) -> None:
    """A filter is either the same for all of a case's queries, or new for each."""
    lows = {"all": np.zeros(QUERIES, int)}
    widths = {"all": _LOTS}
    for share in FILTERS:
        width = round(share * _LOTS)
        lows[f"{share:.1%} seen"] = np.zeros(QUERIES, int)
        lows[f"{share:.1%} new"] = np.random.default_rng(_SEED).choice(
            np.arange(1, _LOTS - width), QUERIES, replace=False
        )
        widths |= {f"{share:.1%} seen": width, f"{share:.1%} new": width}
    queries = {name: fresh_vectors("photo", QUERIES, _SEED + i) for i, name in enumerate(lows)}
    table = lance.dataset(home / "photos.lance")
    known = table.to_table(columns=["id", "lot"])
    lots, cases = known["lot"].to_numpy(), {}
    best = {name: (np.empty((QUERIES, 0)), np.empty((QUERIES, 0), int)) for name in lows}
    start = 0
    for batch in table.to_batches(columns=["vector"], batch_size=20_000, batch_readahead=2):
        vectors = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
        rows, start = np.arange(start, start + len(batch)), start + len(batch)
        for name, low in lows.items():
            offsets = lots[rows] - low[:, None]
            passing = (offsets >= 0) & (offsets < widths[name])
            own = passing.any(axis=0)
            scores = np.where(passing[:, own], queries[name] @ vectors[own].T, -np.inf)
            scores = np.hstack([best[name][0], scores])
            found = np.hstack([best[name][1], np.tile(rows[own], (QUERIES, 1))])
            kept = np.argpartition(-scores, min(10, scores.shape[1]) - 1, axis=1)[:, :10]
            best[name] = np.take_along_axis(scores, kept, 1), np.take_along_axis(found, kept, 1)
    for name, low in lows.items():
        cases[name] = {
            "where": [_condition(at, widths[name]) for at in low.tolist()],
            "truth": [
                known["id"].take(found[np.isfinite(scores)]).to_pylist()
                for scores, found in zip(*best[name], strict=True)
            ],
            "recall": 0.95 if name == "all" else 0.99,
        }
    np.savez(home / "queries.npz", **queries)
    (home / "cases.json").write_text(json.dumps(cases))


def _condition(low: int, width: int) -> str | None:
    if width == _LOTS:
        return None
    return f"lot >= {low} and lot < {low + width}" if low else f"lot < {width}"


def read_cases(home: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    return json.loads((home / "cases.json").read_text()), dict(np.load(home / "queries.npz"))
