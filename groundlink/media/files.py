"""Recognising a file by its first bytes, and the checks that all formats share."""

import errno
import os
import re
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from groundlink.core.errors import EvidenceError, GroundlinkError
from groundlink.media.limits import MAX_TEXT_BYTES, require_within

StrPath = str | os.PathLike[str]
Family = Literal["still", "tiff", "jpeg2000", "pdf", "subtitles", "text", "recording"]

_HEAD_BYTES = 4096
_SIGNATURES: dict[Family, bytes] = {
    "still": (
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0"
        rb"|....ftyp(hei[cxms]|hev[cx]|mif1|msf1|avi[fs])"
    ),
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "jpeg2000": rb"\0\0\0\x0cjP  ",
    "pdf": rb"\s*%PDF-",
    "subtitles": (
        rb"(\xef\xbb\xbf)?\s*"
        rb"(WEBVTT|\[Script Info\]|(\d+[ \t\r]*\n)?\d+:\d\d:\d\d[,.]\d+ *-->)"
    ),
}
_POINTS_ELSEWHERE = (
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?"
    rb"(#EXTM3U|ffconcat version|\[playlist\]|<(VRTDataset|GDAL_WM|MPD\b|asx\b|smil\b))"
)
_BINARY = rb"[\0-\x08\x0e-\x19\x1c-\x1f]"
_ISO_BOXES = b"ftyp free mdat meta mfra moof moov sidx skip styp uuid wide".split()
# What Python itself raises on a file's bad text, absurd number or endless nesting.
_ANY_READER_FAULTS = (OSError, UnicodeError, ArithmeticError, RecursionError)
UNFORESEEN = "reading it failed unexpectedly"
_LONGEST_DETAIL = 200
_NO_SUCH_PATH = (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)


class FileVersion(NamedTuple):
    """A cache key that changes when the file does."""

    path: Path
    size: int
    changed_ns: int


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Report a failure to open `path`, or any of a decoder's `faults`, as an EvidenceError."""
    decoding_faults: tuple[type[Exception], ...] = (*_ANY_READER_FAULTS, *faults)
    try:
        yield
    except PermissionError as error:
        raise EvidenceError(path, "the file may not be read. Check its permissions.") from error
    except decoding_faults as error:
        if isinstance(error, FileNotFoundError) or getattr(error, "errno", 0) in _NO_SUCH_PATH:
            raise EvidenceError(path, "the file does not exist. Check the path.") from error
        detail = str(getattr(error, "strerror", None) or error.__cause__ or error)
        for name in (str(path.absolute()), str(path), path.name):
            detail = detail.replace(name, "file")
        raise damaged(path, detail.rstrip(".")) from error


@contextmanager
def failing_alone(source: StrPath) -> Iterator[None]:
    """Lay what no reader foresaw at this input's door, or it would end its batch on every run.

    A missing library, and a system call that fails outside `reading`, are the machine's faults.
    """
    try:
        yield
    except (GroundlinkError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        detail = f"{type(error).__name__}: {error}"[:_LONGEST_DETAIL]
        raise EvidenceError(
            source, f"{UNFORESEEN} ({detail}). Convert it to another format, and report this."
        ) from error


def damaged(path: Path, detail: str) -> EvidenceError:
    return EvidenceError(
        path, f"the file is truncated or damaged ({detail}). Copy or download it again."
    )


def file_version(path: Path) -> FileVersion:
    with reading(path):
        status = path.stat()
    return FileVersion(path, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns))


def sniff(path: Path) -> Family:
    """Which reader a file is for. FFmpeg is left to recognise any other binary content."""
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise EvidenceError(path, "this is not a regular file. Name a file instead.")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    if not head:
        raise EvidenceError(path, "the file is empty. Copy or download it again.")
    for family, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return family
    if re.match(_POINTS_ELSEWHERE, head):
        raise EvidenceError(
            path,
            "this is a playlist or virtual raster, which only points to other files or "
            "addresses. Give the media files themselves.",
        )
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))  # Text, for read_text to refuse.
    return "recording" if re.search(_BINARY, head) and not is_utf16 else "text"


def read_text(path: Path) -> str:
    require_within(path, file_version(path).size, MAX_TEXT_BYTES, "bytes of text", "Split it.")
    with reading(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise EvidenceError(path, "the text is not UTF-8. Save it as UTF-8.") from error


def require_declared_length(path: Path) -> None:
    """Refuse a RIFF (WAV, AVI) or ISO media (MP4, HEIC) file that is shorter than it says.

    Their decoders take the early end for the real one, or notice only when they get there.
    """
    size = file_version(path).size
    with reading(path, struct.error), path.open("rb") as file:
        head = file.read(8)
        end = 0
        if head.startswith(b"RIFF"):
            (length,) = struct.unpack("<I", head[4:])
            # A writer that could not seek back leaves a placeholder of about 2 or 4 GiB.
            end = length if length < 0x7FFF0000 else 0
        elif head.endswith(b"ftyp"):
            while end + 16 <= size:
                file.seek(end)
                length, name, long_length = struct.unpack(">I4sQ", file.read(16))
                length = long_length if length == 1 else length
                if length < 8 or name not in _ISO_BOXES:  # Runs to the end, or a vendor's trailer.
                    break
                end += length
    if end > size:
        raise damaged(path, f"{size:,} of at least {end:,} bytes are there")
