"""Change maps of two files or of a stored pair, and their benchmark."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from groundlink.api.base import At, Base, StrPath
from groundlink.api.files import plain
from groundlink.api.pairs import RASTER_FORMATS, require_outputs, stored_files
from groundlink.core.errors import one_of
from groundlink.imagery.change.methods import DEFAULT_METHOD, METHODS, PROTOCOL_SIDE
from groundlink.imagery.change.scores import ChangeScores

if TYPE_CHECKING:
    from groundlink.eval.change import ChangeEvaluation

_USUAL_MOST_SHARE = 0.3


@dataclass(frozen=True)
class ChangeResult:
    out: str | None
    changed_share: float  # Of the pixels where both images have data.
    valid_share: float
    method: str
    seconds: float
    difference: str | None
    scores: ChangeScores | None  # Against the truth, if one was given.
    cautions: list[str]
    map: str | None = None  # Its id, if the pair is a stored one.


def change(
    pre: StrPath,
    post: StrPath,
    out: StrPath,
    method: str = DEFAULT_METHOD,
    *,
    truth: StrPath | None = None,
    difference: StrPath | None = None,
    register: bool = False,
) -> ChangeResult:
    """Map what changed between two images of any sensors, with no labels.

    `out` and `difference` end in .tif or .png. `truth` scores the map and never steers it.
    `register` first lays the pre image on the post image by their content.
    """
    return _change(pre, post, [Path(out)], method, truth, difference, register)


class Changing(Base):
    def change(
        self,
        id: str,
        out: StrPath | None = None,
        method: str = DEFAULT_METHOD,
        *,
        truth: StrPath | None = None,
        difference: StrPath | None = None,
        register: bool = False,
    ) -> ChangeResult:
        """Map the change in a stored scene, and keep it as a run and a map."""
        from groundlink.imagery.stored_maps import legend_of, save_map

        pair, pre, post = stored_files(self._snapshot(), id, self._location, (out, difference))
        with tempfile.TemporaryDirectory() as folder:
            kept = Path(folder, "change.tif")
            outs = [Path(out), kept] if out else [kept]
            result = _change(pre, post, outs, method, truth, difference, register)
            scores = {"changed_share": result.changed_share} | (plain(result.scores) or {})
            saved = save_map(
                self._store(),
                "change",
                kept,
                pair,
                result.method,
                settings={"register": register},
                scores=scores,
                legend=legend_of("change"),
                cautions=result.cautions,
            )
        return replace(result, out=str(out) if out else None, map=saved)

    def damage_evaluate_change(
        self,
        methods: Sequence[str] = METHODS,
        *,
        side: int = PROTOCOL_SIDE,
        taxonomy: str | None = None,
        where: str | None = None,
        limit: int | None = None,
        snapshot: At = None,
    ) -> "ChangeEvaluation":
        """BRIGHT's protocol: tune each method's threshold on validation, and score all other tiles.

        Tiles are reduced to `side` pixels. `limit` keeps a seeded choice of that many of each set.
        """
        from groundlink.eval.change import evaluate_change

        named = [one_of(method, METHODS, "change method") for method in methods or METHODS]
        return evaluate_change(
            self._snapshot(snapshot), list(dict.fromkeys(named)), side, taxonomy, where, limit
        )


def _change(
    pre: StrPath,
    post: StrPath,
    outs: list[Path],
    method: str,
    truth: StrPath | None,
    difference: StrPath | None,
    register: bool,
) -> ChangeResult:
    from groundlink.imagery.change.maps import map_change
    from groundlink.imagery.scenes.pairs import open_pair

    method = one_of(method, METHODS, "change method")
    levels = Path(difference) if difference else None
    require_outputs([(path, RASTER_FORMATS) for path in (*outs, levels)], (pre, post, truth))
    started = time.perf_counter()
    matrix = None
    if register:
        from groundlink.imagery.matching.registration import pre_to_post

        matrix = pre_to_post(pre, post)
    pair = open_pair(pre, post, matrix)
    summary = map_change(pair, method, outs, levels, Path(truth) if truth else None)
    cautions = []
    if summary.changed_share > _USUAL_MOST_SHARE:
        cautions.append(
            f"{summary.changed_share:.0%} of the ground is marked, and these methods assume that "
            "most is unchanged. Check that the images are aligned, or map a wider area."
        )
    return ChangeResult(
        str(outs[0]),
        summary.changed_share,
        summary.valid_share,
        method,
        time.perf_counter() - started,
        str(levels) if levels else None,
        summary.scores,
        cautions,
    )
