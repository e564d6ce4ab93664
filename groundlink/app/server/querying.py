"""Routes for SQL, and for the store's records of runs and of failed inputs."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from groundlink.api.files import as_text
from groundlink.app.server import limits
from groundlink.app.server.common import Offset, Store, Strict, answer

router = APIRouter(tags=["Query"])

# A report is the project's own HTML around users' text: it may be styled, and do nothing else.
_REPORT_POLICY = (
    "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


class Statement(Strict):
    query: str = Field(description="One read-only statement on the views.")
    snapshot: int | str | None = Field(None, description="Read the store as it was then.")
    format: Literal["json", "csv"] = "json"


@router.post("/sql")
def sql(store: Store, statement: Statement) -> Response:
    """Read-only SQL: `columns` and `rows`, or CSV. At most 10 s, 1.5 GB, 10,000 rows, 32 MiB."""
    rows = store.confined_sql(statement.query, statement.snapshot, limits.SQL)
    if statement.format == "csv":
        return Response(as_text(rows, "csv"), media_type="text/csv")
    return answer({"columns": rows.column_names, "rows": rows})


@router.get("/views")
def views(store: Store) -> Response:
    """The SQL views, each with its columns."""
    return answer({"views": store.views()})


@router.get("/runs")
def runs(store: Store) -> Response:
    """The training runs, newest first, each with whether it `has_report`."""
    return answer({"runs": store.runs()})


@router.get("/run-report", response_class=Response)
def run_report(store: Store, run: str) -> Response:
    """A run's report as HTML, scored on the test split of the newest snapshot."""
    headers = {"content-security-policy": _REPORT_POLICY}
    return Response(store.report_page(run), headers=headers, media_type="text/html")


@router.get("/errors")
def errors(store: Store, offset: Offset = 0) -> Response:
    """Failed inputs with their reasons, newest first, 200 at a time, and their `total`."""
    return answer(store.errors(offset))
