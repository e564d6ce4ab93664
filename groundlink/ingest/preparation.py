"""From an entry to its rows: the slow part of ingest, done outside the writers' lock."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from operator import attrgetter

from groundlink.core.errors import EvidenceError
from groundlink.core.records import Failure, Kind, text_sha256
from groundlink.ingest.entries import Entry, Mask, Remote, Row
from groundlink.ingest.extras import extra_json
from groundlink.ingest.files import Derived, File, Files
from groundlink.ingest.own_masks import draw_layer
from groundlink.ingest.registry import AmbiguousEventError, Registry, name_key
from groundlink.ingest.transcripts import transcript_rows
from groundlink.ingest.values import as_utc
from groundlink.media.captions import read_captions
from groundlink.media.documents import read_passages
from groundlink.media.files import read_text
from groundlink.media.probe import MediaInfo
from groundlink.media.scenes import plan_scene

# The kinds that each format can be. The first is the one it has when the source names none.
_KINDS_OF: dict[str, tuple[Kind, ...]] = {
    "image": ("photo", "satellite"),
    "raster": ("satellite", "photo"),
    "video": ("video", "audio"),
    "audio": ("audio", "video"),
    "subtitles": ("transcript",),
    "pdf": ("report", "transcript"),
    "text": ("report", "text", "transcript"),
}
_TEXT_KINDS = ("text", "transcript", "report")
_ID_OF_PIECE = re.compile(r"#(x\d+_y\d+|(page\d+-)?passage\d+|text-[\d.]+-[\d.]+)$")
FAMILY_COLUMNS = (
    *("id", "parent", "kind", "path", "sha256", "linked"),
    *("manifest", "source", "digest", "source_event"),
)
_WHEREABOUTS = (
    *("id", "id_is_derived", "listed_as", "replaces", "listed_at", "manifest"),
    *("path", "pre_path", "captions", "masks"),
)
_SAID = attrgetter(*(f.name for f in fields(Entry) if f.name not in (*_WHEREABOUTS, "extra")))


@dataclass(frozen=True)
class Prepared:
    """An entry's rows, but for what only the store's newest state can decide."""

    entry: Entry
    event_option: str | None  # The event that the command gave to an entry that names none.
    digest: str
    rows: list[Row]
    mask_hashes: tuple[str, ...] = ()
    skipped: list[Failure] = field(default_factory=list)
    content: str | None = None  # Its `content_digest`, if it may be a stored asset that has moved.


def fits_event(row: Row, event_option: str | None) -> bool:
    return not event_option or name_key(row["source_event"] or "") == name_key(event_option)


def count_unchanged(family: Sequence[Row], digest: str, event_option: str | None) -> int:
    """How many stored rows came from this very entry; 0 if it has changed."""
    rows = [row for row in family if row["digest"] == digest]
    return len(rows) if all(fits_event(row, event_option) for row in rows) else 0


def _digests(entry: Entry, files: Sequence[File | Derived], linked: bool) -> tuple[str, str]:
    """Of what an entry says and holds; and of that together with where it lies."""
    masks = [(mask.task, mask.taxonomy, mask.encoding, mask.classes) for mask in entry.masks]
    hashes = [file.sha256() for file in files]
    said = (_SAID(entry), sorted(entry.extra.items()), masks, hashes, entry.manifest is None)
    digest = hashlib.sha256(ascii(said).encode())
    content = digest.hexdigest()
    place = [file.name for file in files] or (entry.id_is_derived and entry.manifest)
    digest.update(ascii((place, linked)).encode())
    return content, digest.hexdigest()


@dataclass(frozen=True)
class Preparer:
    files: Files
    registry: Registry
    families: Mapping[str, Sequence[Row]]  # What the store held when the run began.
    event: str | None
    link: bool
    dry_run: bool
    has_store: bool

    def prepare(self, entry: Entry) -> Prepared | int:
        """The entry's rows, or the number that are stored if nothing about it has changed."""
        if piece := _ID_OF_PIECE.search(entry.id):
            reason = f"ids that end in {piece[0]} are kept for what is cut from a file. Change it."
            raise EvidenceError(entry.listed_at, reason)
        option = None if entry.event else self.event
        family = self.families.get(entry.id, ())
        if entry.manifest is None and family and (manifest := family[0]["manifest"]):
            # Met without its manifest, the file would lose its event, text and labels.
            reason = f"it is in the store as {manifest} lists it. Ingest that to update it."
            return Prepared(entry, option, "", [], skipped=[Failure(entry.listed_at, reason)])
        if self.dry_run and any(isinstance(at, Remote) for at in (entry.path, entry.pre_path)):
            return self._unfetched(entry, option)
        post, pre, captions = (
            self.files.open(location) if location else None
            for location in (entry.path, entry.pre_path, entry.captions)
        )
        masks, unlabelled = self._open_masks(entry, post)
        scenes = [file for file in (post, pre) if file]
        linked = self.link and bool(scenes) and not any(file.is_remote for file in scenes)
        opened = [file for file in (post, pre, captions, *masks) if file]
        copied = [] if self.dry_run else [*masks, *([] if linked else scenes)]

        if family and not entry.replaces:
            # A scene that is met again alone, or with no kind, stays the scene that it was.
            is_same = (
                post
                and not pre
                and entry.is_unlisted
                and entry.kind in (None, "satellite")
                and (family[0]["kind"], family[0]["linked"]) == ("satellite", linked)
                and family[0]["sha256"] == post.sha256()
            )
            known = family[0]["digest"] if is_same else _digests(entry, opened, linked)[1]
            if unchanged := count_unchanged(family, known, option):
                for file in copied:  # Puts back an object that has gone missing.
                    file.keep()
                return unchanged

        self._require_clear_event(entry, entry.event or option)
        rows, skipped = _cut(entry, post, pre, captions)
        skipped += unlabelled
        if post and entry.masks:
            _require_usable(entry.masks, post)
        may_have_moved = self.has_store and entry.id_is_derived and not family
        if self.dry_run and not (family or may_have_moved):
            return Prepared(entry, option, "", rows, skipped=skipped)
        for file in copied:
            file.keep()
        content, digest = _digests(entry, opened, linked)
        shared = {
            "digest": digest,
            "content_digest": content if entry.id_is_derived else None,
            "linked": linked,
        }
        for row in rows:
            row |= shared
            row["sha256"] = post.sha256() if post else row["text_sha256"]
            if pre and row.get("pre_path"):
                row["pre_sha256"] = pre.sha256()
        hashes = tuple(mask.sha256() for mask in masks)
        return Prepared(
            entry, option, digest, rows, hashes, skipped, content if may_have_moved else None
        )

    def _open_masks(
        self, entry: Entry, post: File | None
    ) -> tuple[list[File | Derived], list[Failure]]:
        """A map layer may be several files, and cover many scenes: its part in this one is kept."""
        masks: list[File | Derived] = []
        skipped = []
        for mask in entry.masks:
            if mask.layer and post:
                content, left_out = draw_layer(mask, mask.layer, post.path)
                masks.append(self.files.derived(str(mask.path), content))
                skipped += left_out
            else:
                masks.append(self.files.open(mask.path))
        return masks, skipped

    def _unfetched(self, entry: Entry, option: str | None) -> Prepared | int:
        """A dry run downloads no evidence, so it goes by the listing alone."""
        row = _as_said(entry, entry.kind or "photo") | {"path": str(entry.path)}
        return len(self.families.get(entry.id, ())) or Prepared(entry, option, "", [row])

    def _require_clear_event(self, entry: Entry, name: str | None) -> None:
        try:
            if name:
                self.registry.find(name)
        except AmbiguousEventError as error:
            raise EvidenceError(entry.listed_at, str(error)) from error


def _require_usable(masks: Sequence[Mask], scene: File) -> None:
    """Find a damaged mask, or one that the user's mapping does not cover, before any training."""
    from groundlink.media.truths import require_raster_truth

    for mask in masks:
        if mask.encoding == "raster":
            require_raster_truth(mask.path, mask.classes, scene.path)


def _cut(
    entry: Entry, post: File | None, pre: File | None, captions: File | None
) -> tuple[list[Row], list[Failure]]:
    if post is None:
        if entry.kind not in (None, *_TEXT_KINDS):
            raise EvidenceError(entry.listed_at, f"a {entry.kind} needs a file. Give its path.")
        return [_as_said(entry, entry.kind or "text")], []
    info = post.info()
    kind = _kind(entry, post, info, pre)
    row = _as_said(entry, kind) | {"path": post.name}
    if kind in _TEXT_KINDS:
        return _texts(entry, row, post, info), []
    row |= {"width": info.width, "height": info.height}
    if row["captured_at"] is None and info.captured_at:
        row["captured_at"] = as_utc(datetime.fromisoformat(info.captured_at))
    if row["lon"] is None:
        row |= {"lon": info.lon, "lat": info.lat}
    if kind == "photo":
        return [row], []
    if kind == "satellite":
        return _windows(entry, row | {"sensor": entry.sensor or info.sensor}, post, pre)
    has_video = info.has_video and kind == "video"
    row |= {"duration": info.duration, "has_audio": info.has_audio, "has_video": has_video}
    return _with_captions(row, post, captions, info)


def _as_said(entry: Entry, kind: Kind) -> Row:
    return {
        "id": entry.id,
        "kind": kind,
        "source": entry.source,
        "source_group": entry.source_group,
        "licence": entry.licence,
        "manifest": entry.manifest,
        "part": "",
        "captured_at": entry.captured_at,
        "lon": entry.lon,
        "lat": entry.lat,
        "footprint": entry.footprint,
        "extra": extra_json(entry.extra),
    } | _text_columns(entry.text)


def _text_columns(text: str | None) -> Row:
    return {"text": text, "text_sha256": text_sha256(text) if text else None}


def _kind(entry: Entry, post: File, info: MediaInfo, pre: File | None) -> Kind:
    possible = _KINDS_OF[info.format]
    kind = entry.kind or ("satellite" if pre else possible[0])
    if pre and kind != "satellite":
        raise EvidenceError(
            entry.listed_at, f"a {kind} has no pre image. Remove it, or make the kind satellite."
        )
    if kind not in possible or (kind == "audio" and not info.has_audio):
        raise EvidenceError(
            post.name,
            f"it is given as {kind}, but holds {'no sound' if kind in possible else info.format}. "
            "Check the path and the kind.",
        )
    if pre and "satellite" not in _KINDS_OF[pre.info().format]:
        raise EvidenceError(pre.name, "the pre image is not an image. Check the path.")
    return kind


def _piece(whole: Row, name: str) -> Row:
    """A window or passage. They overlap in subject, so they form one source group."""
    return whole | {
        "id": f"{whole['id']}#{name}",
        "parent": whole["id"],
        "source_group": whole["source_group"] or whole["id"],
    }


def _windows(
    entry: Entry, scene: Row, post: File, pre: File | None
) -> tuple[list[Row], list[Failure]]:
    plan = plan_scene(post.path, pre.path if pre else None)
    rows = []
    for window in plan.windows:
        row = _piece(scene, window.name) if window.name else dict(scene)
        row |= {"part": window.part, "width": window.width, "height": window.height}
        if window.footprint:
            row["footprint"] = window.footprint
            if window.name or entry.lon is None:  # One given point cannot be every window's.
                row |= {"lon": window.lon, "lat": window.lat}
        if pre and window.pre_part is not None:
            row |= {"pre_path": pre.name, "pre_part": window.pre_part}
        rows.append(row)
    total = len(plan.windows) + len(plan.skipped)
    return rows, [
        Failure(post.name, f"{count} of {total} windows hold only {why}.")
        for why, count in Counter(plan.skipped.values()).items()
    ]


def _with_captions(
    row: Row, post: File, captions: File | None, info: MediaInfo
) -> tuple[list[Row], list[Failure]]:
    if not (captions or info.has_subtitles):
        return [row], []
    try:
        cues = read_captions((captions or post).path)
    except EvidenceError as error:  # The recording is evidence all the same.
        return [row], [Failure(error.source, f"The captions were left out: {error.reason}")]
    return [row, *transcript_rows(row, cues, "captions" if captions else "subtitles")], []


def _texts(entry: Entry, row: Row, file: File, info: MediaInfo) -> list[Row]:
    if entry.text:  # A row's own text is never joined to that of its file.
        row = row | {"extra": extra_json({**entry.extra, "text": entry.text})}
    if row["kind"] == "text":
        return [row | _text_columns(read_text(file.path))]
    if info.format == "subtitles":
        rows = transcript_rows(row, read_captions(file.path), "captions")
    else:
        rows, on_page = [], Counter[int | None]()
        for passage in read_passages(file.path):
            on_page[passage.page] += 1
            page = f"page{passage.page}-" if passage.page else ""
            part = f"{page}passage{on_page[passage.page]}"
            rows.append(_piece(row, part) | {"part": part} | _text_columns(passage.text))
    if not rows:
        raise EvidenceError(file.name, "it holds no text. Check the file.")
    return rows
