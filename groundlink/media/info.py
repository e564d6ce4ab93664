"""What a file says about itself."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Format = Literal["image", "raster", "video", "audio", "subtitles", "pdf", "text"]
Sensor = Literal["optical", "sar"]


@dataclass(frozen=True)
class MediaInfo:
    format: Format
    width: int | None = None  # As displayed.
    height: int | None = None
    duration: float | None = None  # Seconds.
    has_audio: bool = False
    has_video: bool = False
    has_subtitles: bool = False  # Embedded, and as text.
    captured_at: str | None = None  # ISO 8601, with an offset only if the file gives one.
    lon: float | None = None
    lat: float | None = None
    footprint: str | None = None  # WKT in longitude and latitude.
    sensor: Sensor | None = None


def first_time(*tags: object) -> str | None:
    """The first tag that holds an ISO 8601 or EXIF date, in ISO 8601."""
    for tag in tags:
        try:
            time = datetime.fromisoformat(re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", str(tag).strip()))
        except ValueError:
            continue
        if 1970 < time.year < 9999:  # A clock that was never set reads 1904, 1970 or 9999.
            return time.isoformat()
    return None


def position(lon: float, lat: float) -> tuple[float, float] | tuple[None, None]:
    """A receiver with no fix writes zeros or NaN, which are no position."""
    if abs(lon) <= 180 and abs(lat) <= 90 and (lon, lat) != (0, 0):
        return lon, lat
    return None, None
