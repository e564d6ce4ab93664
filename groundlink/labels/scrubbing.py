"""Stripping text of what identifies an event, a place or a person, before it leaves."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import groupby

from groundlink.core.taxonomy import HAZARDS, hazard_of, words_of

MOST_CHARACTERS = 4000
Span = tuple[int, int]
NAME, DATE = "(name)", "(date)"

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_UNSAID = re.compile(
    r"""(?ix)
      (?:[a-z]{2,10}://|www\.)\S*                              # links
    | \b[\w.+-]{1,64}@[\w.-]+                                  # e-mail addresses
    | \b(?:[\w-]{1,63}\.){1,5}(?:[a-z]{2,10}/\S*|(?:com|org|net|gov|edu|info|int|io)\b)
    | (?:\bRT\s)?@[\w.@-]+:?                                   # handles
    | -?\d{1,3}\.\d{3,}°?(?:\s?[NSEW]\b)?                      # coordinates
    | \d{1,3}°\s?\d{1,2}['\u2032](?:\s?[\d.]{1,7}["\u2032]{1,2})?(?:\s?[NSEW]\b)?
    """
)
_DATES = re.compile(
    rf"""(?ix) \b(?:
      \d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}} (?:T[\d:.]+Z?)?
    | {_DAY}\s(?:of\s)?{_MONTH} | {_MONTH}\.?\s{_DAY}
    | january|february|april|june|july|august|september|october|november|december
    | (?:mon|tues|wednes|thurs|fri|satur|sun)day
    | (?:19|20)\d\d | [123]\d(?:st|nd|rd|th)
    | \d{{1,2}}/\d{{1,2}}
    )\b"""
)
_ENDLESS_REFERENCES = re.compile(r"&#\d{100,};?")  # html.unescape fails on thousands of digits.
_PHONES = re.compile(r"\+?\(?\d(?:[ ()-]{0,2}\d){6,}")
_HASHTAGS = re.compile(r"#([^\s#.,;:!?()\"]+)")
# `\w` would split the words of Indic scripts at their vowel signs.
_WORDS = re.compile(r"[^\s!-@\[-`{-~\u2010-\u2027]+")
_CAPITALISED = re.compile(r"(?<=[\w,)] )[^\W\d_]{2,}")
# Chat templates mark turns with these, as in <|im_start|> and [INST].
_MARKUP = str.maketrans("<>[]|", "     ")
_REPEATED = re.compile(r"(\((?:name|date)\))(?:[ ,.-]{0,2}\1)+")


class Scrubber:
    """`known` are the registry's names. `find_names` gives the spans of any others."""

    def __init__(self, known: Iterable[str], find_names: Callable[[str], Iterable[Span]]) -> None:
        self._find_names = find_names
        self._known = {
            word
            for name in known
            for word in words_of(name)
            if (len(word) > 2 or not word.isascii()) and not word.isdigit() and not _is_plain(word)
        }
        # Scripts without spaces have no word boundaries to go by.
        self._unspaced = [w for w in self._known if unicodedata.east_asian_width(w[0]) == "W"]

    def __call__(self, text: str) -> str:
        text = _ENDLESS_REFERENCES.sub(" ", text[: 2 * MOST_CHARACTERS])
        text = unicodedata.normalize("NFKC", html.unescape(text))
        text = "".join(c for c in text if unicodedata.category(c) != "Cf")
        text = _UNSAID.sub(" ", text.translate(_MARKUP))
        text = _HASHTAGS.sub(lambda tag: tag[1].lower() if _is_plain(tag[1]) else " ", text)
        text = _PHONES.sub(" ", _DATES.sub(DATE, " ".join(text.split())))
        text = " ".join(text.split())
        if len(text) > MOST_CHARACTERS:
            text = text[:MOST_CHARACTERS].rsplit(" ", 1)[0]
        spans = [*self._find_names(text), *self._registered(text), *_capitalised(text)]
        return _REPEATED.sub(r"\1", _blank(text, spans))

    def _registered(self, text: str) -> list[Span]:
        spans = [
            w.span() for w in _WORDS.finditer(text) if self._known.intersection(words_of(w[0]))
        ]
        return spans + [m.span() for w in self._unspaced for m in re.finditer(re.escape(w), text)]


def _is_plain(word: str) -> bool:
    """Words of events' names that tell what happened, or nothing, rather than which event it is."""
    plain = {"the", "and", "storm", "tropical", "flash", "forest", "damage", "river", "date"}
    # Two letters may be a code of GDACS's, such as FL, but are more often a place's.
    return word.lower() in plain or (len(word) > 2 and hazard_of(word) in HAZARDS)


def _capitalised(text: str) -> list[Span]:
    """Capitals inside a sentence mark names in most languages. In a headline they mark nothing."""
    words = list(_CAPITALISED.finditer(text))
    capitalised = [word.span() for word in words if word[0].istitle()]
    return capitalised if len(capitalised) <= 0.6 * len(words) else []


def _blank(text: str, spans: Iterable[Span]) -> str:
    """Of "Hurricane Ida", the hazard stays."""
    named = {position for start, end in spans for position in range(start, end)}
    pieces = []
    for is_name, positions in groupby(range(len(text)), named.__contains__):
        piece = "".join(text[position] for position in positions)
        pieces.append(NAME if is_name and not _is_plain(piece) else piece)
    return "".join(pieces)
