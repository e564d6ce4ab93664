"""Routes for SQL, and for the store's records of runs and of failed inputs."""

import threading
from typing import Literal

from cachetools import LRUCache, cached
from fastapi import APIRouter, Response
from pydantic import Field

from groundlink.api.facade import FeatureStore
from groundlink.api.files import as_text
from groundlink.api.learning import CLASS_TASKS
from groundlink.app.server import limits
from groundlink.app.server.common import Offset, Store, Strict, answer
from groundlink.core.errors import UsageError
from groundlink.eval.page import render_report

router = APIRouter(tags=["Query"])

# A report is the project's own HTML around users' text: it may be styled, and do nothing else.
_REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)
_REPORTS_KEPT = 4
_ERRORS_ON_A_PAGE = 200


class Statement(Strict):
    query: str = Field(description="One read-only statement on the views.")
    snapshot: int | str | None = Field(None, description="Read the store as it was then.")
    format: Literal["json", "csv"] = "json"


@router.post("/sql")
def sql(store: Store, statement: Statement) -> Response:
    """Read-only SQL: `columns` and `rows`, or CSV. At most 10 s, 1.5 GB, 10,000 rows, 32 MiB."""
    rows = store.sql(
        statement.query,
        seconds=limits.SQL_SECONDS,
        most_rows=limits.SQL_ROWS,
        gigabytes=limits.SQL_GIGABYTES,
        snapshot=statement.snapshot,
    )
    if rows.nbytes > limits.SQL_BYTES:
        raise UsageError(f"The answer is over {limits.SQL_BYTES >> 20} MiB. Select less.")
    if statement.format == "csv":
        return Response(as_text(rows, "csv"), media_type="text/csv")
    return answer({"columns": rows.column_names, "rows": rows})


@router.get("/views")
def views(store: Store) -> Response:
    """The SQL views, each with its columns."""
    listed = """
        select table_name as view, list(column_name order by ordinal_position) as columns
        from information_schema.columns where not starts_with(table_name, '_')
        group by all order by all
    """
    return answer({"views": store.sql(listed)})


@router.get("/runs")
def runs(store: Store) -> Response:
    """The training runs, newest first, each with whether it `has_report`."""
    listed = f"select *, task in {(*CLASS_TASKS, 'link')} as has_report from runs"
    return answer({"runs": store.sql(f"{listed} order by created_at desc")})


@router.get("/report", response_class=Response)
def report(store: Store, run: str) -> Response:
    """A run's report as HTML, scored on the test split of the newest snapshot."""
    page = _report_page(store, run, store.newest_snapshot())
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(page, headers=headers, media_type="text/html")


# Scoring takes seconds. The condition makes a second request wait for the first one's page.
@cached(LRUCache(_REPORTS_KEPT), condition=threading.Condition())
def _report_page(store: FeatureStore, run: str, snapshot: int) -> str:
    return render_report(store.run_report(run, snapshot=snapshot))


@router.get("/errors")
def errors(store: Store, offset: Offset = 0) -> Response:
    """Failed inputs with their reasons, newest first, 200 at a time, and their `total`."""
    rows = store.sql(
        "from errors order by failed_at desc, stage, source "
        f"limit {_ERRORS_ON_A_PAGE} offset {offset}"
    )
    return answer({"errors": rows, "total": store.sql("select count(*) from errors")[0][0].as_py()})
