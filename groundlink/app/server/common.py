"""What the routes share."""

import json
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import fields
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from groundlink.api.catalogue import Filters
from groundlink.api.files import plain
from groundlink.api.workbench import Workbench
from groundlink.app.server import limits


async def _store(request: Request) -> Workbench:
    return request.app.state.store


def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="groundlink-") as folder:
        yield Path(folder)


Store = Annotated[Workbench, Depends(_store)]
Scratch = Annotated[Path, Depends(_scratch)]  # A folder that lasts until the answer is sent.
Offset = Annotated[int, Field(ge=0, lt=2**62, description="How many to skip.")]
# Ids may hold slashes and dots, so they travel in the query and never in the path.
Id = Annotated[str, Query(description="An asset's or a segment's id.")]


class Strict(BaseModel):
    """A misspelt field must fail, and not be left at its default."""

    model_config = ConfigDict(extra="forbid", str_max_length=limits.TEXT_CHARACTERS)


class Filtered(Strict):
    event: str | None = Field(None, description="Only evidence filed under this event.")
    kind: str | None = Field(None, description="Only assets of this kind.")
    source: str | None = Field(None, description="Only evidence from this source.")
    licence: str | None = Field(None, description="Only evidence under this licence.")
    since: date | None = Field(None, description="The first day of capture, in UTC.")
    until: date | None = Field(None, description="The last day of capture.")
    where: str | None = Field(None, description="An SQL condition on the `assets` view.")

    @property
    def filters(self) -> Filters:
        return Filters(*(getattr(self, field.name) for field in fields(Filters)))


class Paged(Filtered):
    limit: int = Field(60, description="Assets on a page, up to 500.")


def refusing_stray_parameters(app: FastAPI) -> Callable[[Request], Awaitable[None]]:
    """FastAPI ignores a parameter that it does not know, and all but the last of a repeated one."""

    @lru_cache(256)
    def known(path: str, method: str) -> set[str]:
        operation = app.openapi()["paths"].get(path, {}).get(method.lower(), {})
        return {parameter["name"] for parameter in operation.get("parameters", ())}

    async def refuse(request: Request) -> None:
        seen = set()
        for name, _ in request.query_params.multi_items():
            if name not in known(request.scope["path"], request.method):
                raise HTTPException(422, f"There is no parameter {name!r} here. /docs lists them.")
            if name in seen:
                raise HTTPException(422, f"The parameter {name!r} is repeated. Give it once.")
            seen.add(name)

    return refuse


def answer(result: Any, status: int = 200) -> Response:
    """The document that the same command prints with --json."""
    return Response(json.dumps(plain(result)), status, media_type="application/json")
