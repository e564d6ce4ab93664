"""Hazard classes, severity levels, and the mappings of other people's labels onto them."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_DATA = Path(__file__).parent / "data"
_HAZARD_FILE = tomllib.loads((_DATA / "hazards.toml").read_text("utf-8"))
_TAXONOMY = _HAZARD_FILE["hazards"]

HAZARDS: tuple[str, ...] = tuple(_TAXONOMY)
HAZARD_RULE = f"hazards@{_HAZARD_FILE['version']}"
SEVERITY_LEVELS = ("0", "1", "2")  # None or minor; localised and moderate; widespread and severe.


def words_of(text: str) -> list[str]:
    """The words of a name, without its case, spacing and punctuation."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    if folded.isascii():
        return re.findall("[a-z0-9]+", folded)
    # `\w` would drop the vowel signs of Indic scripts, which are marks.
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in folded).split()


def _normal(text: str) -> str:
    return "_".join(words_of(text))


_SYNONYMS = {
    _normal(word): hazard
    for hazard, entry in _TAXONOMY.items()
    for word in (hazard, *entry["synonyms"])
}
_GDACS_CODES = {_normal(e["gdacs"]): hazard for hazard, e in _TAXONOMY.items() if "gdacs" in e}


def hazard_of(text: str) -> str:
    """The class that a word or GDACS code means. Any other word is the user's own class."""
    name = _normal(text)
    return _SYNONYMS.get(name) or _GDACS_CODES.get(name, name)


def hazard_named_in(name: str) -> str | None:
    """The one hazard that an event's name mentions, as in "hurricane-harvey"."""
    found = {_SYNONYMS[word] for word in words_of(name) if word in _SYNONYMS}
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class LabelMapping:
    """One data set's rule φ of DisasterScope's Eq. 2."""

    dataset: str
    rule: str  # The mapping file's name and version.
    classes: Mapping[tuple[str, str], str | None]  # By `mapping_key`.

    def label(self, task: str, source_label: str) -> str | None:
        """The class of a source label, or None where the rule gives it none."""
        return self.classes.get(mapping_key(task, source_label))

    def lists(self, task: str, source_label: str) -> bool:
        return mapping_key(task, source_label) in self.classes


def mapping_key(task: str, source_label: str) -> tuple[str, str]:
    """Signs count: -1 and 1, 2+ and 2, or A- and A are different labels. So does a lone emoji."""
    text = unicodedata.normalize("NFKC", source_label).strip().replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?", text):
        return task, f"{float(text.replace(',', '.')):.15g}"
    signs = "".join(c for c in text if unicodedata.category(c) == "Sm")
    return task, (_normal(text) + signs + "-" * text.endswith("-")) or text


@cache
def builtin_mapping(name: str) -> LabelMapping:
    rows = _mapping_rows(_DATA / "mappings" / f"{name}.toml")
    classes = {mapping_key(row["task"], row["source_label"]): row["label"] for row in rows}
    return LabelMapping(rows[0]["dataset"], rows[0]["rule"], classes)


def list_mappings() -> list[dict[str, Any]]:
    """A row for each source label that a built-in rule knows. `label` is None for no class."""
    return [row for path in sorted(_DATA.glob("mappings/*.toml")) for row in _mapping_rows(path)]


def _mapping_rows(path: Path) -> list[dict[str, Any]]:
    document = tomllib.loads(path.read_text("utf-8"))
    rule = {"dataset": document["dataset"], "rule": f"{path.stem}@{document['version']}"}
    return [
        rule
        | {"task": task, "source_label": source_label}
        | {"label": None if label == "no_class" else label}
        for task in ("severity", "type")
        for label, source_labels in document.get(task, {}).items()
        for source_label in source_labels
    ]
