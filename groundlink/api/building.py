"""From sources to a store that can be searched."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from groundlink.api.base import StrPath
from groundlink.api.learning import Learning, TrainReport
from groundlink.api.linking import labelled_count
from groundlink.api.reviewing import note_outdated_heads
from groundlink.core.errors import NothingToTrainError, UsageError, one_of
from groundlink.core.records import MODALITIES, Failure
from groundlink.curate.segments import cut_recordings
from groundlink.store.marks import are_few
from groundlink.store.store import is_vacant

if TYPE_CHECKING:
    from groundlink.curate.bundles import BundleReport
    from groundlink.curate.recordings import SegmentReport
    from groundlink.curate.transcription import TranscribeReport
    from groundlink.encoders.cache import EncodeReport
    from groundlink.ingest.pipeline import IngestReport

_GROWTH_BEFORE_RETRAINING = 1.5


@dataclass(frozen=True)
class IndexReport:
    indexed: int  # Vectors added, over all routes, settings and rankers.
    snapshot: int


@dataclass(frozen=True)
class BuildReport:
    """The stages after `ingest` are None in a dry run."""

    ingest: IngestReport
    failed: list[Failure]
    encode: EncodeReport | None = None
    bundle: BundleReport | None = None
    train: TrainReport | None = None
    index: IndexReport | None = None
    segment: SegmentReport | None = None
    transcribe: TranscribeReport | None = None  # Only on request.


class Building(Learning):
    def build(
        self,
        *sources: StrPath,
        retrain: bool = False,
        transcribe: bool = False,
        encoders: Mapping[str, str] | None = None,
        preset: str | None = None,
        precision: str = "auto",
        device: str = "auto",
        ray: str | None = None,
        **ingest_options: Any,
    ) -> BuildReport:
        """Ingest, segment, encode, bundle, train and index. A rerun does only new work.

        `ray` is the address of a Ray cluster to run the encoders on.
        """
        from groundlink.curate import transcription
        from groundlink.encoders.cache import name_encoders
        from groundlink.encoders.presets import with_preset
        from groundlink.encoders.registry import DEFAULT_ENCODERS
        from groundlink.encoders.workers.pool import on_cluster

        named = name_encoders(with_preset(preset, encoders))
        names = DEFAULT_ENCODERS | {m: e.name for m, e in named.items()}
        encoders = {str(modality): name for modality, name in names.items()}
        with on_cluster(ray):
            ingested = self.ingest(*sources, **ingest_options)
            if ingest_options.get("dry_run"):
                return BuildReport(ingested, ingested.failed)
            heard = None
            if transcribe:
                heard = transcription.transcribe(self._store(), None, None, None, device)
            segmented = self._curate(None, encoders, precision, device)
            encoded = self.encode(encoders=encoders, precision=precision, device=device)
        bundled = self.bundle()
        if not are_few(self._snapshot(), bundled.split):
            # Splitting rewrote these rows. Seeing to them now keeps the next small build quick.
            self.encode(encoders=encoders, precision=precision, device=device)
        trained = self._train_if_due(encoders, retrain)
        note_outdated_heads(self._snapshot())
        stages = (ingested, heard, segmented, encoded, bundled)
        failed = [failure for stage in stages if stage for failure in stage.failed]
        return BuildReport(
            ingested, failed, encoded, bundled, trained, self.index(), segmented, heard
        )

    def ingest(
        self,
        *sources: StrPath,
        event: str | None = None,
        kind: str | None = None,
        link: bool = False,
        dry_run: bool = False,
        mapping: StrPath | None = None,
        download: bool = False,
    ) -> IngestReport:
        """Add manifests, files, folders, feeds or data sets, making the store if need be."""
        from groundlink.ingest.pipeline import ingest

        if not sources:
            raise UsageError("Name at least one manifest, file or folder to ingest.")
        # A folder with something in it is a store, or is refused before the sources are read.
        is_new = self._opened is None and is_vacant(self._location)
        store = None if is_new else self._store(create=not dry_run)
        report = ingest(
            store,
            [os.fspath(source) for source in sources],
            event=event,
            kind=kind,
            link=link,
            dry_run=dry_run,
            mapping=None if mapping is None else os.fspath(mapping),
            download=download,
            make_store=lambda: self._store(create=True),
        )
        if not dry_run:
            cut_recordings(self._store())
        return report

    def encode(
        self,
        modalities: Sequence[str] = (),
        *,
        encoders: Mapping[str, str] | None = None,
        preset: str | None = None,
        precision: str = "auto",
        device: str = "auto",
        ray: str | None = None,
    ) -> EncodeReport:
        """Fill the feature cache for these modalities, or for all.

        `encoders` names an encoder for a modality in place of the preset's, or the default.
        `ray` is the address of a Ray cluster to run the encoders on.
        """
        from groundlink.curate.frames import CachedEncoder, pool_frames
        from groundlink.encoders.cache import fill_cache, name_encoders
        from groundlink.encoders.presets import with_preset
        from groundlink.encoders.registry import DEFAULT_ENCODERS, get_encoder
        from groundlink.encoders.workers.pool import on_cluster

        modalities = [modalities] if isinstance(modalities, str) else modalities
        wanted = [one_of(name, MODALITIES, "modality") for name in modalities or MODALITIES]
        named = name_encoders(with_preset(preset, encoders))
        chosen = {m: named.get(m) or get_encoder(DEFAULT_ENCODERS[m]) for m in wanted}
        cut_recordings(self._store())
        with on_cluster(ray):
            started, pooled = time.perf_counter(), 0
            if "video" in chosen:
                pooled = pool_frames(
                    CachedEncoder(self._store(), chosen["video"], precision.lower(), device)
                )
            report = fill_cache(self._store(), chosen, precision, device)
        # To `fill_cache`, the segments that were just pooled look cached.
        report.encoded += pooled
        report.cached = max(0, report.cached - pooled)
        report.by_modality += Counter(video=pooled)
        report.seconds = time.perf_counter() - started
        return report

    def bundle(
        self,
        *,
        by: str | None = None,
        cell_km: float | None = None,
        hold_out: Sequence[str] = (),
        seed: int = 0,
    ) -> BundleReport:
        """Split new evidence, with related assets kept together, and compose bundles of it.

        `by` "event" also keeps each event whole, and "place" each square of `cell_km`. Events in
        `hold_out` go wholly to test. The store remembers all three for later evidence.
        """
        from groundlink.curate.bundles import bundle
        from groundlink.curate.split_rules import amended_rule
        from groundlink.curate.splits import adopt_rule

        adopt_rule(self._store(), amended_rule(self._snapshot(), by, cell_km, hold_out))
        return bundle(self._store(), seed)

    def index(self) -> IndexReport:
        """Build or extend the indexes of the link ranker, and of the latest type runs."""
        from groundlink.retrieval.indexing import extend_indexes

        snapshot = self._snapshot()
        indexed = extend_indexes(snapshot)
        self._warm = None
        return IndexReport(indexed, snapshot.number)

    def _curate(
        self, ids: Sequence[str] | None, encoders: Mapping[str, str], precision: str, device: str
    ) -> SegmentReport:
        from groundlink.curate.frames import CachedEncoder
        from groundlink.curate.recordings import curate_recordings
        from groundlink.encoders.registry import get_encoder

        pictures, words = (
            CachedEncoder(self._store(), get_encoder(encoders[modality]), precision.lower(), device)
            for modality in ("video", "text")
        )
        return curate_recordings(self._store(), ids, pictures, words)

    def _train_if_due(self, encoders: Mapping[str, str], retrain: bool) -> TrainReport:
        from groundlink.encoders.cache import choose_spaces
        from groundlink.store.runs import find_run

        snapshot = self._snapshot()
        last = find_run(snapshot, "link")
        if (
            last
            and not retrain
            and last.spaces == choose_spaces(snapshot, encoders)
            and labelled_count(snapshot) < _GROWTH_BEFORE_RETRAINING * last.examples
        ):
            reason = f"{last.id} is current: the labelled evidence has not grown by half since."
            return TrainReport(run=None, skipped=reason)
        try:
            return self.train("link", encoders=encoders)
        except NothingToTrainError as error:
            return TrainReport(run=None, skipped=f"{error} Search works without it, zero-shot.")
