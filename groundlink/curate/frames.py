"""A vector for each sampled frame of a long video, so that no frame is encoded twice.

A frame is cached as the interval of its own step. A segment's vector is the mean of its frames',
so scoring, indexing and cutting a recording anew all draw on the same ones.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from groundlink.core.errors import EvidenceError
from groundlink.core.features import unit
from groundlink.core.progress import progress
from groundlink.core.records import Interval
from groundlink.curate.segments import WINDOW_SECONDS, Row
from groundlink.curate.selection import SHORT_CLIP_WINDOWS, steps
from groundlink.encoders.cache import COMMIT_SECONDS
from groundlink.encoders.pipeline import Item, encode_items, resolve_precision
from groundlink.encoders.spec import EncoderSpec
from groundlink.store.locator import Locator
from groundlink.store.store import Store
from groundlink.store.tables import values_in
from groundlink.store.vectors import feature_rows, read_vectors

Key = tuple[str, str]  # Content and part.

_UNENCODED = """
    select distinct on (s.sha256, s.part) a.id, s.sha256, s.part, a.path, a.linked
    from segments s join _assets a on a.id = s.asset
    anti join (
        select content, part from _features where space = $1 and $2 in ('auto', precision)
    ) f on f.content = s.sha256 and f.part = s.part
    where s.has_video
    order by s.sha256, s.part, a.linked, a.id
"""


@dataclass(frozen=True)
class CachedEncoder:
    """Reads vectors from the feature cache, and adds to it those that it lacks."""

    store: Store
    spec: EncoderSpec
    precision: str
    device: str

    def frames(self, recording: Mapping[str, Any], spans: Sequence[Interval]) -> np.ndarray:
        sha256 = recording["sha256"]
        path = Locator(self.store.snapshot()).refer(sha256, recording["path"], recording["linked"])
        return self.vectors([((sha256, s.part), Item("video", path, s.part)) for s in spans])

    def vectors(self, wanted: Sequence[tuple[Key, Item]]) -> np.ndarray:
        """A row for each item, of zeros where it could not be encoded."""
        spec, keys = self.spec, [key for key, _ in wanted]
        exactly = None if self.precision == "auto" else self.precision
        vectors = read_vectors(self.store.snapshot(), spec.space, spec.dim, keys, exactly)
        missing = np.flatnonzero(~vectors.any(axis=1))
        items = [wanted[row][1] for row in missing.tolist()]
        stream = encode_items(spec, items, precision=self.precision, device=self.device)
        unsaved: dict[Key, np.ndarray] = {}
        due = time.monotonic() + COMMIT_SECONDS
        with closing(stream), progress(f"Reading with {spec.name}", len(items)) as advance:
            for batch in stream:
                vectors[missing[batch.indices]] = batch.vectors
                unsaved |= {keys[row]: vectors[row] for row in missing[batch.indices]}
                advance(len(batch.indices) + len(batch.failures))
                if time.monotonic() > due:
                    self.save(unsaved)
                    unsaved, due = {}, time.monotonic() + COMMIT_SECONDS
        self.save(unsaved)
        return vectors

    def save(self, vectors: Mapping[Key, np.ndarray]) -> None:
        """Cache vectors, except those whose evidence was withdrawn meanwhile."""
        if not vectors:
            return
        precision = resolve_precision(self.spec, self.precision, self.device)
        contents = {content for content, _ in vectors}
        with self.store.commit("encode") as commit:
            live: set[str] = set()
            for column in ("sha256", "text_sha256"):
                holders = commit.base.read("assets", [column], matching=(column, contents))
                live.update(holders[column].to_pylist())
            keys = [key for key in vectors if key[0] in live]
            rows = feature_rows(self.spec.space, precision, keys, [vectors[key] for key in keys])
            commit.put("features", rows)


def pool_frames(encoder: CachedEncoder) -> int:
    """Give the segments of long videos their vectors, and return how many got one.

    One whose frames cannot all be read gets none here: `fill_cache` tries it and says why.
    """
    snapshot = encoder.store.snapshot()
    columns = ["id", "sha256", "path", "linked", "has_video"]
    long = snapshot.read(
        "assets", columns, where=f"duration > {SHORT_CLIP_WINDOWS * WINDOW_SECONDS}"
    )
    if len(long) == 0:
        return 0
    columns = ["content", "part", "space", "precision"]
    cached = snapshot.read("features", columns, matching=("content", values_in(long, ["sha256"])))
    scope = snapshot.narrowed(assets=long, features=cached)
    by_video: dict[str, list[Row]] = defaultdict(list)
    for segment in scope.query(_UNENCODED, [encoder.spec.space, encoder.precision]).to_pylist():
        by_video[segment["sha256"]].append(segment)
    count = 0
    for sha256, segments in by_video.items():
        steps_of = {s["part"]: steps(Interval.from_part(s["part"])) for s in segments}
        spans = sorted({span for spans in steps_of.values() for span in spans})
        with suppress(EvidenceError):
            frame_of = dict(zip(spans, encoder.frames(segments[0], spans), strict=True))
            pooled = {
                (sha256, part): unit(np.sum([frame_of[span] for span in own], axis=0))
                for part, own in steps_of.items()
                if all(frame_of[span].any() for span in own)
            }
            encoder.save(pooled)
            count += len(pooled)
    return count
