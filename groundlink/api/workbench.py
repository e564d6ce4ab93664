"""The store as the server sees it. Only its HTTP routes are promised, and not these methods."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from groundlink.api.base import At
from groundlink.api.catalogue import Filters
from groundlink.api.confined_sql import Limits
from groundlink.api.facade import FeatureStore
from groundlink.api.listing import require_page
from groundlink.api.map_tiles import MapTiles
from groundlink.api.reporting import REPORTED_TASKS
from groundlink.api.reviewing import ReviewQueue
from groundlink.api.triaging import Triaging
from groundlink.api.uploads import Uploads
from groundlink.core.errors import GroundlinkError, UsageError
from groundlink.core.progress import log
from groundlink.eval.page import render_report
from groundlink.retrieval.hits import SearchResults
from groundlink.store.schema import VIEWS

_ERRORS_ON_A_PAGE = 200


class Workbench(MapTiles, Triaging, Uploads, FeatureStore):
    def confined_sql(self, query: str, snapshot: At, limits: Limits) -> pa.Table:
        """`sql` for someone who must not be able to exhaust the machine."""
        return self._confined.run(query, snapshot, limits)

    def search_within(self, filters: Filters, **query: Any) -> SearchResults:
        """A user's own SQL runs confined, and goes on as the ids that it chose."""
        catalogue = self._catalogue()
        where = catalogue.ids_where(filters) if filters.where else filters.condition
        try:
            return self.search(where=where, **query)
        except UsageError:
            if query.get("id"):
                catalogue.require_query(query["id"])
            raise

    def review_page(self, task: str, queue: str, filters: Filters, limit: int) -> ReviewQueue:
        require_page(limit)
        catalogue = self._catalogue()
        chosen = catalogue.ids_where(filters) if filters.condition else None
        read = partial(self.review_queue, task, queue, where=chosen, limit=limit)
        return catalogue.remembered(("review", task, queue, filters, limit), read)

    def views(self) -> list[dict[str, Any]]:
        at = self._snapshot()
        return [
            {"view": view, "columns": at.query(f"describe {view}")[0].to_pylist()}
            for view in sorted(VIEWS)
        ]

    def runs(self) -> pa.Table:
        listed = "select *, list_contains(?, task) as has_report from runs order by created_at desc"
        return self._snapshot().query(listed, [list(REPORTED_TASKS)])

    def report_page(self, run: str) -> str:
        catalogue = self._catalogue()
        scored = partial(self.run_report, run, snapshot=catalogue.snapshot.number)
        return catalogue.remembered(("report", run), lambda: render_report(scored()))

    def errors(self, offset: int) -> dict[str, Any]:
        at = self._snapshot()
        listed = "from errors order by failed_at desc, stage, source limit ? offset ?"
        return {
            "errors": at.query(listed, [_ERRORS_ON_A_PAGE, offset]),
            "total": at.count("errors"),
        }

    def close(self) -> None:
        self._confined.close()

    def warm(self) -> None:
        """A search by picture and one by words, which load the index, ranker and models."""
        if not len(self._catalogue()):
            return
        with tempfile.TemporaryDirectory(prefix="groundlink-") as folder:
            picture = Path(folder, "gradient.png")
            Image.linear_gradient("L").save(picture)
            queries: list[dict[str, Any]] = [{"post": picture}, {"text": "flood"}]
            for query in queries:
                try:
                    self.search(**query)
                except GroundlinkError as error:
                    log.info(f"Not every kind of search is ready: {error}")
