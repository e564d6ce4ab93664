"""Telling what sort of source a path or address is, and listing what it holds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.ingest import gdacs, stac, web
from groundlink.ingest.context import Context
from groundlink.ingest.entries import (
    Entry,
    Listing,
    Location,
    Remote,
    absolute,
    derived_id,
    failure,
)
from groundlink.ingest.event_tables import is_named_events, read_event_table
from groundlink.ingest.folders import Tree, sidecar_reason, walk
from groundlink.ingest.layouts import LAYOUTS, read_data_set_table
from groundlink.ingest.loose_files import Captions, list_loose_files
from groundlink.ingest.manifest import read_manifest
from groundlink.ingest.names import CAPTION_SUFFIXES, is_media_name
from groundlink.ingest.tables import TABLE_SUFFIXES, NoHeaderError
from groundlink.media.files import reading
from groundlink.media.probe import probe

_HEAD_BYTES = 1 << 16
_TEXT_SUFFIXES = (".txt", ".md", *CAPTION_SUFFIXES)


def locate_source(source: str | Path) -> Location:
    return Remote(web.https_form(str(source))) if web.is_url(str(source)) else absolute(source)


def list_sources(
    sources: Sequence[Location], context: Context
) -> list[tuple[Location | None, Listing]]:
    """Each source's listing. Media files share one, under None, so that they can form pairs.

    Raises EvidenceError if no source is there and can be understood.
    """
    context.files.recall(sources)
    listings: list[tuple[Location | None, Listing]] = []
    loose, unreadable = [], []
    for source in sources:
        try:
            if listing := _list_source(source, context):
                listings.append((source, listing))
            elif isinstance(source, Path):
                loose.append(source)
        except EvidenceError as error:
            unreadable.append(error)
            listings.append((source, Listing(failed=[failure(error)])))
    if unreadable and len(unreadable) == len(sources):
        raise unreadable[0]
    listed = {path for _, listing in listings for path in listing.claimed}
    listings.append((None, list_loose_files([p for p in loose if p not in listed], context)))
    listings += [(path, Listing()) for path in loose]
    captions = Captions()
    told_of = {
        file
        for _, listing in listings
        for entry in listing.entries
        if entry.path and not entry.is_unlisted
        for file in (entry.path, entry.pre_path)
    }
    for _, listing in listings:
        listing.entries = [
            _completed(entry, context, captions) if entry.path else entry
            for entry in listing.entries
            if not (entry.is_unlisted and entry.path in told_of)
        ]
    return listings


def _list_source(source: Location, context: Context) -> Listing | None:
    """None for a file that is evidence itself."""
    if isinstance(source, Remote):
        return _list_address(source, context)
    if context.in_store(source):
        raise EvidenceError(source, "this is inside the store. Name the evidence instead.")
    if source.is_dir():
        return _list_folder(source, context)
    if not source.exists():
        raise EvidenceError(source, "there is no such file or folder. Check the path.")
    return _list_file(source, context)


def _completed(entry: Entry, context: Context, captions: Captions) -> Entry:
    # Before anything listed these files, or paired them, they may have come in on their own.
    alone = (derived_id(file) for file in (entry.path, entry.pre_path) if file)
    if others := [id for id in alone if id != entry.id]:
        entry = replace(entry, replaces=(*entry.replaces, *others))
    if entry.kind is None and context.kind:
        entry = replace(entry, kind=context.kind)
    if isinstance(entry.path, Path) and (sidecar := captions.beside(entry.path)):
        entry = replace(entry, captions=sidecar)
    return entry


def _list_address(remote: Remote, context: Context) -> Listing:
    if is_media_name(web.suffix(remote.url)):
        return Listing([Entry(derived_id(remote), str(remote), remote)])
    content = web.read_document(remote)
    role = _document_role(content[:_HEAD_BYTES], content[-_HEAD_BYTES:])
    if role == "feed":
        return gdacs.read_feed(str(remote), content)
    if role == "catalogue":
        return stac.read_catalogues([remote], context, named=True)
    raise EvidenceError(
        remote.url, "this is no STAC catalogue, GDACS feed or media file. Download it first."
    )


def _document_role(head: bytes, tail: bytes) -> str | None:
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()[:1]
    if start == b"<" and b"xmlns:gdacs" in head:
        return "feed"
    return "catalogue" if start == b"{" and b'"stac_version"' in head + tail else None


def _role(path: Path) -> str:
    """What a file with no media suffix is: feed, catalogue, table, media, text or other."""
    if path.suffix.lower() in TABLE_SUFFIXES:
        return "table"
    with reading(path), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(0, path.stat().st_size - _HEAD_BYTES))
        if role := _document_role(head, file.read()):
            return role
    if _is_manifest_in_disguise(head):
        return "table"
    if path.suffix.lower() in _TEXT_SUFFIXES:
        return "media"
    try:
        return "text" if probe(path).format == "text" else "media"
    except EvidenceError:
        return "other"


def _is_manifest_in_disguise(head: bytes) -> bool:
    """Excel names its tab-separated exports .txt, and JSON Lines is often named .json."""
    start = head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    first_line = re.split(rb"[\r\n]", start, maxsplit=1)[0]
    return bool(
        re.search(rb'(?i)(^|[\t,;])"?path"?[\t,;]|[\t,;]"?path"?$', first_line)
        or re.match(rb'\s*\[?\s*\{[^{}]*"path"\s*:', start)
    )


def _role_of(path: Path, context: Context) -> str:
    return "media" if is_media_name(path.name) else context.files.open(path).note("role", _role)


def _list_file(path: Path, context: Context) -> Listing | None:
    role = _role_of(path, context)
    if role == "feed":
        return gdacs.read_feed_file(path)
    if role == "catalogue":
        return stac.read_catalogues([path], context, named=True)
    if role != "table":
        return None
    if listing := read_data_set_table(path):
        return listing
    listing = _list_table(path, context)
    if not is_named_events(path):
        for beside in sorted(filter(is_named_events, path.parent.iterdir())):
            try:
                listing.extend(read_event_table(beside))
            except EvidenceError as error:
                listing.fail(error)
    return listing


def _list_table(path: Path, context: Context) -> Listing:
    try:
        listing = read_manifest(path, context.mapping)
    except NoHeaderError as not_a_manifest:
        try:
            return read_event_table(path)
        except NoHeaderError:
            if is_named_events(path):
                raise
            raise not_a_manifest from None
    entries, listing.entries = listing.entries, []
    for entry in entries:
        files = (entry.path, entry.pre_path)
        if not context.download and any(isinstance(file, Remote) for file in files):
            reason = "its file is at a web address. Add --download to fetch it."
        elif any(isinstance(file, Path) and context.in_store(file) for file in files):
            reason = "its file is inside the store. Name the original instead."
        else:
            listing.entries.append(entry)
            continue
        listing.fail(EvidenceError(entry.listed_at, reason))
    return listing


def _list_folder(root: Path, context: Context) -> Listing:
    listing = Listing()
    tree = walk(root, context, listing)
    context.files.recall(tree.files())
    if context.mapping:
        listing.claimed.add(context.mapping.path)
    _list_data_sets(tree, context, listing)

    by_role: dict[str, list[Path]] = {"table": [], "feed": [], "catalogue": [], "media": []}
    for path in tree.files(without=listing.claimed):
        try:
            if reason := sidecar_reason(path):
                listing.skip(path, reason)
            elif (role := _role_of(path, context)) in by_role:
                by_role[role].append(path)
            else:
                listing.skip(path, "it is no image, recording, report, manifest or feed.")
        except EvidenceError as error:
            listing.fail(error)
    for path in (*by_role["table"], *by_role["feed"]):
        try:
            is_feed = path in by_role["feed"]
            listing.extend(gdacs.read_feed_file(path) if is_feed else _list_table(path, context))
        except NoHeaderError as error:
            listing.skip(path, f"it is not a manifest: {error.reason}")
        except EvidenceError as error:
            listing.fail(error)
    if by_role["catalogue"]:
        listing.extend(stac.read_catalogues(by_role["catalogue"], context, named=False))

    loose = [path for path in by_role["media"] if path not in listing.claimed]
    listing.extend(list_loose_files(loose, context, listing.claimed))
    used = {str(file) for entry in listing.entries for file in (entry.path, entry.pre_path)}
    listing.skipped = [skipped for skipped in listing.skipped if skipped.source not in used]
    return listing


def _list_data_sets(tree: Tree, context: Context, listing: Listing) -> None:
    for folder in tree.folders:
        for layout in LAYOUTS:
            if listing.claimed.isdisjoint((folder, *folder.parents)):
                try:
                    listing.extend(layout(folder, tree, context) or Listing())
                except EvidenceError as error:
                    listing.fail(error)
                    listing.claimed.add(folder)
