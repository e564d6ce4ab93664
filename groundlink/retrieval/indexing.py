"""Saving all that searches of the newest snapshot would otherwise work out."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from groundlink.core.errors import ModelError, UsageError
from groundlink.core.records import ROUTES, SETTINGS, Route, Setting
from groundlink.retrieval.channels import Channel
from groundlink.retrieval.edition import Edition
from groundlink.retrieval.engine import Engine
from groundlink.retrieval.pool import Embedding, Pool
from groundlink.retrieval.surveys import SMALL_LAYER, survey_name
from groundlink.store.runs import find_run
from groundlink.store.snapshot import Snapshot

_GROUND_ROUTES = ROUTES[:3]
_SURVEYED: list[tuple[Route, Setting]] = [
    *product(_GROUND_ROUTES, SETTINGS),
    ("text", "siav"),
    ("scenes", "siav"),
]


def extend_indexes(snapshot: Snapshot) -> int:
    """Returns how many vectors were new."""
    engine, new = Engine(snapshot), 0
    linked = engine.edition(engine.spaces(engine.run_for("link", "siav")))
    for edition, learnt in _editions(engine).items():
        edition.settle()
        channels = [*edition.channels.values(), *_learnt_channels(edition, learnt)]
        new += sum(edition.save_vectors(channel) for channel in channels)
        in_use = {channel.file for channel in channels}
        if edition is linked:
            # Without its encoder a search by the link ranker says so, and `nearest` still works.
            with suppress(ModelError, UsageError):
                in_use |= set(_save_surveys(engine, edition))
        edition.publish(in_use)
    return new


def unindexed_assets(snapshot: Snapshot) -> set[str]:
    """Those whose vectors a search must read from the tables."""
    lacking: set[str] = set()
    for edition, learnt in _editions(Engine(snapshot)).items():
        channels = [*edition.channels.values(), *_learnt_channels(edition, learnt)]
        for layer, channel in product(edition.layers, channels):
            for route in () if layer.saved_vectors(channel) else channel.routes:
                sheet = layer.sheet(route)
                rows = layer.standing(route) & edition.lacks(channel, sheet)
                lacking.update(sheet.columns["asset"].filter(rows).to_pylist())
    return lacking


def _editions(engine: Engine) -> dict[Edition, dict[Setting, Embedding]]:
    """For the link ranker, for each set of imported vectors, and for the latest type runs."""
    imported = engine.snapshot.read("spaces", ["modality", "encoder"], where="model = 'imported'")
    named = [engine.spaces_with(row["modality"], row["encoder"]) for row in imported.to_pylist()]
    editions: dict[Edition, dict[Setting, Embedding]] = {
        engine.edition(spaces): {} for spaces in (engine.spaces_with("photo", None), *named)
    }
    for setting in SETTINGS:
        if run := find_run(engine.snapshot, "type", setting=setting):
            editions.setdefault(engine.edition(run.spaces), {})[setting] = engine.ranker(
                run
            ).embedding
    return editions


def _learnt_channels(edition: Edition, learnt: dict[Setting, Embedding]) -> Iterator[Channel]:
    for (setting, embedding), route in product(learnt.items(), _GROUND_ROUTES):
        yield from Pool(edition, route, setting, embedding).channels


def _save_surveys(engine: Engine, edition: Edition) -> Iterator[str]:
    """A small layer beside others is left: a search judges it in a moment."""
    ranker = engine.link_ranker(engine.run_for("link", "siav"))
    for route, setting in _SURVEYED:
        pool = Pool(edition, route, setting, ranker.embedding)
        for i, layer in enumerate(pool.layers if len(pool) else ()):
            is_due = len(pool.layers) == 1 or len(pool.sheets[i]) > SMALL_LAYER
            if is_due and (arrays := ranker.survey(pool).unsaved(pool, i)):
                layer.save(survey_name(pool), arrays)
        yield survey_name(pool)
