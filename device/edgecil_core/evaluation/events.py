"""Events against the sounds that were there: what was found and missed, what was false, and how late."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from edgecil_core.datasets.recordings import Sound
from edgecil_core.evaluation.chance import count_interval
from edgecil_core.types import Integers, Seconds, Truth

# An event counts for a sound if they are no further apart than this.
REACH_MS = 1_000
# All labels lie along one axis of time, this far apart.
_LANE_MS = 10**12


class Mistake(msgspec.Struct, frozen=True):
    kind: Literal["missed", "false_alarm"]
    file: str
    start: Seconds
    end: Seconds
    score: float | None = None  # of a false alarm


class Counts(msgspec.Struct, frozen=True):
    # None for a label that is never reported.
    threshold: float | None
    found: int
    missed: int
    false_alarms: int
    false_alarms_per_hour: float
    # The 95% interval of that rate.
    false_alarms_interval: tuple[float, float]
    # From a sound's start until `serve` reports it. None where none was found, and in a sweep.
    median_delay: Seconds | None


class LabelResult(Counts, frozen=True):
    label: str
    # Whether the model has this label.
    known: bool
    mistakes: list[Mistake]
    # By rising threshold.
    sweep: list[Counts] = []
    within_budget: Counts | None = None


class EventEvaluation(msgspec.Struct, frozen=True):
    hours: float
    recordings: int
    labels: list[LabelResult]
    skipped: list[str]
    # False alarms an hour, for each label.
    budget: float | None = None

    def __getitem__(self, label: str) -> LabelResult:
        return {result.label: result for result in self.labels}[label]

    @property
    def thresholds(self) -> dict[str, float]:
        """Those within the budget, as `listen` takes them."""
        return {x.label: x.within_budget.threshold or 0 for x in self.labels if x.within_budget}

    @property
    def hours_needed(self) -> float:
        return hours_needed(self.budget or 0)


class Heard(NamedTuple):
    label: str
    start: Seconds
    end: Seconds
    alerted: Seconds
    score: float


class Spans(NamedTuple):
    """Stretches of one recording, each with its label's number. Times are in milliseconds."""

    labels: Integers
    starts: Integers
    ends: Integers

    @classmethod
    def of(cls, items: Iterable[Sound | Heard], numbers: Mapping[str, int]) -> "Spans":
        rows = [(numbers[x.label], round(x.start * 1_000), round(min(x.end, 1e8) * 1_000)) for x in items]
        return cls(*np.array(rows, np.int64).reshape(-1, 3).T)


def hours_needed(budget: float) -> float:
    """With less audio, not even a count of no false alarms shows that the budget is kept."""
    return count_interval(0)[1] / budget if budget else math.inf


def match(events: Spans, sounds: Spans) -> tuple[Integers, Truth]:
    """For each sound the first event that finds it, or -1; and for each event, whether it finds none.

    The events are in order of label and then of time, and those of a label do not overlap.
    """
    event_lanes, sound_lanes = events.labels * _LANE_MS, sounds.labels * _LANE_MS
    first = np.searchsorted(event_lanes + events.ends, sound_lanes + sounds.starts - REACH_MS)
    after = np.searchsorted(event_lanes + events.starts, sound_lanes + sounds.ends + REACH_MS, "right")
    size = len(events.labels) + 1
    sounds_found = np.cumsum(np.bincount(first, minlength=size) - np.bincount(after, minlength=size))[:-1]
    return np.where(first < after, first, -1), sounds_found == 0


@dataclass
class Tally:
    """Of one label, over all recordings."""

    delays: list[Seconds] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)

    def counts(self, threshold: float, hours: float) -> Counts:
        missed = sum(mistake.kind == "missed" for mistake in self.mistakes)
        delay = round(median(self.delays), 3) if self.delays else None
        return counts_of(threshold, len(self.delays), missed, len(self.mistakes) - missed, hours, delay)

    def result(self, label: str, threshold: float, hours: float, **more: Any) -> LabelResult:
        fields = msgspec.structs.asdict(self.counts(threshold, hours))
        return LabelResult(**fields, label=label, mistakes=self.mistakes, **more)


def add_to(tallies: Mapping[str, Tally], file: str, events: Iterable[Heard], sounds: Sequence[Sound]) -> None:
    numbers = {label: number for number, label in enumerate(tallies)}
    heard = sorted(events, key=lambda event: (numbers[event.label], event.start))
    finders, is_false = match(Spans.of(heard, numbers), Spans.of(sounds, numbers))
    for sound, finder in zip(sounds, finders.tolist(), strict=True):
        if finder < 0:
            tallies[sound.label].mistakes.append(Mistake("missed", file, sound.start, sound.end))
        else:
            # The event may have been reported already, for a sound just before.
            tallies[sound.label].delays.append(max(heard[finder].alerted - sound.start, 0))
    for event in (heard[index] for index in np.flatnonzero(is_false)):
        tallies[event.label].mistakes.append(Mistake("false_alarm", file, event.start, event.end, event.score))


def counts_of(
    threshold: float, found: int, missed: int, false_alarms: int, hours: float, delay: Seconds | None = None
) -> Counts:
    low, high = count_interval(false_alarms)
    finite = threshold if math.isfinite(threshold) else None
    return Counts(finite, found, missed, false_alarms, false_alarms / hours, (low / hours, high / hours), delay)
