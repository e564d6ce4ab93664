"""JSON documents of a known shape, checked once so that their readers can trust each field."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from groundlink.core.errors import EvidenceError
from groundlink.media.files import StrPath


@contextmanager
def following(standard: str, source: StrPath) -> Iterator[None]:
    """Report the first field that pydantic refuses as an EvidenceError."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise EvidenceError(
            source, f"it does not follow {standard}{place} ({cause}). Correct it, or get it again."
        ) from error
