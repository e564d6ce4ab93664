"""Searching, and suggesting events."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from groundlink.api.base import At, Base, StrPath
from groundlink.core.errors import EvidenceError, UsageError, one_of
from groundlink.core.progress import log
from groundlink.core.records import MODALITIES, ROUTES, SETTINGS, Failure, Role

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import ArrayLike

    from groundlink.retrieval.hits import SearchResults
    from groundlink.retrieval.queries import QueryFile
    from groundlink.retrieval.ranking import Query
    from groundlink.retrieval.suggestions import Suggestions


class Searching(Base):
    def search(
        self,
        *,
        post: StrPath | None = None,
        pre: StrPath | None = None,
        id: str | None = None,
        photo: StrPath | None = None,
        text: str | None = None,
        queries: StrPath | None = None,
        route: str | None = None,
        setting: str = "siav",
        ranker: str = "link",
        k: int = 10,
        where: str | pa.Array | None = None,
        near: tuple[float, float] | None = None,
        within_km: float | None = None,
        run: str | None = None,
        snapshot: At = None,
    ) -> SearchResults:
        """Rank evidence against a scene, a stored asset, a photo, words, or a table of scenes.

        The route is "a1" unless the query is ground evidence, which looks for "scenes".
        `where`, a condition on `assets` or an array of their ids, and `near` (lon, lat) apply
        before the top `k` are taken. Copies of one picture come as one hit, which lists them.
        What was rejected in triage for the query's event is left out.
        """
        from groundlink.retrieval.facts import Facts
        from groundlink.retrieval.hits import SearchResults, answer
        from groundlink.retrieval.pool import Embedding
        from groundlink.retrieval.queries import file_queries
        from groundlink.retrieval.words import rank_by_words

        if sum(query is not None for query in (post, id, photo, text, queries)) != 1:
            raise UsageError("Give exactly one query: post, id, photo, text or queries.")
        if pre is not None and post is None:
            raise UsageError("A pre image needs its post image. Give both.")
        _require_hits(k)
        setting_ = one_of(setting, SETTINGS, "setting")
        route_ = route and one_of(route, ROUTES, "route")
        engine = self._engine(snapshot)
        used = engine.run_for(ranker, setting_, run)
        spaces = engine.spaces(used)
        if used and used.task == "type" and (text is not None or route_ == "text"):
            raise UsageError("The paper ranker does not search by words or for texts. Use link.")

        asked: list[Query] = []
        failed: list[Failure] = []
        if id is not None:
            asked = engine.stored_queries(id, used)
        elif text is None:
            files, failed = _query_files(post, pre, photo, queries)
            asked, unreadable = file_queries(engine.snapshot, files, spaces)
            failed += unreadable
            if failed and not asked:
                raise EvidenceError(failed[0].source, failed[0].reason)
        from_ground = bool(asked) and not asked[0].features.present["post"][0]
        route_ = route_ or ("scenes" if from_ground else "a1")

        scorer = engine.ranker(used) if text is None else None
        pool = engine.pool(route_, setting_, scorer.embedding if scorer else Embedding(spaces))
        among, missing = engine.filters(pool).qualifying(where, near, within_km)
        unencoded = len(missing)
        _warn_of(unencoded)
        repeats = None if used and used.task == "type" else engine.repeats(pool)
        results, rejected = [], engine.rejected()
        if text is not None:
            by_words = partial(rank_by_words, text, pool, among)
            results.append(answer(text, Facts.unknown(1), by_words, pool, repeats, k, rejected))
        for query in asked:
            others = among.without(None if id is None else pool.row_of(query.name))
            rank = partial(engine.ranker(used).rank, query, pool, others)
            results.append(answer(query.name, query.facts, rank, pool, repeats, k, rejected))
        run_id = used.id if used and scorer else None
        return SearchResults(results, engine.snapshot.number, route_, run_id, unencoded, failed)

    def nearest(
        self,
        vectors: ArrayLike,
        *,
        modality: str = "photo",
        encoder: str | None = None,
        k: int = 10,
        where: str | pa.Array | None = None,
        snapshot: At = None,
    ) -> pa.Table:
        """The `k` observations with the greatest cosine to one vector, or to each row of many.

        The columns are `query` (its row), `rank`, `id`, `asset`, `kind`, `event`, `path` and
        `score`. `encoder` names the encoder or imported vectors to search, if not the default.
        `where`, a condition on `assets`, applies before the top `k` are taken.
        """
        from groundlink.retrieval.engine import HOME_OF
        from groundlink.retrieval.neighbours import neighbours, probes_of
        from groundlink.retrieval.pool import Embedding

        _require_hits(k)
        modality_ = one_of(modality, MODALITIES, "modality")
        role: Role = "post" if modality_ == "satellite" else modality_
        engine = self._engine(snapshot)
        spaces = engine.spaces_with(modality_, encoder)
        probes = probes_of(vectors, spaces[modality_])
        pool = engine.pool(HOME_OF[role], "siav", Embedding(spaces))
        among, missing = engine.filters(pool).qualifying(where)
        _warn_of(len(missing))
        return neighbours(pool, among, role, probes, k)

    def suggest(
        self, *, where: str | pa.Array | None = None, run: str | None = None, snapshot: At = None
    ) -> Suggestions:
        """The likeliest event of each unassigned asset, by content, place and time.

        Nothing is stored. `where` is a condition on `assets`. An asset is left out if that event
        was rejected for it in triage.
        """
        from groundlink.retrieval.suggestions import Suggester, Suggestions

        engine = self._engine(snapshot)
        used = engine.run_for("link", "siavt", run)
        found = Suggester(engine, used, where)
        _warn_of(found.unencoded)
        run_id, number = used.id if used else None, engine.snapshot.number
        return Suggestions(found.explained(found.table), found.unencoded, run_id, number)


def _require_hits(k: int) -> None:
    if k < 1:
        raise UsageError(f"k is {k}. Ask for at least one hit.")


def _warn_of(unencoded: int) -> None:
    if unencoded:
        log.warning(
            f"{unencoded} candidates are not encoded yet, and were left out. "
            "Run `groundlink encode STORE`."
        )


def _query_files(
    post: StrPath | None, pre: StrPath | None, photo: StrPath | None, table: StrPath | None
) -> tuple[list[QueryFile], list[Failure]]:
    from groundlink.retrieval.queries import QueryFile

    if table is None:
        path = Path(post or photo or "")
        return [QueryFile(str(path), path, Path(pre) if pre else None, photo is not None)], []
    from groundlink.ingest.manifest import read_manifest

    listing, files = read_manifest(table), []
    for entry in listing.entries:
        if isinstance(entry.path, Path) and isinstance(entry.pre_path, Path | None):
            files.append(QueryFile(entry.id, entry.path, entry.pre_path, entry.kind == "photo"))
        else:
            listing.failed.append(Failure(entry.listed_at, "it names no local file. Give a path."))
    return files, listing.failed
