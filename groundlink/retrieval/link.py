"""The default ranker: the probability that a candidate and the query show the same event.

Among candidates that are about equally likely, what lies near comes first, then what shows the
query's kind of damage. Memes and screenshots come last.
"""

import threading
from dataclasses import dataclass
from functools import cache, partial
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from groundlink.core.features import Spaces
from groundlink.core.geo import distance_km
from groundlink.fusion.link_head import LinkHead
from groundlink.retrieval.affinity import FURTHEST, Affinity
from groundlink.retrieval.beliefs import Beliefs, Judge, ReadExamples
from groundlink.retrieval.blocks import Blocks
from groundlink.retrieval.facts import DAY
from groundlink.retrieval.hazards import damage_of
from groundlink.retrieval.pool import Embedding, Pool, Selection
from groundlink.retrieval.ranking import Query, Ranking, likeness_probes, mean_cosine
from groundlink.retrieval.surveys import Grounds, Judged, Survey
from groundlink.store.schema.evidence import DAYS_AFTER, USUAL_RADIUS_KM

_ANY_MATCH = 0.4  # With less chance that any candidate is of the query's event, it abstains.
_MATCH = 0.05  # A hit that is less likely is only a look-alike.
_SHORTLIST = 500
_WIDEST_EVENT_KM = 1500.0
_SAME_SPOT_KM = 0.1
_ONE_NEW_EVENT = 0.9  # That two observations of new events are of one.
# What a standard deviation of affinity adds to that, and to a candidate's log odds of being new.
_SAME_BY_AFFINITY, _NEW_BY_AFFINITY = 0.018, 0.5
# The shares of a score that order the hits within an event. Each outweighs those after it.
_JUNK, _FAR, _OTHER_DAMAGE, _UNLIKE = 0.3, 0.2, 0.02, 0.01
_UNSUITED = 0.02  # For each standard deviation of affinity, where the query's event is a guess.


class LinkRanker:
    """Only with `grounds` can it tell whether the judgements in an index are its own."""

    def __init__(
        self,
        spaces: Spaces,
        head: LinkHead,
        examples: ReadExamples,
        events: pa.Table,
        grounds: Grounds | None = None,
    ) -> None:
        self.embedding = Embedding(spaces)
        self.judge, self._grounds = Judge(spaces, head, examples, events), grounds
        self._surveys: WeakKeyDictionary[Pool, Survey] = WeakKeyDictionary()
        self._judging = threading.Lock()

    def survey(self, pool: Pool) -> Survey:
        """Made once for each pool: no query changes it."""
        if pool not in self._surveys:
            with self._judging:
                if pool not in self._surveys:
                    self._surveys[pool] = Survey(self.judge, self._grounds, pool)
        return self._surveys[pool]

    def rank(self, query: Query, pool: Pool, among: Selection, count: int) -> Ranking:
        asked = self.judge.believe(query.features, query.textures, query.facts)
        new = float(asked.new[0])
        first, second = [*asked.chances[0, :2], 0, 0][:2]
        is_known = first > max(new, second)
        event = str(self.judge.events[asked.events[0, 0]]) if is_known else None
        if len(among) == 0:
            return Ranking(among.rows[:0], np.zeros(0), str, event, abstained=True, novelty=new)
        survey, size = self.survey(pool), max(count, _SHORTLIST)
        pairs = _Pairs(self.judge, query, asked.given_cluster(survey.cluster))
        probes = likeness_probes(query, pool)
        sought = self.judge.zero_shot.probes(asked.hazards[0], pool.roles)
        affinity = Affinity.within(survey.sample, sought, probes)
        # Affinity is relative: some candidate has the most, whether or not any matches.
        rows = survey.shortlist(pool, among, pairs, size)
        judged = survey.of(pool, rows)
        abstained = pairs.chance_of_any(judged) < _ANY_MATCH
        if len(among) > size and pairs.guessed > _MATCH:
            guessable = survey.unassigned_or_under(pool, among, pairs.guesses)
            rows = np.union1d(rows, pool.nominate(guessable, affinity.probes, size))
            judged = survey.of(pool, rows)
        features = pool.features(rows)
        match, likeness = pairs.match(judged, affinity.of(features)), mean_cosine(features, probes)
        scores = (match.scores + 1e-6) * (1 - _UNLIKE * (1 - likeness))
        basis = partial(pairs.basis, judged.beliefs, match, abstained)
        return Ranking(rows, scores, basis, event, abstained, match.same, new)


@dataclass(frozen=True)
class _Match:
    """How some candidates stand to the query."""

    shared: np.ndarray  # [n, likeliest]: the probability that both are of each of its events.
    both_new: np.ndarray
    distance: np.ndarray
    same: np.ndarray  # The probability of one event, all things considered.
    scores: np.ndarray


class _Pairs:
    """One query beside the candidates of a pool."""

    def __init__(self, judge: Judge, query: Query, asked: Beliefs) -> None:
        self._judge, self._query, self._asked = judge, query, asked
        self._chances = np.zeros(len(judge.events), np.float32)
        self._chances[asked.events[0]] = asked.chances[0]
        # The events for which the query's only sign is the hazard that it seems to show.
        self.guesses = np.zeros(len(judge.events), bool)
        self.guesses[asked.events[0]] = ~(asked.compared[0] | asked.inside[0] | asked.filed[0])
        self.guessed = min(float(asked.new[0] + self._chances @ self.guesses), 1)
        self._query_reason = cache(partial(judge.reason, asked, 0))
        self._sought = (asked.hazards[0] + self._chances @ judge.hazards_of) / (2 - asked.new[0])
        self._is_placed = not np.isnan(query.facts.lon[0])

    def scores(self, judged: Judged) -> np.ndarray:
        return self.match(judged, 0.0).scores

    def match(self, judged: Judged, affinity: np.ndarray | float) -> _Match:
        beliefs = judged.beliefs
        shared = self._chances.take(beliefs.events) * beliefs.chances
        both_new = self._both_new(beliefs.new, affinity)
        same = np.minimum(shared.sum(axis=1, dtype=np.float64) + both_new, 1)
        distance = self._distances(judged.lon, judged.lat)
        same = self._weigh_place(same, distance, judged.time, beliefs.filed)
        shown = beliefs.damage * (beliefs.hazards @ self._sought)
        order = self._order(distance, shown, beliefs.junk, affinity)
        return _Match(shared, both_new, distance, same, same * order)

    def ceilings(self, blocks: Blocks) -> np.ndarray:
        """What no row's `scores` exceed in each block: each term at its most favourable."""
        events = self._asked.events[0]
        shared = self._chances[events] @ blocks.chances[events]
        same = np.minimum(shared + self._both_new(blocks.new, 0.0), 1)
        distance = np.maximum(self._distances(blocks.lon, blocks.lat) - blocks.radius, 0)
        same = self._weigh_place(same, distance, np.nan, blocks.filed)
        shown = np.minimum(blocks.shown @ self._sought, blocks.damage * self._sought.max())
        return same * self._order(distance, shown, blocks.junk, 0.0)

    def _both_new(self, new: np.ndarray, affinity: np.ndarray | float) -> np.ndarray:
        odds = np.exp(_NEW_BY_AFFINITY * affinity)
        both_new = self._asked.new[0] * new * odds / (new * odds + 1 - new)
        return both_new * (_ONE_NEW_EVENT + _SAME_BY_AFFINITY * affinity)

    def _distances(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        own = self._query.facts
        return distance_km(own.lon, own.lat, lon, lat) if self._is_placed else lon * np.nan

    def _weigh_place(
        self, same: np.ndarray, distance: np.ndarray, time: np.ndarray | float, filed: np.ndarray
    ) -> np.ndarray:
        """Unless both are filed, lying close at one time speaks for one event, and far against."""
        if not self._is_placed:
            return same
        undecided = ~(filed & self._asked.filed[0])
        close = undecided & (distance <= USUAL_RADIUS_KM) & (same > 0)
        close &= ~(np.abs(time - self._query.facts.time) > DAYS_AFTER * DAY)
        odds = np.maximum(same, _MATCH) * (_WIDEST_EVENT_KM / (distance + 1))
        same = np.where(close, odds / (odds + 1 - same), same)
        return np.where(undecided & (distance > _WIDEST_EVENT_KM), 0, same)

    def _order(
        self,
        distance: np.ndarray,
        shown: np.ndarray,
        junk: np.ndarray,
        affinity: np.ndarray | float,
    ) -> np.ndarray:
        far = 0
        if self._is_placed:
            km = np.minimum(
                np.where(np.isnan(distance), USUAL_RADIUS_KM, distance), _WIDEST_EVENT_KM
            )
            far = np.log1p(km / _SAME_SPOT_KM) / np.log1p(_WIDEST_EVENT_KM / _SAME_SPOT_KM)
        # Where the hazard is a guess, affinity weighs it with more care.
        other_damage = (1 - shown) * (1 - self.guessed)
        order = 1 - _JUNK * np.square(junk * junk) - _FAR * far - _OTHER_DAMAGE * other_damage
        return order - _UNSUITED * (self.guessed - self._asked.new[0]) * (FURTHEST - affinity)

    def chance_of_any(self, judged: Judged) -> float:
        """That some candidate is of the query's event, going by the best one for each event."""
        match, best = self.match(judged, 0.0), np.zeros_like(self._chances)
        possible = match.same > 0
        np.maximum.at(best, judged.beliefs.events[possible].ravel(), match.shared[possible].ravel())
        return float(max(best.sum() + match.both_new[possible].max(initial=0), match.same.max()))

    def basis(self, beliefs: Beliefs, match: _Match, abstained: bool, row: int) -> str:
        distance = match.distance[row]
        if abstained or match.same[row] < _MATCH:
            said = [f"look-alike only: {self._against(beliefs, row, match.same[row])}"]
        else:
            shared, event = match.shared[row], None
            if shared.size and shared.max() > match.both_new[row]:
                event = int(beliefs.events[row, shared.argmax()])
            said = [self._in_common(beliefs, row, event, shared.sum() + match.both_new[row])]
        if not np.isnan(distance):
            said.append(f"{distance:,.1f} km away")
        hazard = beliefs.hazards[row].argmax()
        # The registered hazard of its event is surer than a zero-shot reading.
        contradicted = (
            beliefs.filed[row] and not self._judge.hazards_of[beliefs.events[row, 0], hazard]
        )
        if beliefs.junk[row] > 0.8:
            said.append("probably a meme, poster or screenshot")
        elif beliefs.damage[row] * beliefs.hazards[row, hazard] > 0.6 and not contradicted:
            said.append(f"seems to show {damage_of(self._judge.hazards[hazard])}")
        return "; ".join(said)

    def _in_common(self, beliefs: Beliefs, row: int, event: int | None, by_content: float) -> str:
        if by_content < _MATCH:
            return "linked by place alone"
        query = "scene" if self._query.features.present["post"][0] else "query"
        own, its = self._judge.reason(beliefs, row, event), self._query_reason(event)
        return f"{own}, as is the {query}" if own == its else f"{own}; the {query} is {its}"

    def _against(self, beliefs: Beliefs, row: int, same: float) -> str:
        if beliefs.filed[row]:
            return f"filed under {self._judge.events[beliefs.events[row, 0]]}"
        return "unlikely to be of the same event" if same else "its place or time rules it out"
