"""What the jobs that map a pair check before they start."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from groundlink.api.base import StrPath
from groundlink.api.files import format_of, require_outside
from groundlink.core.errors import UsageError

if TYPE_CHECKING:
    from groundlink.imagery.stored_pairs import StoredPair
    from groundlink.store.snapshot import Snapshot

RASTER_FORMATS = ("tif", "tiff", "png")


def require_outputs(
    outputs: Iterable[tuple[StrPath | None, Sequence[str]]],
    inputs: Sequence[StrPath | None],
    store: StrPath | None = None,
) -> None:
    """Each output that is named ends in one of its formats, lies outside `store`, and replaces
    no input or other output."""
    from groundlink.imagery.scenes.outputs import require_new

    taken = set()
    for path, formats in outputs:
        if path:
            require_new(path, inputs)
            format_of(path, formats)
            if store:
                require_outside(store, path)
            if (place := Path(path).resolve()) in taken:
                raise UsageError(f"{path}: this is named for both outputs. Give each its own name.")
            taken.add(place)


def stored_files(
    snapshot: "Snapshot", id: str, store: StrPath, outputs: Iterable[StrPath | None]
) -> "tuple[StoredPair, Path, Path]":
    """A stored scene with its pre and post images, for a job whose outputs lie outside `store`."""
    from groundlink.imagery.stored_pairs import stored_pair

    pair = stored_pair(snapshot, id)
    pre, post = pair.files(snapshot)
    if pre is None:
        raise UsageError(f"The scene {id!r} has no pre image. Ingest it with a pre_path.")
    for path in filter(None, outputs):
        require_outside(store, path)
    return pair, pre, post
