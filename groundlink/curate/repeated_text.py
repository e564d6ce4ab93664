"""Finding texts that repeat one another, as retweets do."""

import hashlib
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

_NOT_CONTENT = re.compile(r"^(\s*(rt|mt)\s*@\w+:?)+|\bvia @\w+|@\w+|https?:\S*|&\w+;")
_WORD = re.compile(r"[^\W_]+")
_CUT_SHORT = re.compile(r"\S*\s*\.\.\.\s*(https?:\S*\s*)?$")  # NFKC spells an ellipsis as dots.

_LEAST_BYTES = 24  # Of UTF-8, in which scripts that say more with a letter spend more on it.
_LEAST_BYTES_OF_A_START = 60
# A line that stands under this many events, or on this many files, is a credit or a template.
_BOILERPLATE_EVENTS = 3
_BOILERPLATE_FILES = 20


def gist(text: str) -> bytes:
    """A text without its case, punctuation, links, handles and retweet marks."""
    return "".join(_WORD.findall(_NOT_CONTENT.sub(" ", _folded(text)))).encode()


def beginning(text: str | None) -> int | None:
    """A number that texts which repeat one another share. None for one too short to count."""
    if not text or len(said := gist(text)) < _LEAST_BYTES:
        return None
    return int.from_bytes(hashlib.sha256(said[:_LEAST_BYTES_OF_A_START]).digest()[:8], signed=True)


def repeats(assets: Sequence[dict[str, Any]]) -> Iterator[list[str]]:
    """The ids of each set of assets whose `text` says the same, or is cut short from the same."""
    saying, starts = defaultdict(list), defaultdict(list)
    for asset in assets:
        if asset["text"] and len(said := gist(asset["text"])) >= _LEAST_BYTES:
            saying[said].append(asset)
            if ending := _CUT_SHORT.search(folded := _folded(asset["text"]), len(folded) - 80):
                starts[gist(folded[: ending.start()])].append(asset)
    ordered = sorted(saying)
    groups = [group for group in saying.values() if len(group) > 1]
    for start, cut in starts.items():
        if len(start) >= _LEAST_BYTES_OF_A_START:
            # No byte of UTF-8 is 0xff, so this range holds all that begins with `start`.
            whole = ordered[bisect_left(ordered, start) : bisect_left(ordered, start + b"\xff")]
            if len(whole) > 1:
                groups.append(cut + [asset for said in whole for asset in saying[said]])
    for group in groups:
        if not _is_boilerplate(group):
            yield sorted({asset["id"] for asset in group})


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_boilerplate(group: list[dict[str, Any]]) -> bool:
    events = {asset["event"] for asset in group} - {None}
    files = {asset["sha256"] for asset in group if asset["kind"] != "text"}
    return len(events) >= _BOILERPLATE_EVENTS or len(files) >= _BOILERPLATE_FILES
