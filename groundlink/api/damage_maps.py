"""Mapping scenes with a damage model, and keeping the maps in the store."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from groundlink.api.base import StrPath
from groundlink.api.damage import Damage
from groundlink.api.files import require_outside
from groundlink.api.pairs import require_outputs
from groundlink.core.errors import EvidenceError, UsageError
from groundlink.core.progress import log
from groundlink.core.records import Failure
from groundlink.media.files import reading
from groundlink.store.objects import file_sha256
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store

if TYPE_CHECKING:
    from groundlink.imagery.model import RunnableModel
    from groundlink.imagery.stored_pairs import StoredPair

_SCENES = """
    select coalesce(parent, id) as scene from _assets
    where kind = 'satellite' and id in (select id from chosen) and (pre_sha256 is not null or ?)
    group by all order by all
"""
_LONGEST_STEM = 100


@dataclass(frozen=True)
class DamageMap:
    out: str | None
    buildings_file: str | None
    buildings: int
    classes: dict[str, int]  # Buildings by class.
    ungraded: int  # Footprints of which the images show too little to give a class.
    map: str
    asset: str
    event: str | None
    runs: list[str]
    trained_on: list[str]
    cautions: list[str]
    runtime: str


@dataclass(frozen=True)
class DamageMaps:
    maps: list[DamageMap]
    buildings: int
    unchanged: int  # Scenes whose latest map was made in just this way.
    failed: list[Failure]


@dataclass(frozen=True)
class _Options:
    footprints: StrPath | None = None
    tta: bool = False
    vote: bool = False
    register: bool = False
    pixel_metres: float | None = None
    device: str = "auto"


class DamageMapping(Damage):
    def damage_predict(
        self,
        *,
        pre: StrPath | None = None,
        post: StrPath | None = None,
        id: str | None = None,
        out: StrPath | None = None,
        event: str | None = None,
        runs: str | Sequence[str] = (),
        ray: str | None = None,
        **options: Any,
    ) -> DamageMap:
        """Map two files, which join the store under `event`, or the stored scene `id`.

        The store keeps the map. `out` also gets it as a GeoTIFF, with its buildings beside it as a
        GeoPackage. Several `runs` are averaged. `options` are `footprints`, `tta`, `vote`,
        `register`, `pixel_metres` and `device`. `ray` is a Ray cluster to run the networks on.
        """
        from groundlink.encoders.workers.pool import on_cluster
        from groundlink.imagery.stored_pairs import (
            PairOfFiles,
            file_under,
            require_fileable,
            stored_pair,
        )

        if (id is None) == (post is None) or (id and pre):
            raise UsageError("Give either --pre and --post, or the --id of a stored scene.")
        mapper = self._mapper(runs, options)
        store = mapper.store
        require_outputs([(out, ("tif", "tiff"))], (pre, post), self._location)
        with on_cluster(ray):
            if post is not None:
                return mapper.map(PairOfFiles(store, pre, post, event).file, pre, post, out)
            mapper.require_own_images()
            pair = stored_pair(store.snapshot(), str(id))
            require_fileable(store.snapshot(), pair, event)
            file = partial(file_under, store, pair, event)
            return mapper.map(file, *pair.files(store.snapshot()), out)

    def damage_predict_all(
        self,
        where: str = "true",
        *,
        out: StrPath | None = None,
        runs: str | Sequence[str] = (),
        ray: str | None = None,
        **options: Any,
    ) -> DamageMaps:
        """Map each stored pair that meets `where`, as `damage_predict` does. A rerun resumes.

        `out` is a folder for the maps' files.
        """
        import pyarrow as pa

        from groundlink.encoders.workers.pool import on_cluster

        mapper, at = self._mapper(runs, options), self._snapshot()
        mapper.require_own_images()
        if out:
            require_outside(self._location, out)
        chosen = pa.table({"id": at.database.assets_where(where)})
        scenes = at.query(_SCENES, [mapper.inputs == "post"], chosen=chosen)[0].to_pylist()
        if not scenes:
            raise UsageError("No stored pair meets that condition. Ingest pairs, or widen --where.")
        with on_cluster(ray):
            return mapper.map_stored(at, scenes, out)

    def _mapper(self, runs: str | Sequence[str], options: dict[str, Any]) -> _Mapper:
        from groundlink.imagery.inference import require_ensemble
        from groundlink.imagery.run_graphs import StoredModel

        models = [StoredModel(self._snapshot(), run) for run in self._damage_runs(runs)]
        require_ensemble(models)
        return _Mapper(self._store(), models, _Options(**options))


class _Mapper:
    def __init__(self, store: Store, models: Sequence[RunnableModel], options: _Options) -> None:
        self.store, self._models, self._options = store, models, options
        self._cards = [model.card for model in models]
        self._runs = [str(card.run) for card in self._cards]
        self._method = "+".join(card.network for card in self._cards)
        self.inputs = self._cards[0].inputs
        self._settings = _settings_of(options)

    def require_own_images(self) -> None:
        if self.inputs == "optical-sar":
            raise UsageError(
                "This model reads two images from after the event, and a stored pair is not that. "
                "Give the optical file as --pre and the SAR file as --post."
            )

    def id_for(self, pair: StoredPair) -> str:
        from groundlink.imagery.stored_maps import map_id

        return map_id("damage", pair, self._runs, self._method, self._settings)

    def map_stored(self, at: Snapshot, scenes: Sequence[str], out: StrPath | None) -> DamageMaps:
        from groundlink.imagery.stored_pairs import file_under, stored_pair

        done = set(at.query("select id from maps where latest")[0].to_pylist())
        maps, failed = [], []
        for number, scene in enumerate(scenes, start=1):
            pair = stored_pair(at, scene)
            id = self.id_for(pair)
            stem = re.sub(r"\W+", "-", scene)[:_LONGEST_STEM]
            file = Path(out, f"{stem}-{id}.tif") if out else None
            if id in done and (file is None or file.exists()):
                continue
            log.info(f"Mapping {number:,} of {len(scenes):,}: {scene!r}")
            try:
                maps.append(
                    self.map(partial(file_under, self.store, pair, None), *pair.files(at), file)
                )
            except EvidenceError as error:
                failed.append(Failure(scene, str(error)))
        unchanged = len(scenes) - len(maps) - len(failed)
        return DamageMaps(maps, sum(one.buildings for one in maps), unchanged, failed)

    def map(
        self,
        file: Callable[[], StoredPair],
        pre: StrPath | None,
        post: StrPath,
        out: StrPath | None,
    ) -> DamageMap:
        """`file` puts the scene in the store. It waits for the map, so a failure adds nothing."""
        from groundlink.imagery.scenes.mapping import map_scene
        from groundlink.imagery.stored_maps import legend_of, save_map

        legend = legend_of(self._cards[0].taxonomy)
        with tempfile.TemporaryDirectory(prefix="groundlink-") as folder:
            target = out or Path(folder, "map.tif")
            made = map_scene(self._models, pre, post, target, **asdict(self._options))
            pair = file()
            id = save_map(
                self.store,
                "damage",
                made.out,
                pair,
                self._method,
                settings=self._settings,
                # Classes with no severity, such as fields and craters, are not buildings.
                buildings=made.buildings if any(entry.severity for entry in legend) else None,
                legend=legend,
                models=self._cards,
                cautions=made.cautions,
            )
        counts = Counter(made.buildings["class"].to_pylist())
        stored = self.store.snapshot().query("select max(event) from maps where id = ?", [id])
        return DamageMap(
            out=str(made.out) if out else None,
            buildings_file=str(made.buildings_file) if out else None,
            buildings=len(made.buildings),
            classes={entry.name: counts[entry.name] for entry in legend},
            ungraded=counts[None],
            map=id,
            asset=pair.id,
            event=stored[0][0].as_py(),
            runs=self._runs,
            trained_on=sorted({event for card in self._cards for event in card.events}),
            cautions=list(made.cautions),
            runtime=made.runtime,
        )


def _settings_of(options: _Options) -> dict[str, Any]:
    """All that changes a map. Footprints count by their bytes, so an edit maps anew."""
    settings = asdict(options)
    del settings["device"]
    if options.footprints is not None:
        path = Path(options.footprints)
        with reading(path):
            parts = (".dbf", ".prj") if path.suffix.lower() == ".shp" else ()
            files = [path, *filter(Path.exists, map(path.with_suffix, parts))]
            settings["footprints"] = {file.name: file_sha256(file) for file in files}
    return settings
