"""How many hits there are, and how long they last, by label, hour and day."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec

from edgecil_core.types import Seconds
from edgecil_device.scanning.archive import AudioFile
from edgecil_device.scanning.clock import later
from edgecil_device.scanning.hits import Hit


class Hour(NamedTuple):
    day: str
    hour: int


class Tally(msgspec.Struct):
    # A label, an hour of the day as "22:00", or a day.
    name: str
    hits: int = 0
    seconds: Seconds = 0
    # Of all the audio that they were looked for in.
    recorded: Seconds = 0
    # The number of hits of each label.
    labels: Counter[str] = msgspec.field(default_factory=Counter)


class HourRow(NamedTuple):
    day: str
    hour: int
    label: str
    hits: int
    seconds: Seconds
    recorded: Seconds


class Summary(msgspec.Struct):
    """A hit counts in the hour in which it starts, and its seconds where they fall. With no time it has no hour."""

    by_label: list[Tally]
    by_hour: list[Tally]
    by_day: list[Tally]
    # Each label in each hour that was recorded.
    rows: list[HourRow]


def summarize(hits: Iterable[Hit], files: Iterable[AudioFile]) -> Summary:
    by_path = {file.path: file for file in files}
    recorded: dict[Hour, Seconds] = defaultdict(float)
    for file in by_path.values():
        for hour, seconds in _hours_of(file, 0, file.seconds):
            recorded[hour] += seconds
    total = sum(file.seconds for file in by_path.values())
    by_label: dict[str, Tally] = {}
    counts: Counter[tuple[Hour, str]] = Counter()
    lengths: dict[tuple[Hour, str], Seconds] = defaultdict(float)
    for hit in hits:
        _add(by_label.setdefault(hit.label, Tally(hit.label, recorded=total)), hit.label, 1, hit.end - hit.start)
        for number, (hour, seconds) in enumerate(_hours_of(by_path[hit.file], hit.start, hit.end)):
            counts[hour, hit.label] += int(number == 0)
            lengths[hour, hit.label] += seconds
    rows = [
        HourRow(*hour, label, counts[hour, label], lengths.get((hour, label), 0), seconds)
        for hour, seconds in sorted(recorded.items())
        for label in sorted(by_label)
    ]

    def grouped(name_of: Callable[[Hour], str]) -> list[Tally]:
        tallies: dict[str, Tally] = {}
        for hour, seconds in recorded.items():
            tallies.setdefault(name_of(hour), Tally(name_of(hour))).recorded += seconds
        for (hour, label), seconds in lengths.items():
            _add(tallies.setdefault(name_of(hour), Tally(name_of(hour))), label, counts[hour, label], seconds)
        return [tallies[name] for name in sorted(tallies)]

    most_first = sorted(by_label.values(), key=lambda tally: (-tally.hits, tally.name))
    return Summary(most_first, grouped(lambda x: f"{x.hour:02}:00"), grouped(lambda x: x.day), rows)


def _add(tally: Tally, label: str, hits: int, seconds: Seconds) -> None:
    tally.hits += hits
    tally.seconds += seconds
    tally.labels[label] += hits


def _hours_of(file: AudioFile, start: Seconds, end: Seconds) -> Iterator[tuple[Hour, Seconds]]:
    """The seconds that a stretch of the file has in each hour of the clock."""
    while file.start:
        time: datetime = later(file.start, start)
        left = 3_600 - (60 * time.minute + time.second + time.microsecond / 1e6)
        yield Hour(time.date().isoformat(), time.hour), min(left, end - start)
        start += left
        if start > end - 0.001:
            return
