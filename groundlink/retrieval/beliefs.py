"""Which event each observation shows, by its content, its place and time, and its filing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from groundlink.core.features import Features, Spaces, softmax
from groundlink.core.records import Role
from groundlink.fusion.link_head import NEW_EVENT_SHARE, EventModel, Examples, LinkHead, Views
from groundlink.fusion.link_newcomers import MOST_ANCHORS, Newcomers
from groundlink.retrieval.extents import Extents
from groundlink.retrieval.facts import Facts
from groundlink.retrieval.hazards import HazardModel
from groundlink.retrieval.views import SCENE_ROLES, views_of

_LIKELIEST = 8  # The events that are kept for each observation.
_CONTENT_ERRS = 0.02  # However sure it is.
_ODDS_INSIDE = 300.0
_NEW_SHARE_WITH_CLUSTER = 0.8
_HAZARD_ERRS = 0.2
_EMPTY_EVENTS = 0.05  # The odds of all the events that have no evidence, against a new one.
_GROUND_PICTURES = ("photo", "frames", "video")
_GROUND_ROLES: tuple[Role, ...] = ("photo", "audio", "video", "text")

ReadExamples = Callable[[Sequence[Role]], Examples]  # All of them, with these roles at least.


@dataclass(frozen=True)
class Beliefs:
    """A row for each observation."""

    events: np.ndarray  # [n, likeliest]: positions in the judge's `events`, the likeliest first.
    chances: np.ndarray  # [n, likeliest]
    inside: np.ndarray  # [n, likeliest]: whether it lies in the event's area.
    compared: np.ndarray  # [n, likeliest]: whether the event has examples of its kind.
    new: np.ndarray  # The probability that its event is not registered.
    filed: np.ndarray  # Whether it is assigned, in which case that event is certain.
    hazards: np.ndarray  # This and the next two are its `Sights`.
    damage: np.ndarray
    junk: np.ndarray

    @classmethod
    def join(cls, parts: list["Beliefs"]) -> "Beliefs":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, rows: np.ndarray) -> "Beliefs":
        return Beliefs(*(values.take(rows, 0) for values in vars(self).values()))

    def given_cluster(self, presence: float) -> "Beliefs":
        """Where evidence of an unknown event is arriving, a query is more often of that event."""
        share = NEW_EVENT_SHARE + (_NEW_SHARE_WITH_CLUSTER - NEW_EVENT_SHARE) * presence
        boost = _odds(share) / _odds(NEW_EVENT_SHARE)
        chances, new = self.chances * np.where(self.compared, 1, boost), self.new * boost
        total = chances.sum(axis=1) + new + np.maximum(0, 1 - self.chances.sum(axis=1) - self.new)
        return replace(self, chances=chances / total[:, None], new=new / total)


@dataclass(frozen=True)
class _Side:
    """What judges scenes, or ground evidence. Neither needs the other's vectors."""

    examples: Examples
    model: EventModel
    standing: np.ndarray  # The prior odds of each event, where it cannot be compared.


def _odds(probability: Any) -> Any:
    return probability / (1 - probability)


class Judge:
    """It reads examples only when something unassigned is to be judged."""

    def __init__(
        self, spaces: Spaces, head: LinkHead, examples: ReadExamples, events: pa.Table
    ) -> None:
        events = events.sort_by("event")
        self.events = np.array(events["event"].to_pylist(), str)
        self._spaces, self._head, self._read_examples = spaces, head, examples
        self._extents = Extents(events)
        self._sides: dict[bool, _Side] = {}
        own = events["hazard"].to_pylist()
        self.zero_shot = HazardModel(spaces, [hazard for hazard in own if hazard])
        self.hazards = self.zero_shot.hazards
        self.hazards_of = np.zeros((len(own), len(self.hazards)), np.float32)
        for row, (event, hazard) in enumerate(zip(self.events, own, strict=True)):
            self.hazards_of[row] = np.equal(self.hazards, hazard) if hazard else self._shown(event)

    def _side(self, of_scenes: bool) -> _Side:
        if of_scenes not in self._sides:
            examples = self._read_examples(SCENE_ROLES if of_scenes else _GROUND_ROLES)
            empty = ~np.isin(self.events, examples.events)
            standing = np.where(empty, _EMPTY_EVENTS / max(empty.sum(), 1), 1)
            model = EventModel(self._head, examples, self.events)
            self._sides[of_scenes] = _Side(examples, model, standing)
        return self._sides[of_scenes]

    def _shown(self, event: str) -> np.ndarray:
        """The hazards of an event with none recorded: those of its photos, and else any."""
        even = np.full((1, len(self.hazards)), 1 / len(self.hazards))
        examples = self._side(of_scenes=False).examples
        photos = examples.views["photo"][examples.events == event]
        sights = self.zero_shot.look(Features.of({"photo": photos[photos.any(axis=1)]}))
        return np.vstack([even, sights.hazards]).mean(axis=0)

    def believe(
        self,
        features: Features,
        textures: Features | None,
        facts: Facts,
        newcomers: dict[str, Newcomers] | None = None,
    ) -> Beliefs:
        sights, filed = self.zero_shot.look(features), facts.event != ""
        shape = len(filed), len(self.events)
        chances, new = np.zeros(shape, np.float32), np.zeros(len(filed), np.float32)
        inside, compared = np.zeros((2, *shape), bool)
        chances[filed, np.searchsorted(self.events, facts.event[filed].astype(str))] = 1
        if len(rows := np.flatnonzero(~filed)):
            views = views_of(features, textures, self._spaces)
            views = {name: vectors[rows] for name, vectors in views.items()}
            side = self._side(of_scenes="post" in views and bool(views["post"].any()))
            ratios, compared[rows] = side.model.log_ratios(views)
            clustered = _clustered(views, newcomers or {})
            by_content = self._by_content(
                side, ratios, compared[rows], sights.hazards[rows], clustered
            )
            ruled_out, inside[rows] = self._extents.compare(facts.take(rows))
            odds, odds_new = by_content
            odds = np.where(inside[rows], (odds + _CONTENT_ERRS) * _ODDS_INSIDE, odds * ~ruled_out)
            placed = (ruled_out | inside[rows]).any(axis=1)
            total = np.where(placed, odds.sum(axis=1) + odds_new, 1)
            chances[rows], new[rows] = odds / total[:, None], odds_new / total
        events = np.argsort(-chances, axis=1, kind="stable")[:, :_LIKELIEST].astype(np.int32)
        kept = np.arange(len(filed))[:, None], events
        return Beliefs(
            events, chances[kept], inside[kept], compared[kept], new, filed, **vars(sights)
        )

    def _by_content(
        self,
        side: _Side,
        ratios: np.ndarray,
        compared: np.ndarray,
        hazards: np.ndarray,
        clustered: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of the registered events, and of a new one.

        What resembles no example is of a new event, or of one that has no examples of its kind.
        The hazard that it shows decides between those. An event with few examples leaves a cluster
        too, so a cluster takes nothing from known events, and the sum need not be 1. The lack of
        one does speak for them.
        """
        prior = (1 - NEW_EVENT_SHARE) / np.maximum(compared.sum(axis=1, keepdims=True), 1)
        logits = np.where(compared, ratios + np.log(prior), -np.inf)
        chances = softmax(np.hstack([logits, np.full((len(logits), 1), np.log(NEW_EVENT_SHARE))]))
        unlike = np.clip(chances[:, -1], 1e-9, 1 - 1e-9)
        member, prior_shift = clustered
        known = chances[:, :-1] / (1 + unlike * np.expm1(np.minimum(prior_shift, 0)))[:, None]
        # Being unlike the examples is part of being in a cluster, so it is not counted twice.
        tempered = np.sqrt(_odds(unlike) * _odds(NEW_EVENT_SHARE)) * np.exp(member.clip(-30, 30))
        odds = np.where(np.isnan(member), _odds(unlike), tempered)
        unlike = odds / (1 + odds)
        fits = _HAZARD_ERRS + (1 - _HAZARD_ERRS) * len(self.hazards) * hazards @ self.hazards_of.T
        shares = fits * side.standing * ~compared
        # Unless content has spoken against some event, a new one has only its prior odds.
        shares /= np.where(compared.any(axis=1, keepdims=True), 1, _odds(NEW_EVENT_SHARE))
        new = unlike / (1 + shares.sum(axis=1))
        return known + shares * new[:, None], new

    def newcomers(self, unassigned: Features) -> dict[str, Newcomers]:
        """From a sample of at most `MOST_ANCHORS`."""
        views = views_of(unassigned, None, self._spaces) if len(unassigned) else {}
        found = {}
        for name in [name for name in _GROUND_PICTURES if name in views]:
            side = self._side(of_scenes=False)
            known = np.flatnonzero(side.examples.views[name].any(axis=1))[:MOST_ANCHORS]
            vectors = views[name][views[name].any(axis=1)]
            if min(len(known), len(vectors)) > 1:
                ratios, compared = side.model.log_ratios({name: vectors})
                mix = softmax(np.where(compared, ratios, -np.inf)).mean(axis=0) + 1e-9
                event = np.searchsorted(self.events, side.examples.events[known])
                shares = mix[event] / np.bincount(event)[event]
                found[name] = Newcomers(side.examples.views[name][known], shares, vectors)
        return found

    def reason(self, beliefs: Beliefs, row: int, event: int | None) -> str:
        """Why a row is taken to be of this event; with None, of a new one."""
        if event is None:
            return "unlike any known event" if len(self.events) else "of no registered event"
        name = self.events[event]
        if beliefs.filed[row]:
            return f"filed under {name}"
        slot = beliefs.events[row].tolist().index(event)
        total = max(1, beliefs.chances[row].sum() + beliefs.new[row])
        chance = f"({min(beliefs.chances[row, slot] / total, 0.99):.0%} likely)"
        if beliefs.inside[row, slot]:
            return f"taken within the area of {name} {chance}"
        if beliefs.compared[row, slot]:
            return f"like the evidence filed under {name} {chance}"
        return f"possibly of {name}, which has nothing of its kind to compare with {chance}"


def _clustered(views: Views, newcomers: dict[str, Newcomers]) -> np.ndarray:
    """[2, n]: the log ratio of a new event, and the part of it that all of the unassigned share.

    By an observation's photo, else its frames. NaN and 0 where neither can be judged.
    """
    ratios, shifts = np.full((len(next(iter(views.values()))), 2), (np.nan, 0)).T
    for name in reversed(_GROUND_PICTURES):
        if name in newcomers and (rows := views[name].any(axis=1)).any():
            ratios[rows] = newcomers[name].log_ratios(views[name][rows])
            shifts[rows] = newcomers[name].prior_shift
    return np.stack([ratios, shifts])
