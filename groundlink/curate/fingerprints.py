"""The fingerprints of stored pictures and videos, kept in a cache that can be deleted."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from groundlink.core.errors import EvidenceError
from groundlink.core.progress import progress
from groundlink.core.records import Failure
from groundlink.curate.near_duplicates import READ_SIDE, fingerprint
from groundlink.curate.packs import FULL_PACK, Frames, Packs
from groundlink.media.files import failing_alone
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot

_AT_ONCE = 500
_FRAME_SECONDS = 0.1
_MOST_FRAMES = 3600  # A longer video is sampled more thinly.
_LEAST_CHANGE = 0.1  # Of a frame's contrast. A frame nearer to the last one kept adds nothing.


@dataclass(frozen=True, slots=True)
class Picture:
    """An image, a window of one, or with a `duration` a whole video."""

    content: str
    part: str
    path: str = field(compare=False)
    linked: bool = field(compare=False)
    duration: float | None = field(default=None, compare=False)

    @property
    def key(self) -> int:
        """62 bits, which leaves room to add a frame's number."""
        digest = hashlib.sha256(f"{self.content} {self.part}".encode()).digest()
        return int.from_bytes(digest[:8]) >> 2


def read_fingerprints(
    snapshot: Snapshot, pictures: Sequence[Picture], packs: Packs
) -> tuple[Frames, np.ndarray, dict[Picture, Failure]]:
    """The frames of the pictures that can be read, and the picture of each.

    Only the uncached are decoded.
    """
    keys = np.fromiter((picture.key for picture in pictures), np.int64, len(pictures))
    frames, owners = packs.pictures(keys)
    missing = [pictures[i] for i in np.setdiff1d(np.arange(len(keys)), owners).tolist()]
    if not missing:
        return frames, owners, {}
    failed = _make(Locator(snapshot), missing, packs)
    return *packs.pictures(keys), failed


def _make(locator: Locator, pictures: Sequence[Picture], packs: Packs) -> dict[Picture, Failure]:
    def make(picture: Picture) -> np.ndarray | Failure:
        try:
            path = locator.locate(picture.content, picture.path, picture.linked)
            with failing_alone(path):
                return np.stack(list(_decode(path, picture)))
        except EvidenceError as error:
            return Failure(picture.path, f"It was not compared with others: {error.reason}")

    failed, unsaved, frames = {}, [], 0
    pool = ThreadPoolExecutor(min(8, os.cpu_count() or 1))
    try:
        with progress("Fingerprinting", len(pictures)) as advance:
            for start in range(0, len(pictures), _AT_ONCE):
                some = pictures[start : start + _AT_ONCE]
                locator.fetch(picture.content for picture in some if not picture.linked)
                for picture, made in zip(some, pool.map(make, some), strict=True):
                    if isinstance(made, Failure):
                        failed[picture] = made
                    else:
                        unsaved.append((picture.key, picture.content, made))
                        frames += len(made)
                    if frames >= FULL_PACK:
                        packs.add(unsaved)
                        unsaved, frames = [], 0
                    advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
        if unsaved:
            packs.add(unsaved)
    return failed


def _decode(path: Path, picture: Picture) -> Iterator[np.ndarray]:
    if picture.duration is None:
        from groundlink.media.images import read_image

        yield fingerprint(read_image(path, picture.part, READ_SIDE))
        return
    from groundlink.media.video import read_frames

    count = min(_MOST_FRAMES, math.ceil(picture.duration / _FRAME_SECONDS) + 1)
    kept = None
    for frame in read_frames(path, np.linspace(0, picture.duration, count).tolist(), READ_SIDE):
        shown = fingerprint(frame)
        if kept is None or (shown - kept).std() > _LEAST_CHANGE * shown.std():
            kept = shown.astype(np.float32)
            yield shown
