"""Searching by words."""

import numpy as np

from groundlink.core.errors import UsageError
from groundlink.core.features import Space
from groundlink.core.records import MODALITY_OF, Role
from groundlink.encoders.cache import encoder_of
from groundlink.encoders.pipeline import Item, encode_items
from groundlink.retrieval.pool import Pool, Selection
from groundlink.retrieval.ranking import Ranking, mean_cosine

LONGEST_QUERY = 10_000  # Characters.

_SHORTLIST = 500
# Cosines between words and pictures spread about a quarter as widely as those between texts.
_TEXT_WEIGHT = 0.25


def rank_by_words(words: str, pool: Pool, among: Selection, count: int) -> Ranking:
    """Against pictures where their encoder reads words, and against the candidates' own text."""
    if not words.strip() or len(words) > LONGEST_QUERY:
        raise UsageError(f"Give some words to search for, up to {LONGEST_QUERY:,} characters.")
    spaces = {r: pool.embedding.spaces[MODALITY_OF[r]] for r in pool.roles if r != "pre"}
    readers = {space for space in spaces.values() if encoder_of(space).reads_queries}
    if not readers:
        names = ", ".join(sorted({space.encoder for space in spaces.values()}))
        raise UsageError(
            f"The encoders of this route ({names}) cannot read words. "
            "Encode with clip-b32, or search the texts with --route text."
        )
    if len(among) == 0:
        return Ranking(among.rows, np.zeros(0), str)
    vectors = {space: _embed(words, space) for space in readers}
    probes: dict[Role, np.ndarray] = {r: vectors[s] for r, s in spaces.items() if s in readers}
    text = probes.pop("text", None)
    weight = _TEXT_WEIGHT if probes else 1.0
    sought = probes if text is None else probes | {"text": text}
    rows = pool.nominate(among, sought, max(count, _SHORTLIST))
    features = pool.features(rows)
    by_picture = mean_cosine(features, probes)
    by_text = mean_cosine(features, {} if text is None else {"text": text})

    def basis(i: int) -> str:
        cosines = {"picture": by_picture[i], "text": by_text[i]}
        said = [f"its {name} ({cosine:.2f})" for name, cosine in cosines.items() if cosine]
        return f"the words match {' and '.join(said)}" if said else "it has no picture or text"

    return Ranking(rows, by_picture + weight * by_text, basis)


def _embed(words: str, space: Space) -> np.ndarray:
    (encoded,) = encode_items(encoder_of(space), [Item("text", None, text=words)])
    if encoded.failures:
        raise UsageError(f"The words cannot be searched for: {encoded.failures[0]}")
    return encoded.vectors[0]
