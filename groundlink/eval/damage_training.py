"""From a store's labelled scenes to a saved and validated damage run."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from groundlink.core.damage_classes import DamageTaxonomy
from groundlink.core.errors import NothingToTrainError, UsageError, one_of
from groundlink.core.progress import log
from groundlink.curate.splits import split_newcomers
from groundlink.eval.damage import score_tiles, summary
from groundlink.imagery.datasets import Tiles
from groundlink.imagery.examples import Example, Examples, list_examples, with_overlap
from groundlink.imagery.model import USUAL_PIXEL_METRES, DamageModel, ModelCard
from groundlink.imagery.networks.registry import list_networks
from groundlink.imagery.protocols import Partition, Protocol, partition, settle_protocol
from groundlink.imagery.runs import save_model
from groundlink.imagery.training.settings import TrainingSettings, settle
from groundlink.media.ground import areas_m2, from_wkt
from groundlink.store.folder import CACHE
from groundlink.store.runs import Run
from groundlink.store.snapshot import Snapshot
from groundlink.store.store import Store
from groundlink.store.withdrawn import Withdrawn

CHECKPOINTS = f"{CACHE}/checkpoints"

_RANGES = {"overlap": (0, 1), "cell_km": (0.01, 10_000)}
_UNSPLIT = "select count(*) from masks where event is not null and split is null"


@dataclass(frozen=True)
class DataSettings:
    taxonomy: str | None = None
    inputs: str = "both"
    where: str | None = None
    protocol: str | None = None
    hold_out: str | None = None
    cell_km: float = Protocol.cell_km
    overlap: float = 0.25  # Of a large scene's training windows. WD-CD found this best.


@dataclass(frozen=True)
class Plan:
    snapshot: Snapshot
    settings: TrainingSettings
    data: DataSettings
    protocol: Protocol
    examples: Examples
    parts: Partition
    purged: set[str]  # The withdrawals that had been purged when it was made.

    def tiles(self, examples: Sequence[Example]) -> Tiles:
        return Tiles(self.snapshot, replace(self.examples, all=list(examples)))

    @property
    def key(self) -> str:
        """Equal only for plans that train in the same way on the same bytes."""
        sides = [
            [
                (e.id, e.crop, *(file and file.sha256 for file in (e.post, e.earlier)), truth)
                for e in side
                for truth in [e.truth and (e.truth.file.sha256, e.truth.classes)]
            ]
            for side in (self.parts.train, self.parts.val, self.parts.unlabelled)
        ]
        said = (replace(self.settings, device=""), self.data, self.examples.taxonomy, sides)
        return hashlib.sha256(ascii(said).encode()).hexdigest()[:24]


def settings_from(given: Mapping[str, Any]) -> tuple[TrainingSettings, DataSettings]:
    training, data = ([f.name for f in fields(kind)] for kind in (TrainingSettings, DataSettings))
    offered = ["model" if name == "network" else name for name in (*training, *data)]
    named = {one_of(name, offered, "setting"): value for name, value in given.items()}
    for name, value in named.items():
        if name in _RANGES:
            least, most = _RANGES[name]
            if type(value) not in (int, float) or not least <= value <= most:
                raise UsageError(f"The setting {name} is {value!r}. Give {least} to {most:,}.")
        elif name in (*data, "model", "device") and not isinstance(value, str):
            raise UsageError(f"The setting {name} is {value!r}. Give it as text, in quotes.")
    settings = TrainingSettings(**{name: named[name] for name in training if name in named})
    network = one_of(named.get("model", settings.network), list_networks(), "network")
    chosen = DataSettings(**{name: named[name] for name in data if name in named})
    return settle(replace(settings, network=network)), chosen


def plan_run(store: Store, settings: TrainingSettings, data: DataSettings) -> Plan:
    """Labelled scenes that have an event but no split are given one first."""
    from groundlink.imagery.training.strategy import UnlabelledStrategy, strategy_named

    if store.snapshot().query(_UNSPLIT)[0][0].as_py():
        split_newcomers(store, seed=0)
    snapshot = store.snapshot()
    purged = _purged(snapshot)
    protocol = settle_protocol(snapshot, data.protocol, data.hold_out, data.cell_km)
    examples = list_examples(snapshot, data.taxonomy, data.inputs, data.where)
    if unsplit := sum(example.split is None for example in examples.labelled):
        note = f"Left out: {unsplit:,} tiles with no split. Give them an event or a split."
        examples = replace(examples, notes=[*examples.notes, note])
    parts = partition(snapshot, examples.all, protocol, Tiles(snapshot, examples).areas)
    if not parts.train:
        raise NothingToTrainError(
            " ".join(["No labelled tile is left to train on.", *examples.notes, "Ingest more."])
        )
    _require_a_class(parts.train, examples.taxonomy)
    if not issubclass(strategy_named(settings.strategy), UnlabelledStrategy):
        parts = replace(parts, unlabelled=[])
    return Plan(snapshot, settings, data, protocol, examples, parts, purged)


def _require_a_class(examples: Sequence[Example], taxonomy: DamageTaxonomy) -> None:
    """A mapping that misspells its categories would otherwise teach nothing but background."""
    named = {
        (e.truth.taxonomy, name) for e in examples if e.truth for name in e.truth.classes.values()
    }
    if not any(taxonomy.class_id(*pair) for pair in named):
        raise NothingToTrainError(
            f"The masks hold {', '.join(sorted({name for _, name in named}))}, all of which are "
            f"background in {taxonomy.name}. Choose another --taxonomy, or ingest them with a "
            "mapping in the names that `groundlink damage taxonomies` lists."
        )


def train_run(store: Store, plan: Plan, marks: Mapping[str, Any] | None = None) -> Run:
    """Resumes a run of the same plan that was interrupted. `marks` join the run's settings."""
    from groundlink.imagery.training.trainer import train

    parts, taxonomy = plan.parts, plan.examples.taxonomy
    labelled = _assets_of([*parts.train, *parts.val])
    assets = labelled | _assets_of(parts.unlabelled)
    validation = plan.tiles(parts.val)
    log.info("Training on %d tiles, with %d to validate.", len(parts.train), len(parts.val))
    with _checkpoint(store, plan) as checkpoint:
        trained = train(
            plan.settings,
            len(taxonomy.classes),
            plan.tiles(with_overlap(parts.train, plan.data.overlap)),
            validation,
            plan.tiles([replace(example, truth=None) for example in parts.unlabelled]),
            checkpoint,
        )
        events = tuple(sorted({example.event for example in parts.train if example.event}))
        card = ModelCard(
            trained.used.network,
            trained.used.size,
            taxonomy.name,
            taxonomy.classes,
            plan.examples.inputs,
            events,
            **_imagery_of(plan.snapshot, parts.train),
        )
        model = DamageModel(trained.network, card)
        if parts.val:
            scores = summary(score_tiles([model], validation))
            model = replace(model, card=replace(card, scores=scores))
        recorded = {
            **asdict(trained.used),
            "protocol": asdict(plan.protocol),
            "where": plan.data.where,
            "overlap": plan.data.overlap,
            "shots": [example.id for example in parts.shots],
            "unlabelled": sorted(assets - labelled),
            "steps_taken": trained.steps,
            "seconds": round(trained.seconds, 1),
            "plan": plan.key,
            **(marks or {}),
        }
        return save_model(store, model, plan.snapshot.number, recorded, assets, len(parts.train))


def _imagery_of(snapshot: Snapshot, examples: Sequence[Example]) -> dict[str, Any]:
    """The card's `sensors` and `pixel_metres`. A tile with no place is taken to be a usual one."""
    columns, ids = ["sensor", "footprint", "width", "height"], [example.id for example in examples]
    rows = snapshot.read("assets", columns, matching=("id", ids))
    metres = np.sqrt(areas_m2(from_wkt(rows["footprint"])) / rows["width"] / rows["height"])
    known = metres[metres > 0].tolist()
    if 0 < len(known) < len(metres):
        known += USUAL_PIXEL_METRES
    sensors = set(rows["sensor"].to_pylist())
    return {
        "sensors": () if None in sensors else tuple(sorted(sensors)),
        "pixel_metres": (min(known), max(known)) if known else None,
    }


def _assets_of(examples: Sequence[Example]) -> set[str]:
    return {id_ for example in examples for id_ in (example.id, *example.partners)}


@contextmanager
def _checkpoint(store: Store, plan: Plan) -> Iterator[Path]:
    """A purge empties the cache, and with it what was learnt. No later checkpoint may stay."""
    name = f"{CHECKPOINTS}/{plan.key}"
    folder = store.folder.path(name)
    done = False
    try:
        with store.folder.writing():
            with store.folder.lock():
                if _purged(store.snapshot()) - plan.purged:
                    raise UsageError("Evidence was purged just now. Run the command again.")
                folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock", blocking=False):
                yield folder / "state.pt"
        done = True
    except Timeout as error:
        raise UsageError("This very run is being trained already. Wait for it.") from error
    finally:
        with store.folder.lock():  # A purge that is under way ends first.
            if done or _purged(store.snapshot()) - plan.purged:
                store.folder.remove([name])


def _purged(snapshot: Snapshot) -> set[str]:
    return {each.id for each in Withdrawn.of(snapshot).all if each.purged_at}
