"""The largest inputs that are read. Each is checked from a header, before any decoding."""

from pathlib import Path

from groundlink.core.errors import EvidenceError

MAX_IMAGE_PIXELS = 400_000_000  # Formats that can only be decoded whole: JPEG, PNG, HEIC...
MAX_SCENE_SIDE = 250_000
MAX_SCENE_BANDS = 512
MAX_BLOCK_BYTES = 1 << 30  # One tile or strip of a TIFF, which GDAL decodes whole.
MAX_FRAME_PIXELS = 140_000_000  # 16K video.
MAX_HOURS = 48
MAX_TEXT_BYTES = 64 << 20
MAX_PDF_PAGES = 10_000


def require_within(path: Path, amount: float, limit: int, unit: str, remedy: str) -> None:
    if amount > limit:
        reason = f"{round(amount):,} {unit} is over the limit of {limit:,}. {remedy}"
        raise EvidenceError(path, reason)
