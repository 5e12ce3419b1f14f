"""What a scan finds, and what a user says about it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import msgspec

from edgecil_core.types import Audio, Seconds
from edgecil_device.listening.rules import EventRules
from edgecil_device.scanning.archive import Archive, AudioFile

# A ranking has at most this many.
NEAR_MISSES = 30


class Hit(msgspec.Struct, frozen=True, gc=False):
    file: str
    label: str
    score: float
    # In the file.
    start: Seconds
    end: Seconds
    # The clock at `start`, in ISO 8601. It has no offset where the zone is not known.
    time: str | None

    @classmethod
    def of(cls, file: AudioFile, label: str, score: float, start: Seconds, end: Seconds) -> "Hit":
        start, end = (round(min(max(moment, 0), file.seconds), 3) for moment in (start, end))
        return cls(file.path, label, score, start, end, file.time_at(start))

    def overlaps(self, other: "Hit") -> bool:
        return self.file == other.file and self.start <= other.end and other.start <= self.end


class Answer(NamedTuple):
    hit: Hit
    is_right: bool


class Ranking(NamedTuple):
    """Of what has no answer yet, the best first."""

    hits: list[Hit]
    near_misses: list[Hit]


class Finder(Protocol):
    archive: Archive
    rules: EventRules
    examples: Sequence[Audio]
    # Those that there is something to review for.
    labels: list[str]
    # The same whenever it looks for the same thing.
    name: str

    def ranked(self, label: str, answers: Sequence[Answer]) -> Ranking:
        """`answers` are that label's."""
