"""Parsing the times that instruments send, and formatting times in UTC."""

import re
import time
from datetime import UTC, datetime, tzinfo
from functools import lru_cache

DAY = 86400.0
HOUR = 3600.0
MILLISECONDS_FROM = 1e11  # as seconds this is the year 5138; as milliseconds, 1973
LATEST = 7.3e9  # the year 2201: anything later is in some other unit
YEAR_2000 = 946_684_800.0  # a clock that was never set counts from 1970 or 1980
AHEAD_SECONDS = 60.0  # how far an instrument's clock may lead the daemon's
EPOCH_TEXT = re.compile(r"[0-9]{9,}(\.[0-9]*)?")
UNREADABLE = "the time is neither an ISO 8601 date and time nor epoch seconds or milliseconds"


class JumpResistantClock:
    """A wall clock that accepts a jump forward only after a day, so that a wrong clock expires no data."""

    def __init__(self, believed: float) -> None:
        self._agreed_at = time.monotonic()
        self._offset = believed - self._agreed_at

    def now(self) -> float:
        running = time.monotonic()
        offset = time.time() - running
        if offset < self._offset + HOUR or running - self._agreed_at > DAY:
            self._offset = offset
            self._agreed_at = running
        return running + self._offset


def parse_time(value: object, zone: tzinfo | None, now: float) -> float:
    """Parse ISO 8601 or epoch time to seconds since 1970. Raises ValueError that never quotes `value`."""
    if isinstance(value, str):
        text = value.strip()
        seconds = _from_epoch(float(text)) if EPOCH_TEXT.fullmatch(text) else _from_iso(text, zone, now)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = _from_epoch(value)
    else:
        raise ValueError(UNREADABLE)
    if not 0 <= seconds < LATEST:
        raise ValueError("the time is not between the years 1970 and 2200")
    return seconds


def parse_reading_time(value: object, zone: tzinfo | None, now: float) -> float:
    """`parse_time` for a reading that arrived at `now`. It also refuses a time in the future or before 2000."""
    seconds = parse_time(value, zone, now)
    if seconds > now + AHEAD_SECONDS:
        raise ValueError(f"the time {format_time(seconds)} is in the future; check both clocks and the zone")
    if seconds < YEAR_2000:
        raise ValueError(f"the time {format_time(seconds)} is before 2000; set the instrument's clock")
    return seconds


def format_time(seconds: float) -> str:
    """ISO 8601, with no more decimals than it needs of 0, 3 and 6."""
    whole, micro = divmod(round(seconds * 1e6), 1_000_000)
    return _format_second(whole) + (f".{micro:06}".removesuffix("000") if micro else "") + "Z"


@lru_cache(maxsize=16)
def _format_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().removesuffix("+00:00")


def _from_epoch(number: float) -> float:
    return number / 1000 if MILLISECONDS_FROM <= number < 1000 * LATEST else number


def _from_iso(text: str, zone: tzinfo | None, now: float) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(UNREADABLE) from None
    if len(text) <= len("2027-01-02"):
        raise ValueError(UNREADABLE)
    if moment.tzinfo:
        return moment.timestamp()
    if zone is None:
        raise ValueError("the time has no zone; set `timezone` for this instrument in the config")
    # When the clocks go back, an hour comes twice.
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return first if abs(first - now) <= abs(second - now) else second
