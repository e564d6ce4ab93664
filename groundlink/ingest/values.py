"""Numbers, positions and times, as people and spreadsheets write them.

Each parser raises ValueError with the cause and the remedy, for its caller to name the row.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from groundlink.media.info import position

_NOTHING = {"", "-", "--", "?", "n/a", "#n/a", "na", "nan", "nat", "null", "<na>", "\\n"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_ANGLE = re.compile(
    r"(?P<before>[nsew-])?\s*(?P<degrees>[\d.,]+)\s*"
    r"(?:(?:°|deg(?:rees)?)\s*(?:(?P<minutes>[\d.,]+)\s*'(?:\s*(?P<seconds>[\d.,]+)\s*(?:\"|''))?)?)?"
    r"\s*(?P<after>[nsew-])?"
)
_SIGNS = str.maketrans("\u2212\u2013\u2032\u2019\u2033\u201d\u00ba\u02da", "--''\"\"°°")
_SHORT_DATE = re.compile(r"(?<![\d:./-])(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?![\d:])")
# As in Finland and in file names. Python reads 10.30 as 0.3 s past ten, and 10-30 as a zone.
_ODD_CLOCK = re.compile(r"(?<=\d[T ])(\d\d?)([.-])(\d\d)(?:\2(\d\d))?(?=$|[\sZ+-])")
_ZONE_AND_OFFSET = re.compile(r"\s(?![AP]M)([A-Z]{2,5})[-+]\d\d?(:?\d\d)?$")
_YEAR_FIRST = r"\d{4}([-/ ]0?[1-9][-/ ]|[-/ ]1[0-2][-/ ]|(0[1-9]|1[0-2])\d\d)"
_MONTH_NAME = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_FIRST_YEAR = 1000
_LONGEST_VALUE = 100
_EXCEL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_EXCEL_DAYS = (20_000, 80_000)  # 1954 to 2119.
_EPOCH_SECONDS = (1e8, 1e10)  # 1973 to 2286.


def given(cell: str | None, *also_nothing: str) -> str | None:
    """A cell's value, or None if it is blank or holds a usual way of saying so."""
    if not cell:
        return None
    value = cell.strip()
    folded = value.casefold()
    return None if folded in _NOTHING or folded in also_nothing else value


def _plain(text: str) -> str:
    if len(text) > _LONGEST_VALUE:
        raise ValueError(f"{text[:20]!r}... is too long for a number or a date. Check its column.")
    return unicodedata.normalize("NFKC", text.translate(_SIGNS)).strip()


def parse_number(text: str) -> float:
    plain = _plain(text).lower()
    if not (_NUMBER.fullmatch(plain) and math.isfinite(float(plain.replace(",", ".")))):
        raise ValueError(f"{text!r} is not a number. Write it as 12.5.")
    return float(plain.replace(",", "."))


def parse_km(text: str) -> float:
    plain = _plain(text).lower().removesuffix("km").replace(" ", "")
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", plain) and (
        "," in plain or plain.endswith("0")  # A decimal is seldom written with a spare zero.
    ):
        raise ValueError(f"{text!r} may mean thousands or a decimal. Write it as 1500 or 1.5.")
    if not (_NUMBER.fullmatch(plain) and parse_number(plain) > 0):
        raise ValueError(f"{text!r} is not a distance. Give kilometres above 0.")
    return parse_number(plain)


def parse_position(lon: str | None, lat: str | None) -> tuple[float, float] | tuple[None, None]:
    if lon is None and lat is None:
        return None, None
    if lon is None or lat is None:
        raise ValueError("only one of lon and lat is given. Give both or neither.")
    return position(_degrees(lon, "lon", "ew", 180), _degrees(lat, "lat", "ns", 90))


def _degrees(text: str, name: str, letters: str, limit: int) -> float:
    plain = re.sub(r"^\((.*)\)$", r"-\1", _plain(text).lower())
    angle = float("nan")
    with suppress(ValueError):
        if _NUMBER.fullmatch(plain):
            angle = parse_number(plain)
        elif match := _ANGLE.fullmatch(plain):
            side = (match["before"] or "") + (match["after"] or "")
            parts = [parse_number(p or "0") for p in match.group("degrees", "minutes", "seconds")]
            if side in ("", "-", *letters) and max(parts[1:]) <= 60:
                angle = sum(part / 60**place for place, part in enumerate(parts))
                angle *= -1 if side in ("-", letters[1]) else 1
    if not abs(angle) <= limit:
        raise ValueError(
            f"{name} {text!r} is not an angle from -{limit} to {limit}. "
            "Give decimal degrees, and check that lon and lat are not swapped."
        )
    return angle


def day_comes_first(cells: Iterable[str | None]) -> bool | None:
    """Whether a column's dates are day/month, where those that can be read one way all agree."""
    orders = set()
    for cell in cells:
        if cell and (match := _SHORT_DATE.search(cell)):
            first, second = int(match[1]) > 12, int(match[3]) > 12
            if first != second:
                orders.add(first)
    return orders.pop() if len(orders) == 1 else None


def as_utc(time: datetime) -> datetime:
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def parse_time(text: str, day_first: bool | None = None, *, is_end: bool = False) -> datetime:
    """A date or time in UTC, which is also taken where no zone is written.

    What ends on a day lasts through it. Tables store a day as its midnight, so that counts too.
    """
    plain = _plain(text)
    try:
        time = _local_time(plain, day_first)
        if time.year < _FIRST_YEAR:
            raise ValueError(text)
        if is_end and not (time.hour or time.minute or time.second):
            time += timedelta(days=1, seconds=-1)
        return as_utc(time)
    except (ValueError, ArithmeticError) as error:
        cause = error.args[0] if isinstance(error, _UnclearTimeError) else "is not a whole date"
        raise ValueError(
            f"{text!r} {cause}. Write it as 2024-01-31 or 2024-01-31T14:30+02:00."
        ) from error


class _UnclearTimeError(ValueError):
    pass


def _local_time(text: str, day_first: bool | None) -> datetime:
    if _NUMBER.fullmatch(text) and not re.fullmatch(r"\d{8}", text):
        return _counted_time(text)
    text = _ODD_CLOCK.sub(lambda match: ":".join(filter(None, match.group(1, 3, 4))), text)
    if "W" not in text:  # A week is no day.
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return _written_time(text, day_first)


def _counted_time(text: str) -> datetime:
    count = parse_number(text)
    if _EXCEL_DAYS[0] <= count <= _EXCEL_DAYS[1] and not text.startswith("0"):
        return _EXCEL_EPOCH + timedelta(seconds=round(count * 86400))
    for seconds in (count, count / 1000):
        if _EPOCH_SECONDS[0] <= seconds <= _EPOCH_SECONDS[1]:
            return datetime.fromtimestamp(seconds, UTC)
    return datetime.strptime(text if len(text) == 14 else "", "%Y%m%d%H%M%S")


def _written_time(text: str, day_first: bool | None) -> datetime:
    from dateutil.parser import parse

    text = re.sub(r"^(\d{4})[:.](\d\d?)[:.]", r"\1-\2-", text)  # As EXIF has it.
    text = re.sub(r"(UTC|GMT)\s*(?=[-+]\d)", "", text)  # dateutil reads UTC+2 as UTC-2.
    text = re.sub(r"(?<=[-+]\d{4}) \(.*\)$", "", text)  # JavaScript adds the zone's name.
    text = re.sub(r"(?i)(?<=[ap]m)(?=[-+]\d)", " ", text)
    if zone := _ZONE_AND_OFFSET.search(text):
        _zone(zone[1], None)
    match = _SHORT_DATE.search(text)
    # Given numbers in any other form, dateutil takes whichever order makes a date.
    if not (match or re.match(_YEAR_FIRST, text) or re.search(_MONTH_NAME, text)):
        raise ValueError(text)
    if match:
        first, second = int(match[1]), int(match[3])
        if match[2] == "-" and len(match[1]) == len(match[4]) == 2 and int(match[4]) <= 31:
            raise _UnclearTimeError("may begin or end with its year")
        if max(first, second) > 12 or first == second:
            day_first = first > 12
        elif day_first is None and match[2] != ".":
            raise _UnclearTimeError("may be day/month or month/day")
    # Two different defaults show whether dateutil had to make up part of the date.
    one, other = (
        parse(text, default=default, dayfirst=bool(match) and day_first is not False, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if one != other:
        raise ValueError(text)
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise _UnclearTimeError(f"has the zone {name}, and such names differ between countries")
    return offset
