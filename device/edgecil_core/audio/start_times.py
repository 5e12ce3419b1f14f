"""When a recording began, as its recorder wrote it into the file or its name. The file's own date is never used."""

import re
import struct
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

from edgecil_core.audio.decoding import Facts
from edgecil_core.audio.headers import wav_notes

# An earlier date comes from a clock that was never set.
_FIRST_YEAR = 2001
_OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?::? ?(?P<minutes>\d\d))?"
_MOMENT = re.compile(
    r"(?<!\d)(?P<year>20\d\d)[-_.:]?(?P<month>\d\d)[-_.:]?(?P<day>\d\d)(?P<between>[-_ T$]?)"
    r"(?P<hour>\d\d)[-_.:]?(?P<minute>\d\d)[-_.:]?(?P<second>\d\d)(?P<fraction>\.\d+|\d{3})?(?!\d)"
    rf"(?P<zone>Z|{_OFFSET})?"
)
_AUDIOMOTH_COMMENT = re.compile(
    r"Recorded at (?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?P<fraction>\.\d+)? "
    rf"(?P<day>\d\d)/(?P<month>\d\d)/(?P<year>\d{{4}}) \((?P<zone>UTC(?:{_OFFSET})?)\)"
)
# The first AudioMoths name a file by its seconds since 1970, which lay between 2016 and 2029.
_AUDIOMOTH_HEX = re.compile(r"(?=.*[A-F].*\.)(5[7-9A-F]|6[0-9A-F])[0-9A-F]{6}\.(WAV|wav)")
# Its quiet stretches are left out of the file, so a time in it is not the time since its start.
_AUDIOMOTH_TRIGGERED = re.compile(r".*\d{6}T\.WAV")
_GUANO_TIMESTAMP = re.compile(r"^Timestamp:(.*)$", re.MULTILINE)
_WAMD_ENTRY, _WAMD_TIMESTAMP = struct.Struct("<HI"), 5


def start_time_of(path: Path, facts: Facts) -> datetime | None:
    """It has no zone where the recorder states none."""
    if _AUDIOMOTH_TRIGGERED.fullmatch(path.name):
        return None
    return next((time for time in _candidates(path, facts) if time and time.year >= _FIRST_YEAR), None)


def _candidates(path: Path, facts: Facts) -> Iterator[datetime | None]:
    """The surest first."""
    tags, notes = facts.tags, wav_notes(path, b"guan", b"wamd")
    yield _time_of(_AUDIOMOTH_COMMENT.search(tags.get("comment", "")))
    yield from map(_time_in, _GUANO_TIMESTAMP.findall(notes.get(b"guan", b"").decode("latin-1")))
    yield _time_in(_wamd_timestamp(notes.get(b"wamd", b"")))
    yield _time_in(tags.get("com.apple.quicktime.creationdate", ""))
    yield _time_in_name(path.name)
    # Broadcast WAV has its date and its time apart.
    yield _time_in(f"{tags.get('date')} {tags.get('creation_time')}") if "time_reference" in tags else None
    created = _time_in(tags.get("creation_time", ""))
    # Android writes it when the recording stops.
    if created and any(name.startswith("com.android.") for name in tags):
        created = created - timedelta(seconds=round(facts.duration)) if facts.duration else None
    yield created


def _time_in_name(name: str) -> datetime | None:
    if _AUDIOMOTH_HEX.fullmatch(name):
        return datetime.fromtimestamp(int(name[:8], 16), UTC)
    if not (match := _MOMENT.search(name)) or not (time := _time_of(match)):
        return None
    if name.startswith("PXL_"):
        return time.replace(tzinfo=UTC)
    # Unless it is ISO 8601, what follows the time is more likely a count than an offset.
    is_iso = match["between"] == "T" and (match["zone"] == "Z" or match["minutes"])
    return time if is_iso else time.replace(tzinfo=None)


def _time_in(text: str) -> datetime | None:
    return _time_of(_MOMENT.search(text))


def _time_of(match: re.Match[str] | None) -> datetime | None:
    if not match:
        return None
    year, month, day, hour, minute, second = map(int, match.group("year", "month", "day", "hour", "minute", "second"))
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    microseconds = int((match["fraction"] or "").lstrip(".").ljust(6, "0")[:6])
    try:
        zone = timezone(-offset if match["sign"] == "-" else offset) if match["zone"] else None
        return datetime(year, month, day, hour, minute, second, microseconds, zone)
    except ValueError:  # Digits that only look like a time.
        return None


def _wamd_timestamp(chunk: bytes) -> str:
    position = 0
    while position + _WAMD_ENTRY.size <= len(chunk):
        kind, length = _WAMD_ENTRY.unpack_from(chunk, position)
        position += _WAMD_ENTRY.size
        if kind == _WAMD_TIMESTAMP:
            return chunk[position : position + length].decode("latin-1")
        position += length
    return ""
