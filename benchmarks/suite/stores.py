"""Seeded stores of any size, for the parts that need many assets and no pixels.

The rows go straight through `Store.commit`, and the files that they name do not exist: such a store
can be searched, queried, trained on and added to, but not audited or encoded again. It has no run
and no index. Its vectors are drawn, not encoded, and are filed under the default encoders' spaces.
"""

import hashlib
import shutil
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.suite.measure import Bench
from groundlink.core.features import unit
from groundlink.core.records import MODALITY_OF, SPLITS, Interval, Role, text_sha256
from groundlink.curate.segments import segment_rows
from groundlink.encoders.models.texture import TEXTURE
from groundlink.encoders.registry import DEFAULT_ENCODERS, EncoderSpec, get_encoder
from groundlink.store.commit import Commit
from groundlink.store.store import Store
from groundlink.store.upkeep import tidy

Record = dict[str, Any]

EVENTS = 36
# `lot` is a column of the manifest's own, even over 0 to 999, and unrelated to anything else.
FILTERS = {0.5: "lot < 500", 0.05: "lot < 50", 0.001: "lot < 1"}

_SEED = 20_240_503
_TOPICS = 2000
_AT_ONCE = 50_000
_UNASSIGNED = 0.2
_KINDS = {"photo": 0.96, "satellite": 0.02, "video": 0.02}
_HAZARDS = ("earthquake", "tropical_cyclone", "flood", "wildfire", "volcano", "tornado")
_SOURCES = {f"source-{n}": ("CC-BY-4.0", "CC0-1.0", "CC-BY-NC-4.0", None)[n % 4] for n in range(12)}
_WORDS = np.array([a + b + c for a in "bdfgklmnprstvz" for b in "aeiou" for c in "lmnrst"])
_FIRST_DAY = datetime(2022, 1, 1, tzinfo=UTC)
# The shares of a vector's energy. As with CLIP, two photos have a cosine near 0.5, two of a topic
# near 0.75, and a scene and a photo near 0.35.
_SHARES = {"space": 0.30, "modality": 0.18, "event": 0.04, "topic": 0.22, "own": 0.26}


def event_name(event: int) -> str:
    return f"event-{event:02d}"


def _rng(*names: object) -> np.random.Generator:
    return np.random.default_rng([_SEED, *repr(names).encode()])


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()


def _encoder(role: Role) -> EncoderSpec:
    return get_encoder(DEFAULT_ENCODERS[MODALITY_OF[role]])


@dataclass(frozen=True)
class _Cloud:
    """Clusters of unequal size, which spread along a few directions far more than along most."""

    spread: np.ndarray
    events: np.ndarray
    topics: np.ndarray
    popularity: np.ndarray

    def draw(self, events: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Half of an event's evidence falls in topics of its own.
        topics = rng.choice(_TOPICS, len(events), p=self.popularity)
        own = (topics // EVENTS * EVENTS + events) % _TOPICS
        topics = np.where(rng.random(len(events)) < 0.5, own, topics)
        vectors = rng.standard_normal((len(events), len(self.spread)), np.float32) @ self.spread
        vectors *= _SHARES["own"] ** 0.5
        vectors += self.events[events]
        vectors += self.topics[topics]
        return unit(vectors)


@cache
def _cloud(space: str, modality: str, dim: int) -> _Cloud:
    shared, own = _rng(space), _rng(space, modality)
    axes = np.linalg.qr(shared.standard_normal((dim, dim)))[0]
    spread = (unit((np.arange(dim) + 8.0) ** -0.65)[:, None] * axes).astype(np.float32)

    def centres(rng: np.random.Generator, count: int, part: str) -> np.ndarray:
        directions = unit(rng.standard_normal((count, dim), np.float32) @ spread)
        return directions * _SHARES[part] ** 0.5

    middle = centres(shared, 1, "space") + centres(own, 1, "modality")
    popularity = 1 / (np.arange(_TOPICS) + 200.0)
    events, topics = middle + centres(shared, EVENTS, "event"), centres(shared, _TOPICS, "topic")
    return _Cloud(spread, events, topics, popularity / popularity.sum())


def _draw(
    spec: EncoderSpec, role: Role, events: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return _cloud(spec.name, MODALITY_OF[role], spec.dim).draw(events, rng)


def fresh_vectors(role: Role, count: int, seed: int = 0) -> np.ndarray:
    """float32 [count, dim] unit vectors like a generated store's for this role, and in none."""
    rng = _rng("fresh", role, seed)
    return _draw(_encoder(role), role, rng.integers(EVENTS, size=count), rng)


def generated_store(bench: Bench, assets: int) -> Path:
    """A store of this many assets, named `asset-0000000` and on. Copy it before writing to it."""
    path = bench.work / "stores" / str(assets)
    if not path.exists():
        draft = path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        store = Store(draft, create=True)
        with store.commit("ingest") as commit:
            _put_registries(commit)
            for start in range(0, assets, _AT_ONCE):
                _put_evidence(commit, range(start, min(assets, start + _AT_ONCE)))
        with store.folder.lock():
            tidy(store.snapshot())
        draft.rename(path)
    return path


def copy_of(store: Path, to: Path) -> Path:
    """A copy to write to, in place of any there. Large files never change, so are linked."""

    def link_or_copy(source: str, target: str) -> None:
        if source.endswith(".lance") or Path(source).stat().st_size > 2**24:
            Path(target).hardlink_to(source)
        else:
            shutil.copy2(source, target)

    shutil.rmtree(to, ignore_errors=True)
    return shutil.copytree(store, to, copy_function=link_or_copy)


@cache
def _events() -> list[Record]:
    rng = _rng("events")
    return [
        {
            "event": event_name(event),
            "name": event_name(event),
            "hazard": _HAZARDS[event % len(_HAZARDS)],
            "aliases": [],
            "starts_at": _FIRST_DAY + timedelta(days=25 * event),
            "ends_at": _FIRST_DAY + timedelta(days=25 * event + 10),
            "lon": rng.uniform(-170, 170),
            "lat": rng.uniform(-50, 60),
            "radius_km": 100.0,
            "source": "generated",
        }
        for event in range(EVENTS)
    ]


def _put_registries(commit: Commit) -> None:
    commit.put("events", _events())
    commit.put("extra_columns", [{"name": "lot", "type": "BIGINT"}])
    for modality, spec in ((m, get_encoder(name)) for m, name in DEFAULT_ENCODERS.items()):
        made_by = {"encoder": spec.name, "model": spec.model, "revision": spec.revision}
        row = made_by | {"space": spec.space, "modality": modality, "dim": spec.dim}
        commit.put("spaces", [row])


def _put_evidence(commit: Commit, numbers: range) -> None:
    rng = _rng("evidence", numbers.start)
    events = rng.integers(EVENTS, size=len(numbers))
    assets = _assets(numbers, events, commit.time, rng)
    event_of = dict(zip((asset["id"] for asset in assets), events.tolist(), strict=True))
    photos, scenes, videos = ([a for a in assets if a["kind"] == kind] for kind in _KINDS)
    cuts = [(Interval(0, 30), None)]
    segments = [segment_rows(video, cuts, "every window")[0] for video in videos]
    commit.put("assets", assets)
    commit.put("segments", segments)
    commit.put("bundles", _bundles(assets, segments))
    label = {"task": "severity", "route": "source", "dataset": "generated"}
    grades = zip(photos[::3], map(str, rng.integers(3, size=len(photos))), strict=False)
    commit.put(
        "labels", [label | {"asset": a["id"], "label": g, "source_label": g} for a, g in grades]
    )

    def put_vectors(spec: EncoderSpec, role: Role, rows: list[Record], content: str) -> None:
        drawn = np.array([event_of[row.get("asset", row["id"])] for row in rows], int)
        vectors = _draw(spec, role, drawn, rng)
        features = {
            "content": [row[content] for row in rows],
            "part": [row["part"] for row in rows],
            "space": [spec.space] * len(rows),
            "precision": [spec.cpu_precision] * len(rows),
            "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), spec.dim),
        }
        commit.put("features", pa.table(features))

    put_vectors(_encoder("photo"), "photo", photos, "sha256")
    put_vectors(_encoder("text"), "text", [a for a in photos if a["text"]], "text_sha256")
    put_vectors(_encoder("video"), "video", segments, "sha256")
    put_vectors(_encoder("audio"), "audio", segments, "sha256")
    for spec in (_encoder("post"), TEXTURE):
        put_vectors(spec, "post", scenes, "sha256")
        put_vectors(spec, "pre", scenes, "pre_sha256")


def _assets(
    numbers: range, events: np.ndarray, now: datetime, rng: np.random.Generator
) -> list[Record]:
    count = len(numbers)
    kinds = rng.choice(list(_KINDS), count, p=list(_KINDS.values())).tolist()
    splits = rng.choice(SPLITS, count, p=(0.7, 0.15, 0.15)).tolist()
    sources = rng.choice(list(_SOURCES), count).tolist()
    words = _WORDS[rng.integers(len(_WORDS), size=(count, 14))].tolist()
    lots, offsets = rng.integers(1000, size=count).tolist(), rng.normal(0, 0.2, (count, 2)).tolist()
    chances = rng.random((count, 5)).tolist()
    rows = []
    for i, number in enumerate(numbers):
        id_, kind, event = f"asset-{number:07d}", kinds[i], _events()[events[i]]
        unassigned, silent, unplaced, untimed, day = chances[i]
        row: Record = {
            "id": id_,
            "kind": kind,
            "source": sources[i],
            "licence": _SOURCES[sources[i]],
            "path": f"/generated/{id_}.{'mp4' if kind == 'video' else 'jpg'}",
            "sha256": _digest(id_),
            "part": "",
            "linked": False,
            "text": None,
            "width": 640,
            "height": 480,
            "ingested_at": now,
            "extra": f'{{"lot": "{lots[i]}"}}',
            "digest": _digest(f"{id_} as listed"),
            "manifest": "/generated/assets.csv",
        }
        if unassigned >= _UNASSIGNED:
            row |= {"event": event["event"], "source_event": event["event"], "split": splits[i]}
            row |= {"source_split": splits[i], "event_route": "source", "split_route": "source"}
            row["source_group"] = f"{event['event']}-{splits[i]}-{number // 1000}"
        if kind == "satellite" or unplaced < 0.4:
            row |= {"lon": event["lon"] + offsets[i][0], "lat": event["lat"] + offsets[i][1]}
        if untimed < 0.8:
            row["captured_at"] = event["starts_at"] + timedelta(days=10 * day)
        if kind == "satellite":
            row |= {"pre_path": f"/generated/{id_}-pre.jpg", "pre_sha256": _digest(f"{id_} pre")}
            row["pre_part"] = ""
        elif kind == "video":
            row |= {"duration": 30.0, "has_audio": True, "has_video": True}
        elif silent < 0.6:
            row["text"] = " ".join(words[i])
            row["text_sha256"] = text_sha256(row["text"])
        rows.append(row)
    return rows


def _bundles(assets: list[Record], segments: list[Record]) -> list[Record]:
    """As `bundle` composes them: photos take scenes and segments in turn, and the rest go alone."""
    member_of = {segment["asset"]: segment["id"] for segment in segments}
    column_of = {"photo": "photo", "satellite": "scene", "video": "segment"}
    cells: dict[tuple[str | None, str | None], dict[str, list[Record]]] = {}
    for asset in assets:
        cell = cells.setdefault((asset.get("event"), asset.get("split")), {k: [] for k in _KINDS})
        cell[asset["kind"]].append(asset)
    bundles = []
    for (event, split), cell in cells.items():
        paired = len(cell["photo"]) if event else 0
        for kind, anchors in cell.items():
            for turn, asset in enumerate(anchors if kind == "photo" else anchors[paired:]):
                anchor = member_of.get(asset["id"], asset["id"])
                row = {"id": anchor, "anchor": anchor, "event": event, "split": split, "seed": 0}
                row |= {"post": asset["id"], "origin": "composed", column_of[kind]: anchor}
                for other in ("satellite", "video") if event and kind == "photo" else ():
                    if shelf := cell[other]:
                        id_ = shelf[turn % len(shelf)]["id"]
                        row[column_of[other]] = member_of.get(id_, id_)
                bundles.append(row)
    return bundles
