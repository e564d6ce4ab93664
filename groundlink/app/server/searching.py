"""Routes that search. A query is a stored id, words or uploaded bytes: never a path or URL."""

import base64
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache
from fastapi import APIRouter, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import Field, TypeAdapter, ValidationError

from groundlink.api import renditions
from groundlink.api.uploads import Staging, Upload
from groundlink.app.server import limits
from groundlink.app.server.common import Filtered, Scratch, Store, answer
from groundlink.core.errors import EvidenceError, UsageError
from groundlink.media.probe import probe
from groundlink.retrieval.hits import SearchResults

router = APIRouter(tags=["Search"])

_RESULTS = TypeAdapter(SearchResults)
_ANSWER_BYTES = 32 << 20
_PREVIEW_SIDE = 1024


class Ranked(Filtered):
    route: str | None = Field(
        None, description="a1: photos, a2: segments, a3: bundles, text, or scenes."
    )
    setting: str = Field("siav", description="siav, or siavt to add the post's text.")
    ranker: str = Field("link", description="link, or paper for DisasterScope's.")
    k: int = Field(10, ge=1, le=limits.HITS, description="How many hits.")
    run: str | None = Field(None, description="A run's id. By default, the latest that fits.")

    @property
    def options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("route", "setting", "ranker", "k", "run")}


class Asked(Ranked):
    id: str | None = Field(None, description="A stored asset.")
    text: str | None = Field(None, description="Words.")


class Answers:
    """The newest snapshot's answers by query string, for Back, shared links and other analysts."""

    def __init__(self) -> None:
        self._snapshot = -1
        self._kept: LRUCache[bytes, bytes] = LRUCache(_ANSWER_BYTES, getsizeof=len)

    def of(self, snapshot: int) -> LRUCache[bytes, bytes]:
        if snapshot != self._snapshot:
            self._snapshot, self._kept = snapshot, LRUCache(_ANSWER_BYTES, getsizeof=len)
        return self._kept


_Query = TypeVar("_Query", bound=Ranked)


# FastAPI inspects a query model's fields on every request, which takes over half as long as a
# search by id. So the searches validate their own, and describe them themselves.
def _parsed(model: type[_Query], request: Request) -> _Query:
    try:
        return model.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error


def _described(model: type[Ranked]) -> dict[str, Any]:
    fields = model.model_json_schema()["properties"]
    return {"parameters": [{"name": n, "in": "query", "schema": s} for n, s in fields.items()]}


@router.get("/search", response_model=SearchResults, openapi_extra=_described(Asked))
async def search(request: Request) -> Response:
    """Rank evidence against a stored asset or words. A match is the same event, not street."""
    store, query = request.app.state.store, request.scope["query_string"]
    # Off the event loop, as for a store in a bucket this is a request.
    kept = request.app.state.answers.of(await run_in_threadpool(store.newest_snapshot))
    if (document := kept.get(query)) is None:
        asked = _parsed(Asked, request)
        options = asked.options | {"id": asked.id, "text": asked.text}
        found = await run_in_threadpool(store.search_within, asked.filters, **options)
        document = _RESULTS.dump_json(found)
        if len(query) <= len(document) <= kept.maxsize:  # Only answers count towards its size.
            kept[query] = document
    return Response(document, media_type="application/json")


@router.post(
    "/search",
    response_model=SearchResults,
    openapi_extra=_described(Ranked),
    max_body_size=limits.QUERY_UPLOAD_BYTES,
)
def search_by_upload(
    request: Request,
    store: Store,
    scratch: Scratch,
    post: UploadFile | None = None,
    pre: UploadFile | None = None,
    photo: UploadFile | None = None,
) -> Response:
    """Rank evidence against a scene, with its pre image if any, or a photo. Nothing is stored."""
    ranked = _parsed(Ranked, request)
    with Staging(scratch) as staging:
        sent = _save(staging, post=post, pre=pre, photo=photo)
        if "post" in sent:
            _require_small(sent["post"].path)
        paths: dict[str, Any] = {role: upload.path for role, upload in sent.items()}
        found = store.search_within(ranked.filters, **paths, **ranked.options)
    results = [replace(result, query=staging.as_sent(result.query)) for result in found.results]
    found = replace(found, results=results, failed=staging.failures(found.failed))
    return Response(_RESULTS.dump_json(found), media_type="application/json")


@router.post("/preview", max_body_size=limits.QUERY_UPLOAD_BYTES)
def preview(
    scratch: Scratch, post: UploadFile, pre: UploadFile | None = None, window: str = ""
) -> Response:
    """An uploaded picture or pair as base64 JPEGs, `post` and `pre`, on the same ground.

    `window` is what follows the # in the `query` of a large scene's result.
    """
    with Staging(scratch) as staging:
        sent = _save(staging, post=post, pre=pre)
        _require_small(sent["post"].path)
        earlier = sent["pre"].path if pre else None
        pictures = renditions.pair(sent["post"].path, earlier, window, _PREVIEW_SIDE)
    return answer({role: base64.b64encode(jpeg).decode() for role, jpeg in pictures.items()})


def _save(staging: Staging, **files: UploadFile | None) -> dict[str, Upload]:
    if not (files.get("post") or files.get("photo")):
        raise UsageError("Send a file as `post` or as `photo`.")
    return {role: staging.save(f.filename or role, f.file) for role, f in files.items() if f}


def _require_small(post: Path) -> None:
    info = probe(post)
    if (info.width or 0) * (info.height or 0) > limits.QUERY_PIXELS:
        raise EvidenceError(
            post,
            f"the scene is over {limits.QUERY_PIXELS // 10**6} megapixels, too large to search "
            "by upload. Add it to the store, and search by its id.",
        )
