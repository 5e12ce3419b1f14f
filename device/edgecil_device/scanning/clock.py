"""From a recording's start to the clock time of any moment in it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from edgecil_core.errors import EdgecilError
from edgecil_core.types import Seconds

_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?", re.IGNORECASE)


def zone_named(name: str) -> tzinfo:
    """As Europe/Berlin, UTC, UTC+2 or -03:30."""
    try:
        if match := _OFFSET.fullmatch(name):
            return datetime.strptime(f"{match[1]}{match[2]:0>2}{match[3] or '00'}", "%z").tzinfo or UTC
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ValueError, OSError, ZoneInfoNotFoundError) as error:
        raise EdgecilError(f"{name!r} is not a time zone.", "Write it as Europe/Berlin, UTC or UTC+02:00.") from error


def time_given(start: datetime | str) -> datetime:
    if isinstance(start, datetime):
        return start
    try:
        # A date alone would be taken for midnight.
        if len(start) > len("2027-01-31"):
            return datetime.fromisoformat(start)
    except ValueError:
        pass
    raise EdgecilError(
        f"{start!r} is not a date with a time.", "Write it as 2027-01-31T22:00, or 2027-01-31T22:00+01:00."
    )


def in_zone(start: datetime | None, zone: tzinfo | None) -> datetime | None:
    """A time that has no zone is read in that one. It is unknown if the clocks there passed it twice, or never."""
    if not (start and zone):
        return start
    if start.tzinfo:
        return start.astimezone(zone)
    first, second = (start.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return first if first.utcoffset() == second.utcoffset() else None


def later(time: datetime, seconds: Seconds) -> datetime:
    """Also across a change to or from summer time."""
    if not time.tzinfo:
        return time + timedelta(seconds=seconds)
    return (time.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(time.tzinfo)


def about_times(starts: Iterable[datetime | None]) -> str:
    """Says which zones they are in."""
    starts = list(starts)
    zones = sorted({str(start.tzinfo) for start in starts if start and start.tzinfo})
    zoneless = sum(1 for start in starts if start and not start.tzinfo)
    sentences = [f"Times are in {' and '.join(zones)}."] if zones else []
    if zoneless:
        sentences.append(
            f"The time zone is not known for {_some(zoneless, len(starts))}, so those times are by the recorder's "
            "clock. --timezone names its zone."
        )
    if unknown := starts.count(None):
        sentences.append(f"The clock time is not known for {_some(unknown, len(starts))}. --start gives it for one.")
    return " ".join(sentences)


def _some(count: int, total: int) -> str:
    if count == total:
        return "the recording" if total == 1 else "these recordings"
    return f"{count:,} of {total:,} recordings"
