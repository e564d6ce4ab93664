"""A damage map of a whole scene, streamed window by window in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import rasterio

from groundlink.core.damage_classes import damage_taxonomy
from groundlink.core.drafts import replacing
from groundlink.core.errors import EvidenceError, ModelError, UsageError
from groundlink.core.progress import log, progress
from groundlink.encoders.workers.jobs import WorkerLostError
from groundlink.encoders.workers.pool import Workers, hire
from groundlink.imagery.inference import decide, require_ensemble
from groundlink.imagery.model import RunnableModel
from groundlink.imagery.runtimes.base import Batch, Probabilities
from groundlink.imagery.runtimes.choice import choose_engine
from groundlink.imagery.scenes.buildings import (
    Buildings,
    Finder,
    Tracer,
    building_table,
    require_replaceable,
    write_buildings,
)
from groundlink.imagery.scenes.footprints import read_footprints
from groundlink.imagery.scenes.outputs import FILL, NODATA, require_new, writing_classes
from groundlink.imagery.scenes.pairs import Pair
from groundlink.imagery.scenes.preparation import prepare_pair
from groundlink.imagery.scenes.windows import Windows
from groundlink.imagery.tiles import Pixels
from groundlink.media.files import StrPath
from groundlink.media.masks import Mask
from groundlink.media.parts import Box

Block = tuple[Box, Probabilities, Mask]  # The mask is NODATA or FILL, and 0 where there is data.

_LEAST_CACHE, _MOST_CACHE = 96 << 20, 512 << 20
_MOST_WINDOWS = 48  # In hand at once. One process reads and draws them, and keeps no more busy.
_ATTEMPTS = 3


@dataclass(frozen=True)
class SceneMap:
    out: Path
    buildings_file: Path
    # class, class_id, confidence, area_m2, lon, lat, and geometry as WKB in the map's coordinates.
    buildings: pa.Table
    runtime: str
    cautions: tuple[str, ...]  # Reasons to doubt the map. The files record them too.


def map_scene(
    models: Sequence[RunnableModel],
    pre: StrPath | None,
    post: StrPath | None,
    out: StrPath,
    footprints: StrPath | None = None,
    *,
    tta: bool = False,
    vote: bool = False,
    register: bool = False,
    pixel_metres: float | None = None,
    device: str = "auto",
) -> SceneMap:
    """Write a class map to `out`, and its buildings beside it, with the suffix .gpkg.

    The buildings are `footprints` if given, else those that the network finds. Each has one
    class; with `vote`, so do its pixels in the map. `register` aligns the pair by its content.
    `pixel_metres` is the resolution at which the network reads the scene.
    """
    require_ensemble(models)
    out, card = Path(out), models[0].card
    buildings_file = _require_outputs(out, [pre, post, footprints])
    pair, cautions = prepare_pair(pre, post, [m.card for m in models], register, pixel_metres)
    finder: Finder = Tracer(pair.size[0])
    if footprints is not None:
        finder = read_footprints(Path(footprints), pair.georef, len(card.classes))
    for caution in cautions:
        log.warning(caution)

    windows = Windows.over(pair.size)
    engine = choose_engine(models, windows.window, len(windows.boxes), tta, device)
    runtime, boxes, size = engine.name, windows.boxes, engine.batch_size
    batches = [boxes[start : start + size] for start in range(0, len(boxes), size)]
    workers = hire(engine, engine.device, min(len(batches), _MOST_WINDOWS // size))
    blocks = _predict(pair, windows, batches, workers, len(card.classes))
    del engine, workers  # Their memory is freed with `blocks`, and is needed for the table.
    tags = {
        "classes": card.classes,
        "trained_on": sorted({event for model in models for event in model.card.events}),
        "models": [asdict(model.card) for model in models],
        "settings": {"tta": tta, "vote": vote, "register": register, "runtime": runtime},
        "cautions": cautions,
    }
    colours = damage_taxonomy(card.taxonomy).colours
    with (
        rasterio.Env(GDAL_CACHEMAX=_cache_bytes(pair, windows)),
        replacing(buildings_file) as draft,
        writing_classes(out, pair.size, pair.georef, colours, tags, masks_fill=True) as write,
        closing(blocks),
    ):
        found = _draw(blocks, finder, write, vote)
        table = building_table(found, card.classes, pair.georef)
        write_buildings(table, draft, pair.georef, tags)
    return SceneMap(out, buildings_file, table, runtime, tuple(cautions))


def _require_outputs(out: Path, inputs: Sequence[StrPath | None]) -> Path:
    require_new(out, inputs)
    if out.suffix.lower() not in (".tif", ".tiff"):
        raise UsageError(f"{out}: a damage map is a GeoTIFF. Give it a name that ends in .tif.")
    buildings_file = out.with_suffix(".gpkg")
    require_new(buildings_file, inputs)
    require_replaceable(buildings_file)
    return buildings_file


def _cache_bytes(pair: Pair, windows: Windows) -> int:
    """Tiles are decoded for one window, but strips must be kept for a whole row of windows."""
    share = windows.window[1] / pair.size[1]
    sources = {pair.pre.source, pair.post.source}
    strips = sum(source.strip_bytes * source.size[1] * share for source in sources)
    return min(_MOST_CACHE, _LEAST_CACHE + int(strips))


def _predict(
    pair: Pair,
    windows: Windows,
    batches: Sequence[Sequence[Box]],
    workers: Workers[tuple[Batch, Batch], Probabilities],
    classes: int,
) -> Generator[Block, None, None]:
    """Finished blocks, row by row. The next windows are read, here, and run meanwhile."""

    def run(boxes: Sequence[Box]) -> list[tuple[Probabilities, Mask]]:
        read = [_read(pair, box) for box in boxes]
        shown = [images for images, gaps in read if not gaps.all()]
        found = iter(_run_windows(workers, windows, shown) if shown else ())
        blank = (classes, *windows.window[::-1])
        return [(np.zeros(blank, np.float32) if g.all() else next(found), g) for _, g in read]

    masks: deque[Mask] = deque()
    # Few enough are in hand that memory does not grow with the scene.
    stream = workers.stream(run, batches, workers.count + 1, in_order=True)

    def results() -> Iterator[Probabilities]:
        for probabilities, gaps in chain.from_iterable(stream):
            masks.append(gaps)
            yield probabilities

    any_data = False
    with closing(stream), progress("Mapping", len(windows.boxes)) as advance:
        for box, probabilities in windows.blend(results()):
            gaps = masks.popleft()[: box.height, : box.width]
            any_data |= not gaps.all()
            yield box, probabilities, gaps
            advance(1)
    if not any_data:
        raise EvidenceError(
            pair.post.source.path,
            "there is no ground that both images show: one or the other is nodata or black "
            "everywhere. Give two images of the same place.",
        )


def _read(pair: Pair, box: Box) -> tuple[tuple[Pixels, Pixels], Mask]:
    before, after, valid = pair.read(box)
    gaps = ~valid * np.uint8(NODATA)
    if not valid.all():
        gaps[~valid & pair.keeping_black().read(box).valid] = FILL
    return (before, after), gaps


def _run_windows(
    workers: Workers[tuple[Batch, Batch], Probabilities],
    windows: Windows,
    pairs: Sequence[tuple[Pixels, Pixels]],
) -> Probabilities:
    before, after = (np.stack([windows.pad(x) for x in side]) for side in zip(*pairs, strict=True))
    try:
        # Blending changes a result in place, and one that comes from Ray is read-only.
        return np.require(workers.run((before, after), _ATTEMPTS), requirements="W")
    except WorkerLostError as error:
        raise ModelError(
            f"Workers died {_ATTEMPTS} times on one part of the scene ({error}). "
            "Give the cluster's nodes more memory for each core, or run without Ray."
        ) from error


def _draw(
    blocks: Iterable[Block], finder: Finder, write: Callable[[Box, Mask], None], vote: bool
) -> Buildings:
    """A vote is known only once the whole building is, so till then the labels wait, compressed."""
    waiting = []
    for box, probabilities, gaps in blocks:
        valid = gaps == 0
        classes = decide(probabilities) * valid
        labels = finder.add(box, classes, probabilities, valid)
        if vote:
            labels[~valid] = gaps[~valid].view(np.int8)  # -2 and -1, which count from the end.
            waiting.append((box, pa.compress(labels, "zstd", asbytes=True), labels.nbytes))
        else:
            write(box, classes | gaps)
    found = finder.finish()
    painted = np.append(found.class_by_label, np.array([FILL, NODATA], np.uint8))
    for box, packed, length in waiting:
        labels = np.frombuffer(pa.decompress(packed, length, "zstd"), np.int32)
        write(box, painted[labels].reshape(box.height, box.width))
    return found
