"""Static STAC catalogues and items, such as Maxar's and Umbra's open data."""

import codecs
import os
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urljoin

from groundlink.core.errors import EvidenceError
from groundlink.core.taxonomy import hazard_named_in
from groundlink.ingest import web
from groundlink.ingest.context import Context
from groundlink.ingest.entries import Entry, EventFacts, Listing, Location, Remote
from groundlink.ingest.registry import AmbiguousEventError
from groundlink.media.files import read_text

if TYPE_CHECKING:
    from groundlink.ingest.stac_documents import Document, Item

MAX_DOCUMENTS = 100_000
_MAXAR_EVENT = re.compile(r"//maxar-opendata[^/]*/events/([^/]+)/")
_KEPT = ("platform", "gsd", "grid:code", "eo:cloud_cover", "tile:clouds_percent", "view:off_nadir")


class _NotDownloadedError(EvidenceError):
    """A local document leads to the network, which the user has not asked for."""


@dataclass(frozen=True)
class _Lineage:
    """What the collections above an item say of it."""

    event: str | None = None
    licence: str | None = None
    source: str | None = None


def read_catalogues(starts: Sequence[Location], context: Context, named: bool) -> Listing:
    """Follow child and item links. `named` tells that the user named these very documents."""
    crawl = _Crawl(context, named)
    # Shallowest first, so that an item is reached through its collection and inherits from it.
    for start in sorted(starts, key=_depth_and_role):
        crawl.follow(start)
    crawl.listing.entries = _paired(crawl.sound_entries(), context)
    return crawl.listing


def _depth_and_role(location: Location) -> tuple[int, int]:
    path = Path(str(location))
    return len(path.parts), {"catalog.json": 0, "collection.json": 1}.get(path.name, 2)


class _Crawl:
    """A downloaded catalogue's own files are preferred to the addresses that it gives."""

    def __init__(self, context: Context, named: bool) -> None:
        self.listing = Listing()
        self._context, self._named = context, named
        self._seen: set[str] = set()
        self._stands_for: defaultdict[Location | None, set[str]] = defaultdict(set)  # Addresses.

    def follow(self, start: Location) -> None:
        pending = deque([(start, _Lineage())])
        while pending:
            location, lineage = pending.popleft()
            if str(location) in self._seen:
                continue
            self._seen.add(str(location))
            if len(self._seen) > MAX_DOCUMENTS:
                reason = f"it leads to over {MAX_DOCUMENTS:,} documents. Name one collection."
                raise EvidenceError(str(start), reason)
            try:
                pending += self._visit(location, lineage)
            except EvidenceError as error:
                self._report(error)

    def sound_entries(self) -> list[Entry]:
        """Some providers give each item's image one name, so a file of that name may be any's."""
        sound = []
        for entry in self.listing.entries:
            if len(self._stands_for[entry.path]) > 1:
                reason = f"{entry.path} may be another item's. Keep each item in its own folder."
                self.listing.fail(EvidenceError(entry.listed_at, reason))
            else:
                sound.append(entry)
        return sound

    def _report(self, error: EvidenceError) -> None:
        if isinstance(error, _NotDownloadedError) and not self._named:
            self.listing.skip(error.source, error.reason)
        else:
            self.listing.fail(error)

    def _visit(self, location: Location, lineage: _Lineage) -> list[tuple[Location, _Lineage]]:
        from groundlink.ingest.stac_documents import Document, Item
        from groundlink.media.json_files import following

        content = (
            web.read_document(location).removeprefix(codecs.BOM_UTF8)
            if isinstance(location, Remote)
            else read_text(location)
        )
        with following("STAC", str(location)):
            document = Document.model_validate_json(content)
            if document.type == "Feature":
                self._add_item(Item.model_validate_json(content), location, str(location), lineage)
                return []
        for number, feature in enumerate(document.features, 1):
            listed_at = f"{location}, item {number}"
            try:
                with following("STAC", listed_at):
                    self._add_item(Item.model_validate(feature), location, listed_at, lineage)
            except EvidenceError as error:
                self._report(error)
        if document.hrefs("next"):
            self.listing.skip(location, "it is one page of a search. Ingest its other pages too.")
        return self._links(document, location, _below(document, lineage))

    def _links(
        self, document: "Document", location: Location, lineage: _Lineage
    ) -> list[tuple[Location, _Lineage]]:
        linked, remote = [], 0
        for href in document.hrefs("child", "item"):
            try:
                target = self._resolve(href, location, document.home, str(location))
                linked.append((target, lineage))
            except _NotDownloadedError:
                remote += 1
            except EvidenceError as error:
                self._report(error)
        if remote:
            reason = f"{remote} of its links lead to the web. Add --download to follow them."
            self._report(_NotDownloadedError(str(location), reason))
        return linked

    def _resolve(self, href: str, location: Location, home: str, listed_at: str) -> Location:
        if isinstance(location, Remote):
            url = _address(location.url, href, listed_at)
            return Remote(url, linked_from=location.linked_from or location.url)
        if _is_local(href):
            path = _local(href, location)
            if "\0" in href:
                raise EvidenceError(listed_at, f"it links to {href!r}, which is no name. Mend it.")
            if os.path.lexists(path) or _is_local(home):
                return path
        url = _address(home, href, listed_at)
        beside = location.parent / Path(unquote(url.partition("?")[0])).name
        # Every level of a catalogue has a catalog.json.
        if os.path.lexists(beside) and not beside.is_dir() and beside.suffix != ".json":
            self._stands_for[beside].add(url)
            return beside
        if not self._context.download:
            raise _NotDownloadedError(
                listed_at,
                f"its image is not on this machine, but at {url}. "
                "Add --download to fetch it, or put the file beside this one.",
            )
        return Remote(url)

    def _add_item(
        self, item: "Item", location: Location, listed_at: str, lineage: _Lineage
    ) -> None:
        if (asset := item.image()) is None:
            self.listing.skip(listed_at, f"the item {item.id} has no GeoTIFF or JPEG 2000 image.")
            return
        if isinstance(location, Path):
            self.listing.claimed |= {_local(other.href, location) for other in item.assets.values()}
        image = self._resolve(asset.href, location, item.home, listed_at)
        if isinstance(image, Path):
            self.listing.claimed.add(image)
        lineage, properties = _of_maxar(item.home) or lineage, item.properties
        others = (properties.model_extra or {}) | {"grid:code": properties.grid_cell}
        is_umbra = any(name.startswith("umbra:") for name in others)
        event = None if self._context.event else lineage.event
        if event:
            facts = EventFacts(event, "STAC", hazard=hazard_named_in(event), inferred=True)
            self.listing.events.append(facts)
        self.listing.entries.append(
            Entry(
                id=item.id,
                listed_at=listed_at,
                path=image,
                kind="satellite",
                event=event,
                source=lineage.source or ("Umbra" if is_umbra else item.collection),
                source_group=properties.grid_cell,
                licence=properties.license or lineage.licence,
                sensor="sar" if any(name.startswith("sar:") for name in others) else None,
                captured_at=properties.time or properties.start_datetime,
                extra={
                    name.replace(":", "_"): str(others[name])
                    for name in _KEPT
                    if others.get(name) is not None
                },
            )
        )


def _is_local(href: str) -> bool:
    return not web.is_url(href) or href.startswith("file://")


def _local(href: str, document: Path) -> Path:
    """An href is percent-encoded, though many writers give a file's name as it is."""
    name = href.removeprefix("file://")
    as_it_is, decoded = (os.path.normpath(document.parent / n) for n in (name, unquote(name)))
    return Path(decoded if os.path.lexists(decoded) else as_it_is)


def _address(base: str, href: str, listed_at: str) -> str:
    with suppress(ValueError):
        url = web.https_form(urljoin(web.https_form(base), href))
        if url.startswith(("http://", "https://")):
            return url
    raise EvidenceError(
        listed_at, f"it links to {href}, which is no web address. Ask its publisher."
    )


def _of_maxar(home: str) -> _Lineage | None:
    match = _MAXAR_EVENT.search(home)
    return _Lineage(unquote(match[1]), "CC-BY-NC-4.0", "Maxar Open Data") if match else None


def _below(catalogue: "Document", lineage: _Lineage) -> _Lineage:
    lineage, name, licence = _of_maxar(catalogue.home) or lineage, catalogue.id, catalogue.license
    return _Lineage(
        event=lineage.event or (name if name and hazard_named_in(name) else None),
        licence=lineage.licence if licence in (None, "proprietary", "other") else licence,
        source=catalogue.providers[0].name if catalogue.providers else lineage.source or name,
    )


def _paired(entries: list[Entry], context: Context) -> list[Entry]:
    """Where an event's start is known, a grid cell's last image before it is the pre image."""
    before: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
    after: list[tuple[tuple[str, str], Entry]] = []
    for entry in entries:
        name = entry.event or context.event
        try:
            event = context.registry.find(name) if name else None
        except AmbiguousEventError:  # The pipeline reports it.
            continue
        start = context.registry.rows[event]["starts_at"] if event else None
        if event and start and entry.source_group and entry.captured_at:
            if entry.captured_at < start:
                before[event, entry.source_group].append(entry)
            else:
                after.append(((event, entry.source_group), entry))
    result = {entry.id: entry for entry in entries}
    if len(result) < len(entries):  # The pipeline reports the ids that repeat.
        return entries
    for cell, post in after:
        if before[cell]:
            pre = max(before[cell], key=lambda entry: str(entry.captured_at))
            result[post.id] = replace(post, pre_path=pre.path, replaces=(pre.id,))
            result.pop(pre.id, None)
    return list(result.values())
