"""Routes for reviewing labels."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from groundlink.app.server import limits
from groundlink.app.server.common import Paged, Store, Strict, answer
from groundlink.labels.review import Decision

router = APIRouter(tags=["Review"])

Task = Literal["type", "severity"]


class Wanted(Paged):
    task: Task
    queue: Literal["due", "doubts", "unusable", "all"] = "due"


class Decided(Strict):
    asset: str
    task: Task
    label: str | None = Field(description='A class, or null for "cannot tell".')
    note: str | None = None
    version: str | None = Field(None, description="The item's, so as to override nothing newer.")
    retract: bool = Field(False, description="Take back this reviewer's decision instead.")


class Review(Strict):
    reviewer: str = Field(min_length=1, max_length=200)
    decisions: list[Decided] = Field(max_length=limits.DECISIONS)


class Draw(Strict):
    seed: int = 0
    pass_mark: float | None = Field(None, description="The share that must be right: 0.9.")


@router.get("/review")
def review_queue(store: Store, page: Annotated[Wanted, Query()]) -> Response:
    """The `items` that wait for a reviewer, and the `classes` to choose from."""
    return answer(store.review_page(page.task, page.queue, page.filters, page.limit))


@router.post("/review")
def review(store: Store, asked: Review) -> Response:
    """Record decisions. The next training run uses them. Those refused are in `failed`."""
    decisions = [Decision(**dict(decision)) for decision in asked.decisions]
    return answer(store.review(decisions, reviewer=asked.reviewer))


@router.get("/label-audit")
def audit_results(store: Store) -> Response:
    """Pass or fail for the `strata` of model-labelled training data."""
    return answer(store.audit_labels(draw=False))


@router.post("/label-audit")
def draw_audit(store: Store, asked: Draw) -> Response:
    """Sample 5% of each stratum of new proposals. Earlier samples stay as they are."""
    return answer(store.audit_labels(**dict(asked)))
