"""Finding out what a file is, and that it is whole, without decoding all of it."""

import mimetypes
from pathlib import Path

from groundlink.core.errors import EvidenceError
from groundlink.media.documents import read_pdf_pages
from groundlink.media.files import StrPath, failing_alone, read_text, sniff
from groundlink.media.info import MediaInfo
from groundlink.media.stills import describe_still, is_still

__all__ = ["MediaInfo", "probe"]


def probe(path: StrPath) -> MediaInfo:
    """Describe a file by its content. Raises EvidenceError if it cannot serve as evidence."""
    with failing_alone(path):
        return _describe(Path(path))


def _describe(path: Path) -> MediaInfo:
    family = sniff(path)
    if family == "recording":
        from groundlink.media.playback import describe_recording

        return describe_recording(path)
    if family == "pdf":
        read_pdf_pages(path, until_text=True)
        return MediaInfo("pdf")
    if family == "subtitles":
        read_text(path)
        return MediaInfo("subtitles")
    if family == "text":
        _require_text(path)
        return MediaInfo("text")
    if is_still(path):
        return describe_still(path)
    from groundlink.media.rasters import open_raster

    with open_raster(path) as raster:
        return raster.describe()


def _require_text(path: Path) -> None:
    promised = mimetypes.types_map.get(path.suffix.lower(), "").partition("/")[0]
    if promised in ("image", "video", "audio") or path.suffix.lower() == ".pdf":
        raise EvidenceError(
            path,
            f"it is named {path.suffix} but holds text, as a failed download does. "
            "Download it again.",
        )
    if not read_text(path).strip():
        raise EvidenceError(path, "the file is empty but for white space. Copy it again.")
