"""The routes, the pages and the guard, put together."""

import mimetypes
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from groundlink.api.facade import FeatureStore
from groundlink.api.listing import NotFoundError
from groundlink.api.workbench import Workbench
from groundlink.app.server import (
    browsing,
    deciding,
    ingesting,
    limits,
    mapping,
    querying,
    reviewing,
    searching,
)
from groundlink.app.server.common import Store, answer, refusing_stray_parameters
from groundlink.app.server.guard import Access, Guard, page_policy
from groundlink.core.errors import GroundlinkError, ModelError, StoreError

WEB = Path(__file__).parent.parent / "web"
PAGES = sorted(module.stem for module in (WEB / "js" / "pages").glob("*.js"))

_STATUS = {NotFoundError: 404, ModelError: 503, StoreError: 500}


def create_app(
    store: FeatureStore, access: Access, name: str, tiles: str | None = None, warm: bool = False
) -> ASGIApp:
    """`name` is the store's, as the pages show it. `tiles` is the address of an online map.

    With `warm`, the models load as the server starts, and not at the first search.
    """
    workbench, jobs = Workbench(store), ingesting.Jobs()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if warm:
            threading.Thread(target=workbench.warm, name="warm-up").start()
        yield
        jobs.close()
        workbench.close()

    app = FastAPI(
        title="groundlink",
        summary="Find the ground evidence that belongs with a satellite scene.",
        version=version("groundlink"),
        docs_url=None,  # FastAPI's own pages load their scripts from the internet.
        redoc_url=None,
        lifespan=lifespan,
        max_body_size=limits.BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys(
            (GroundlinkError, HTTPException, RequestValidationError), _explain
        ),
    )
    app.state.store, app.state.jobs, app.state.answers = workbench, jobs, searching.Answers()
    strictly = [Depends(refusing_stray_parameters(app))]
    for routes in (searching, browsing, mapping, deciding, reviewing, querying, ingesting):
        app.include_router(routes.router, prefix="/api", dependencies=strictly)

    @app.get("/api/health", tags=["Server"], status_code=204)
    async def health() -> Response:
        """Nothing, if the server is up."""
        return Response(status_code=204)

    @app.get("/api/status", tags=["Server"])
    def status(store: Store) -> Response:
        """The store's name, its newest snapshot, and the address of online map tiles, if any."""
        return answer({"store": name, "snapshot": store.newest_snapshot(), "tiles": tiles})

    policy = {"content-security-policy": page_policy(tiles)}

    async def page(_: Request) -> Response:
        return FileResponse(WEB / "index.html", headers=policy)

    for path in ("", *PAGES):
        app.add_route(f"/{path}", page, include_in_schema=False)
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may say text/plain.
    app.mount("/static", _Static(directory=WEB))
    return Guard(app, access)


class _Static(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["cache-control"] = "no-cache"  # Kept, but checked against its ETag.
        return response


async def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = answer({"error": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        return answer({"error": "; ".join(faults)}, 422)
    status = next((code for kind, code in _STATUS.items() if isinstance(error, kind)), 400)
    return answer({"error": str(error)}, status)
