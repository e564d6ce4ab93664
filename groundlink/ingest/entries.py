"""What sources say, in the one form that the pipeline takes."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Failure, Kind, Split
from groundlink.core.taxonomy import LabelMapping

Row = dict[str, Any]

_SECRET = re.compile(
    r"(?i)(://[^/\s:@]*:(?=[^/\s]*@)|[?&](?:sig|[\w-]*(?:signature|token|key|credential|secret))=)"
    r"(?!hidden-)([^&#@\s]+)"
)


@dataclass(frozen=True)
class Remote:
    """A file at an http(s) address. `url` is for fetching, and `str` for all that is kept."""

    url: str
    linked_from: str | None = None  # The remote document that named it, if the user did not.

    def __str__(self) -> str:
        return without_secrets(self.url)


Location = Path | Remote


class Label(NamedTuple):
    task: str
    route: str
    label: str | None
    source_label: str
    dataset: str | None
    rule: str | None

    @classmethod
    def mapped(cls, mapping: LabelMapping, task: str, source_label: str) -> "Label":
        label = mapping.label(task, source_label)
        return cls(task, "mapped", label, source_label, mapping.dataset, mapping.rule)


class LabelLayer(NamedTuple):
    """How to read labels that come as a map layer."""

    field: str
    footprints: Path | None
    numbers: Mapping[str, str]  # The class of each number that the field may hold.


@dataclass(frozen=True, slots=True)
class Mask:
    path: Path
    task: str
    taxonomy: str
    encoding: str
    classes: Mapping[str, str]
    layer: LabelLayer | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """One piece of evidence as its source lists it. It becomes one asset, or is cut in several."""

    id: str
    listed_at: str  # The file or row to name in a failure.
    path: Location | None = None
    pre_path: Location | None = None
    kind: Kind | None = None
    event: str | None = None
    split: Split | None = None
    text: str | None = None
    source: str | None = None
    source_group: str | None = None
    licence: str | None = None
    sensor: str | None = None
    captured_at: datetime | None = None
    lon: float | None = None
    lat: float | None = None
    footprint: str | None = None
    extra: Mapping[str, str] = field(default_factory=dict)
    labels: tuple[Label, ...] = ()
    masks: tuple[Mask, ...] = ()
    captions: Path | None = None
    manifest: str | None = None
    id_is_derived: bool = False  # From where it lies on this machine, as no source gives one.
    listed_as: str | None = None  # The derived id, if the store knows the asset by another.
    replaces: tuple[str, ...] = ()  # The ids that its files had when they were listed alone.

    @property
    def is_unlisted(self) -> bool:
        """No manifest, data set or catalogue tells of it: it was only found."""
        return self.id_is_derived and not (self.manifest or self.source)


@dataclass(frozen=True)
class EventFacts:
    """What one source says of an event."""

    event: str
    source: str
    name: str | None = None
    hazard: str | None = None
    aliases: tuple[str, ...] = ()
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    lon: float | None = None
    lat: float | None = None
    radius_km: float | None = None
    extra: Mapping[str, str] = field(default_factory=dict)
    inferred: bool = False  # Read from a data set's names, so it only fills gaps.


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    events: list[EventFacts] = field(default_factory=list)
    failed: list[Failure] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)
    claimed: set[Path] = field(default_factory=set)  # Files and folders that it accounts for.

    def extend(self, other: "Listing") -> None:
        self.entries += other.entries
        self.events += other.events
        self.failed += other.failed
        self.skipped += other.skipped
        self.claimed |= other.claimed

    def fail(self, error: EvidenceError) -> None:
        self.failed.append(failure(error))

    def skip(self, source: object, reason: str) -> None:
        self.skipped.append(failure(EvidenceError(str(source), reason)))


def failure(error: EvidenceError) -> Failure:
    return Failure(*(without_secrets(printable(text)) for text in (error.source, error.reason)))


def without_secrets(text: str) -> str:
    """A signed address's key becomes a digest, which still tells two addresses apart."""
    if "://" not in text:
        return text
    return _SECRET.sub(lambda match: f"{match[1]}hidden-{digest_of(match[2])[:10]}", text)


def printable(text: str) -> str:
    """Text that can be stored, even if it came from a file name that is not Unicode."""
    return text.encode(errors="backslashreplace").decode()


def require_unicode(name: str) -> None:
    if name != printable(name) or "\0" in name:
        raise EvidenceError(name, "the name is not valid Unicode. Rename it.")


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str, sort_keys=True).encode()).hexdigest()


def derived_id(location: Location) -> str:
    """A file's name, then a hash of its whole path, which tells equal names apart."""
    whole = str(location)
    name = Path(whole.partition("?")[0] if isinstance(location, Remote) else whole).stem
    return f"{printable(name)}-{hashlib.sha256(os.fsencode(whole)).hexdigest()[:10]}"


def absolute(path: str | os.PathLike[str]) -> Path:
    """One spelling of a path from any working directory. A link to a file keeps its own name."""
    path = Path(path).expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
