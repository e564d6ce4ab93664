"""The rankers and pools of one snapshot, made on first use and then kept warm."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from groundlink.core.errors import one_of
from groundlink.core.features import Features, Spaces
from groundlink.core.records import Modality, Role, Route, Setting, Split
from groundlink.encoders.cache import choose_spaces
from groundlink.fusion.link_head import Examples, head_from
from groundlink.retrieval.candidates import digests, roles_of
from groundlink.retrieval.edition import Edition
from groundlink.retrieval.examples import choose_examples, examples_of
from groundlink.retrieval.filters import Filters
from groundlink.retrieval.hits import Rejected
from groundlink.retrieval.link import LinkRanker
from groundlink.retrieval.made import Made
from groundlink.retrieval.paper import PaperRanker
from groundlink.retrieval.pool import Embedding, Pool
from groundlink.retrieval.queries import pooled_query, stored_queries
from groundlink.retrieval.ranking import Query, Ranker
from groundlink.retrieval.repeats import Repeats
from groundlink.retrieval.surveys import Grounds
from groundlink.retrieval.views import as_indexed, read_textures
from groundlink.store.runs import Run, find_run, read_weights, require_run
from groundlink.store.snapshot import Snapshot
from groundlink.store.vectors import MEMBER_OF, read_features

RANKERS = ("link", "paper")

# The route whose candidates are the very observations that have each role.
HOME_OF: dict[Role, Route] = {
    "post": "scenes",
    "pre": "scenes",
    "photo": "a1",
    "audio": "a2",
    "video": "a2",
    "text": "text",
}

_QUERIES_KEPT = 256
_REGISTRY = ["event", "hazard", "starts_at", "ends_at", "lon", "lat", "radius_km"]


class Engine:
    """Many threads may share one."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.once = snapshot, Made()

    def run_for(self, ranker: str, setting: Setting, run_id: str | None = None) -> Run | None:
        """Only the link ranker can do without a run."""
        if one_of(ranker, RANKERS, "ranker") == "link":
            return self.once(("link", run_id), lambda: find_run(self.snapshot, "link", run_id))
        return self.once(
            ("type", run_id, setting), lambda: require_run(self.snapshot, "type", run_id, setting)
        )

    def spaces(self, run: Run | None) -> Spaces:
        return run.spaces if run else self.once("spaces", lambda: choose_spaces(self.snapshot))

    def spaces_with(self, modality: Modality, encoder: str | None) -> Spaces:
        """Those of the default search, but for the encoder of one modality."""
        spaces = self.spaces(self.run_for("link", "siav"))
        if encoder is None:
            return spaces
        named = partial(choose_spaces, self.snapshot, {modality: encoder})
        return {**spaces, modality: self.once(("spaces", modality, encoder), named)[modality]}

    def ranker(self, run: Run | None, splits: Sequence[Split] = ()) -> Ranker:
        if run and run.task == "type":
            return self.once(("paper", run.id), lambda: PaperRanker(self.snapshot, run))
        return self.link_ranker(run, splits)

    def link_ranker(self, run: Run | None, splits: Sequence[Split] = ()) -> LinkRanker:
        """`splits` limits the assigned evidence from which it knows events."""

        def make() -> LinkRanker:
            head = head_from(read_weights(self.snapshot, run)) if run else {}
            edition, events = (
                self.edition(self.spaces(run)),
                self.snapshot.read("events", _REGISTRY),
            )
            chosen = choose_examples(self.snapshot, splits) if splits else edition.examples
            registry = [column.cast(pa.string()).to_pylist() for column in events.sort_by("event")]
            grounds = Grounds(
                digests([repr((run and run.weights, registry))]),
                *(chosen[name].to_numpy() for name in ("draw", "cohort", "reading")),
            )
            examples = partial(_read_examples, edition, chosen)
            return LinkRanker(edition.spaces, head, examples, events, grounds)

        return self.once(("ranker", run and run.id, *splits), make)

    def edition(self, spaces: Spaces) -> Edition:
        return self.once(("edition", *_named(spaces)), lambda: Edition(self.snapshot, spaces))

    def pool(self, route: Route, setting: Setting, embedding: Embedding) -> Pool:
        spaces = embedding.spaces
        key = "pool", route, roles_of(route, setting), embedding.run, *_named(spaces)
        return self.once(key, lambda: Pool(self.edition(spaces), route, setting, embedding))

    def filters(self, pool: Pool) -> Filters:
        return self.once(("filters", pool), lambda: Filters(pool))

    def repeats(self, pool: Pool) -> Repeats:
        return self.once(("repeats", pool), lambda: Repeats(pool))

    def rejected(self) -> Rejected:
        def read() -> Rejected:
            rejected = defaultdict(set)
            if self.snapshot.dataset("rejections") is not None:
                for row in self.snapshot.query("select asset, event from rejections").to_pylist():
                    rejected[row["event"]].add(row["asset"])
            return dict(rejected)

        return self.once("rejected", read)

    def stored_queries(self, id_: str, run: Run | None) -> list[Query]:
        """With no index the first is read by itself, and a process that asks again pools scenes."""
        spaces, key = self.spaces(run), ("queries", run and run.id)
        routes: tuple[Route, ...] = ("scenes",) if key in self.once.things else ()
        for route in ("scenes", "a1") if self.edition(spaces).is_indexed else routes:
            pool = self.pool(route, "siavt" if route == "a1" else "siav", Embedding(spaces))
            if (row := pool.row_of(id_)) is not None:
                return [pooled_query(pool, row)]
        remembered = lru_cache(_QUERIES_KEPT)
        read = self.once(key, lambda: remembered(partial(stored_queries, self.snapshot, spaces)))
        return read(id_)


def _named(spaces: Spaces) -> list[str]:
    return [spaces[modality].id for modality in sorted(spaces)]


def _read_examples(edition: Edition, chosen: pa.Table, roles: Sequence[Role]) -> Examples:
    snapshot, spaces, textured = edition.snapshot, edition.spaces, "post" in roles
    if not edition.is_indexed:
        features = as_indexed(read_features(snapshot, chosen, spaces, roles))
        textures = read_textures(snapshot, chosen) if textured else None
        return examples_of(chosen, features, textures, spaces)
    pools = {r: Pool(edition, r, "siav", Embedding(spaces)) for r in {HOME_OF[r] for r in roles}}

    def read(role: Role, channel: str) -> np.ndarray:
        pool, members = pools[HOME_OF[role]], chosen[MEMBER_OF[role]]
        own = np.flatnonzero(members.is_valid().to_numpy())
        rows = pool.rows_of(digests(members.drop_null().to_pylist()))
        found = pool.vectors(channel, rows[rows >= 0])
        vectors = np.zeros((len(chosen), found.shape[1]), np.float32)
        vectors[own[rows >= 0]] = found
        return vectors

    features = Features.of({role: read(role, role) for role in roles})
    textures = Features.of({r: read(r, f"{r}_texture") for r in roles}) if textured else None
    return examples_of(chosen, features, textures, spaces)
