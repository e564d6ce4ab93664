"""What the methods that list assets, or look one up, have in common."""

from groundlink.core.errors import UsageError

LARGEST_PAGE = 500
LISTED = ("id", "kind", "event", "source", "licence", "text", "duration", "captured_at")


class NotFoundError(UsageError):
    """An id that names nothing in the snapshot."""


def no_asset(id: str) -> NotFoundError:
    return NotFoundError(f"The store has no {id!r}. Check the id: it may be withdrawn.")


def require_page(limit: int, offset: int = 0) -> None:
    if not 1 <= limit <= LARGEST_PAGE:
        raise UsageError(f"The limit is {limit}. Ask for 1 to {LARGEST_PAGE} rows a page.")
    if offset < 0:
        raise UsageError(f"The offset is {offset}. Count from 0.")
