"""Registering two files, or a stored pair."""

import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from groundlink.api.base import Base, StrPath
from groundlink.api.files import format_of, plain
from groundlink.api.pairs import RASTER_FORMATS, require_outputs, stored_files
from groundlink.core.errors import one_of
from groundlink.core.records import Failure
from groundlink.imagery.matching.methods import DEFAULT_METHOD, METHODS

if TYPE_CHECKING:
    from groundlink.imagery.matching.scores import Offset, ProxyError

_STORED = (
    *("matrix", "inliers", "significance", "uncertainty_px"),
    *("offset_before", "offset_after", "proxy_before", "proxy_after"),
)


@dataclass(frozen=True)
class MatchResult:
    """Where `reliable` is false there is no matrix and no file, and `reason` says why."""

    matrix: list[list[float]] | None  # From a moving pixel's x, y to the fixed image's.
    inliers: int
    reliable: bool
    reason: str | None
    method: str
    significance: float | None
    uncertainty_px: float | None
    seconds: float
    offset_before: "Offset | None" = None
    offset_after: "Offset | None" = None
    proxy_before: "list[ProxyError] | None" = None
    proxy_after: "list[ProxyError] | None" = None
    out: str | None = None
    checkerboard: str | None = None
    map: str | None = None  # The id of the warped image, if the pair is a stored one.
    failed: list[Failure] = field(default_factory=list)  # Outputs left unwritten.


def match(
    fixed: StrPath,
    moving: StrPath,
    method: str = DEFAULT_METHOD,
    *,
    points: StrPath | None = None,
    out: StrPath | None = None,
    checkerboard: StrPath | None = None,
    proxy: bool = False,
) -> MatchResult:
    """Find the affine matrix that lays `moving` on `fixed`.

    `points` is a table of control points, which score the match and never steer it. `out` is
    for the warped image (.tif or .png). `proxy` adds BRIGHT's proxy registration error.
    """
    from groundlink.imagery.matching import files, registration, scores, warping

    method = one_of(method, METHODS, "matching method")
    require_outputs([(out, RASTER_FORMATS), (checkerboard, ("png",))], (fixed, moving, points))
    control = scores.read_control_points(points) if points else None
    first, second = files.ImageFile(fixed), files.ImageFile(moving)
    started = time.perf_counter()
    found = registration.register_images(first, second, method)
    result = MatchResult(
        None if found.matrix is None else found.matrix.tolist(),
        found.inliers,
        found.reliable,
        found.reason,
        method,
        found.significance,
        found.uncertainty,
        time.perf_counter() - started,
    )
    if not files.lie_apart(first, second):
        start = files.matrix_by_coordinates(first, second)
        start = np.eye(3) if start is None else start
        result = replace(
            result,
            offset_before=scores.offset_under(start, control, first.georef) if control else None,
            proxy_before=scores.proxy_errors(first, second, start) if proxy else None,
        )
    if found.matrix is None:
        unwritten = [_unwritten(str(path), result) for path in (out, checkerboard) if path]
        return replace(result, failed=unwritten)
    if out:
        warping.write_warped(first, second, found.matrix, out)
    if checkerboard:
        warping.write_checkerboard(first, second, found.matrix, checkerboard)
    return replace(
        result,
        offset_after=scores.offset_under(found.matrix, control, first.georef) if control else None,
        proxy_after=scores.proxy_errors(first, second, found.matrix) if proxy else None,
        out=str(out) if out else None,
        checkerboard=str(checkerboard) if checkerboard else None,
    )


class Matching(Base):
    def match(
        self,
        id: str,
        method: str = DEFAULT_METHOD,
        *,
        points: StrPath | None = None,
        out: StrPath | None = None,
        checkerboard: StrPath | None = None,
        proxy: bool = False,
    ) -> MatchResult:
        """Lay a stored scene's pre image on its post image. A reliable match is kept as a run,
        and its warped image as a map."""
        from groundlink.imagery.matching.files import ImageFile
        from groundlink.imagery.matching.warping import write_warped
        from groundlink.imagery.stored_maps import save_map

        pair, pre, post = stored_files(self._snapshot(), id, self._location, (out, checkerboard))
        result = match(
            post, pre, method, points=points, out=out, checkerboard=checkerboard, proxy=proxy
        )
        if result.matrix is None:
            return replace(result, failed=[_unwritten(id, result), *result.failed])
        with tempfile.TemporaryDirectory() as folder:
            warped = Path(folder, "pre.tif")
            if out and format_of(out, RASTER_FORMATS) != "png":
                warped = Path(out)
            else:
                write_warped(ImageFile(post), ImageFile(pre), np.array(result.matrix), warped)
            scores = {name: plain(getattr(result, name)) for name in _STORED}
            saved = save_map(self._store(), "match", warped, pair, result.method, scores=scores)
        return replace(result, map=saved)


def _unwritten(name: str, result: MatchResult) -> Failure:
    return Failure(name, f"nothing was saved, since {result.reason}. Align the images in a GIS.")
