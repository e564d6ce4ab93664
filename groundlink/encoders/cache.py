"""Filling the store's feature cache, so that each input is encoded once."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from groundlink.core.errors import EvidenceError, ModelError, UsageError, one_of
from groundlink.core.features import Space, Spaces
from groundlink.core.progress import progress
from groundlink.core.records import MODALITIES, Failure, Modality
from groundlink.encoders.backlog import HASHES, Backlog, Need
from groundlink.encoders.models.texture import TEXTURE
from groundlink.encoders.pipeline import Item, encode_items, resolve_precision
from groundlink.encoders.registry import DEFAULT_ENCODERS, EncoderSpec, get_encoder
from groundlink.store.commit import Commit
from groundlink.store.locator import Locator
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.tables import values_in
from groundlink.store.vectors import feature_rows

Input = dict[str, Any]

# A job that is stopped loses at most this much work.
COMMIT_SECONDS = 10.0

_INPUTS_AT_ONCE = 30_000


@dataclass
class EncodeReport:
    """Counts are of distinct inputs: equal bytes under two names count once."""

    encoded: int = 0
    cached: int = 0
    failed: list[Failure] = field(default_factory=list)
    seconds: float = 0.0
    by_modality: Counter[str] = field(default_factory=Counter)  # Of those encoded.
    snapshot: int = 0


def name_encoders(names: Mapping[str, str]) -> dict[Modality, EncoderSpec]:
    """The encoders that a user named, by modality."""
    chosen = {one_of(m, MODALITIES, "modality"): get_encoder(name) for m, name in names.items()}
    for modality, spec in chosen.items():
        if modality not in spec.modalities:
            raise UsageError(
                f"{spec.name} does not encode {modality}, only {', '.join(spec.modalities)}. "
                "Choose another encoder."
            )
    return chosen


def space_of(spec: EncoderSpec) -> Space:
    return Space(spec.space, spec.name, spec.dim)


def imported_encoder(name: str, dim: int) -> EncoderSpec:
    """What stands for vectors that were computed elsewhere. It can encode nothing."""
    return EncoderSpec(name, "imported", "", dim, "", towers={})


def encoder_of(space: Space) -> EncoderSpec:
    """The installed encoder that makes vectors of this very space."""
    if (imported := imported_encoder(space.encoder, space.dim)).space == space.id:
        return imported
    spec = get_encoder(space.encoder)
    if spec.space != space.id:
        raise ModelError(
            f"The store's {space.encoder} vectors come from other weights or preprocessing than "
            "the installed encoder has. Run `groundlink build STORE --retrain` to renew them."
        )
    return spec


def choose_spaces(snapshot: Snapshot, names: Mapping[str, str] | None = None) -> Spaces:
    """For each modality the named encoder, else the default, unless only others are cached."""
    spaces = {m: space_of(get_encoder(name)) for m, name in DEFAULT_ENCODERS.items()}
    used = snapshot.read("spaces", ["modality", "space", "encoder", "dim", "added"])
    for modality in MODALITIES:
        cached = [
            Space(row["space"], row["encoder"], row["dim"])
            for row in used.sort_by("added").to_pylist()
            if row["modality"] == modality
        ]
        if cached and spaces[modality] not in cached:
            spaces[modality] = cached[-1]
    names = dict(names or {})
    for row in snapshot.read("spaces", where="model = 'imported'").to_pylist():
        if names.get(row["modality"]) == row["encoder"]:
            spaces[row["modality"]] = Space(row["space"], names.pop(row["modality"]), row["dim"])
    return spaces | {m: space_of(spec) for m, spec in name_encoders(names).items()}


def fill_cache(
    store: Store, encoders: Mapping[Modality, EncoderSpec], precision: str, device: str
) -> EncodeReport:
    """Encode what the cache lacks. Under "auto", a vector of any precision counts as cached."""
    started, report = time.perf_counter(), EncodeReport()
    jobs = [
        _Job(store, spec, [m for m in encoders if encoders[m] == spec], precision, device, report)
        for spec in {spec.space: spec for spec in encoders.values()}.values()
    ]
    if "satellite" in encoders:
        jobs.append(_TextureJob(store, TEXTURE, ["satellite"], "auto", "cpu", EncodeReport()))
    backlog = Backlog(store.snapshot(), [job.need for job in jobs])
    for job in jobs:
        job.run(backlog)
    backlog.clear(but={content for job in jobs for content in job.left})
    report.seconds = time.perf_counter() - started
    report.snapshot = store.snapshot().number
    return report


class _Job:
    """One encoder's share of the work. It computes without the lock, and commits as it goes."""

    def __init__(
        self,
        store: Store,
        spec: EncoderSpec,
        modalities: list[Modality],
        precision: str,
        device: str,
        report: EncodeReport,
    ) -> None:
        self._store, self._spec, self._modalities, self._report = store, spec, modalities, report
        self.need, self._device = Need(modalities, spec.space, precision.lower()), device
        self.left: set[str] = set()  # The contents that it tried and did not store.
        self._precision = resolve_precision(spec, self.need.precision, device)
        self._done: list[tuple[Input, np.ndarray]] = []
        self._failed: list[tuple[Input, str]] = []
        self._committed = 0.0

    def run(self, backlog: Backlog) -> None:
        if not (total := backlog.total(self.need)):
            return
        missing = backlog.missing(self.need)
        self._report.cached += total - len(missing)
        self._committed = time.monotonic()
        try:
            with progress(f"Encoding with {self._spec.name}", len(missing)) as step:
                for start in range(0, len(missing), _INPUTS_AT_ONCE):
                    inputs = missing.slice(start, _INPUTS_AT_ONCE).to_pylist()
                    self._encode(list(self._locate(backlog.snapshot, inputs)), step)
        except KeyboardInterrupt:
            self._commit()
            raise
        self._commit()

    def _encode(self, located: list[tuple[Input, Item]], step: Callable[[int], None]) -> None:
        inputs, items = [entry for entry, _ in located], [item for _, item in located]
        stream = encode_items(self._spec, items, precision=self._precision, device=self._device)
        with closing(stream):
            for batch in stream:
                self._done += zip((inputs[i] for i in batch.indices), batch.vectors, strict=True)
                self._failed += ((inputs[i], why) for i, why in batch.failures.items())
                step(len(batch.indices) + len(batch.failures))
                is_due = time.monotonic() - self._committed > COMMIT_SECONDS
                if is_due or len(self._done) >= _INPUTS_AT_ONCE:
                    self._commit()

    def _locate(self, snapshot: Snapshot, inputs: list[Input]) -> Iterator[tuple[Input, Item]]:
        locator = Locator(snapshot)
        for entry in inputs:
            origin = entry["origin"]
            if entry["modality"] == "text":
                yield entry, Item("text", None, text=origin["text"])
                continue
            try:
                path = locator.refer(entry["content"], origin["path"], origin["linked"])
                yield entry, Item(entry["modality"], path, entry["part"])
            except EvidenceError as error:
                self._failed.append((entry, error.reason))

    def _commit(self) -> None:
        with self._store.commit("encode") as commit:
            self._register_space(commit)
            live = _live_contents(commit.base, [e for e, _ in (*self._done, *self._failed)])
            done = [(e, vector) for e, vector in self._done if e["content"] in live]
            failed = [(e, reason) for e, reason in self._failed if e["content"] in live]
            keys, vectors = [(e["content"], e["part"]) for e, _ in done], [v for _, v in done]
            commit.put("features", feature_rows(self._spec.space, self._precision, keys, vectors))
            commit.end("errors", [self._error_key(entry) for entry, _ in done])
            record_errors(
                commit,
                [self._error_key(e) | {"asset": e["asset"], "reason": why} for e, why in failed],
            )
        self.left |= {e["content"] for e, _ in self._done} - live
        self.left |= {e["content"] for e, _ in self._failed}
        self._report.encoded += len(done)
        self._report.by_modality.update(entry["modality"] for entry, _ in done)
        self._report.failed += [Failure(_source(entry), reason) for entry, reason in failed]
        self._done, self._failed, self._committed = [], [], time.monotonic()

    def _register_space(self, commit: Commit) -> None:
        spec = self._spec
        known = commit.base.read("spaces", ["modality"], matching=("space", [spec.space]))
        described = {"encoder": spec.name, "model": spec.model, "revision": spec.revision}
        commit.put(
            "spaces",
            [
                described | {"space": spec.space, "modality": modality, "dim": spec.dim}
                for modality in self._modalities
                if modality not in known["modality"].to_pylist()
            ],
        )

    def _error_key(self, entry: Input) -> dict[str, str]:
        return {"stage": f"encode {self._spec.name}", "source": _source(entry)}


class _TextureJob(_Job):
    """Textures accompany the satellite encoder's vectors, and are no space for a user to choose."""

    def _register_space(self, commit: Commit) -> None:
        return

    def _commit(self) -> None:
        self.left |= {entry["content"] for entry, _ in self._failed}
        self._failed = []  # An unreadable scene is reported once, by that encoder.
        super()._commit()


def record_errors(commit: Commit, errors: list[dict[str, Any]]) -> None:
    """An input that fails again for the same reason keeps the row that it has."""
    columns = ["stage", "source", "reason"]
    known = commit.base.read("errors", columns, matching=("source", [e["source"] for e in errors]))
    seen = {tuple(row.values()) for row in known.to_pylist()}
    news = [error for error in errors if tuple(error[name] for name in columns) not in seen]
    commit.put("errors", [error | {"failed_at": commit.time} for error in news])


def _source(entry: Input) -> str:
    if entry["modality"] == "text":
        return f"the text of {entry['asset']}"
    path = entry["origin"]["path"]
    return f"{path} ({entry['modality']} of {entry['id']})" if entry["part"] else path


def _live_contents(snapshot: Snapshot, inputs: Sequence[Input]) -> set[str]:
    """What these inputs' assets hold now: some may have been edited or withdrawn meanwhile."""
    ids = [entry["asset"] for entry in inputs]
    return values_in(snapshot.read("assets", HASHES, matching=("id", ids)), HASHES)
