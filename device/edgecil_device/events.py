"""Decisions to events: one for each sound, with its start and end.

A sound stays in the window for seconds, so a high score says little about when it happened. Each decision therefore
votes only for the steps of the sound that dominates its window. When a step leaves the window, the mean of its votes
names it, and steps of one name that lie close together are one event.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core.errors import EdgecilError, require_range
from edgecil.core.labels import clean_label
from edgecil.core.units import Decibels, Floats, Seconds
from edgecil_device.stream import Decision

DEFAULT_THRESHOLD = 0.4
DEFAULT_HOLD: Seconds = 0.5
DEFAULT_COOLDOWN: Seconds = 2.0
# A sound reaches this far below its peak, unless that is too near the floor of its window.
SOUND_DEPTH: Decibels = 20.0
FLOOR_MARGIN: Decibels = 6.0
MAX_PAUSE: Seconds = 0.5
# A window that runs past either end of the audio is partly made-up silence. It decides only where no other does.
PADDED_WEIGHT = 0.02
_BEFORE_THE_START: Decibels = -200.0
# AudioSet's words for an empty room. They are events only where they have a threshold of their own.
_AMBIENCE = ("Silence", "White noise", "Pink noise", "Noise", "Static", "Inside, small room", "Environmental noise")

# One value for every class, or values for some.
PerClass = float | Mapping[str, float]


class Event(msgspec.Struct, frozen=True):
    label: str
    score: float
    start: Seconds
    end: Seconds
    domain: str
    # For `correct`. None where the event was not stored.
    id: int | None = None


class Setting:
    """One of the three rules, for each class. The key "*" stands for the classes that are not named."""

    def __init__(
        self, name: str, given: PerClass, default: float, highest: float, unless_named: Mapping[str, float] = {}
    ) -> None:
        values = given if isinstance(given, Mapping) else {"*": given}
        self._name, self._values = name, {"*": default} | {clean_label(x): value for x, value in values.items()}
        self._unless_named = unless_named
        for value in self._values.values():
            require_range(name, value, 0, highest)

    def __getitem__(self, label: str) -> float:
        return self._values.get(label, self._unless_named.get(label, self._values["*"]))

    def require_labels(self, labels: list[str]) -> None:
        if unknown := sorted(set(self._values) - {"*", *labels}):
            raise EdgecilError(
                f"A {self._name} is set for {unknown[0]!r}, which is not a label.", "`edgecil inspect` lists them."
            )


class EventRules:
    def __init__(self, threshold: PerClass, hold: PerClass, cooldown: PerClass) -> None:
        self.threshold = Setting("threshold", threshold, DEFAULT_THRESHOLD, 1, dict.fromkeys(_AMBIENCE, math.inf))
        self.hold = Setting("hold time", hold, DEFAULT_HOLD, 86_400)
        self.cooldown = Setting("cool-down", cooldown, DEFAULT_COOLDOWN, 86_400)

    def require_labels(self, labels: list[str]) -> None:
        for setting in (self.threshold, self.hold, self.cooldown):
            setting.require_labels(labels)


class _Vote(NamedTuple):
    first: int
    end: int  # the step after its sound's last
    weight: float
    decision: Decision


@dataclass
class Sound:
    """An event in the making. `start` and `end` count steps."""

    label: str
    start: int
    end: int = 0
    score: float = 0.0
    most_votes: float = 0.0
    domain: str = ""
    space: str = ""
    embedding: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    # Whether it was reported before it was over.
    announced: bool = False
    _total_votes: float = 0.0

    def extend(self, step: int, score: float, decisions: list[Decision]) -> None:
        """Takes in one more step. The embedding is the mean over the steps of the middle window of each."""
        votes, middle = len(decisions) * len(decisions[0].levels), decisions[len(decisions) // 2]
        self.end, self.score, self.most_votes = step + 1, max(self.score, score), max(self.most_votes, votes)
        self._total_votes = votes + (self._total_votes if middle.space == self.space else 0)
        self.embedding = self.embedding + (middle.embedding - self.embedding) * (votes / self._total_votes)
        self.domain, self.space = middle.domain, middle.space


class EventDetector:
    def __init__(self, rules: EventRules, step_seconds: Seconds, window_steps: int, overlapping: bool) -> None:
        self._overlapping = overlapping
        self._rules, self._step_seconds, self._window = rules, step_seconds, window_steps
        self._levels = deque([_BEFORE_THE_START] * self._window, self._window)
        self._now = 0
        self._votes: deque[_Vote] = deque()
        self._labels: list[str] = []
        self._thresholds = np.zeros(0)
        self._lowest_threshold = math.inf
        # No step from here on has a vote that reaches any threshold.
        self._live_until = 0
        self._open: dict[str, Sound] = {}
        self._cooling_until: dict[str, float] = {}

    def push(self, decision: Decision, past_the_end: bool = False) -> list[Sound]:
        """The sounds that are now over."""
        if decision.labels is not self._labels:
            self._relabel(decision.labels)
        hop = len(decision.levels)
        for step in range(max(self._now - self._window, 0), min(self._now - self._window + hop, self._live_until)):
            self._settle(step)
        self._now += hop
        self._levels.extend(decision.levels.tolist())
        oldest = self._now - self._window
        while self._votes and self._votes[0].end <= oldest:
            self._votes.popleft()
        first, last = dominant_sound(list(self._levels), self._steps(MAX_PAUSE))
        # The last of a sound whose start has left the window is no evidence of what it was.
        if oldest <= 0 or first > 0 or last >= self._window // 2 or hop > self._window // 3:
            weight = PADDED_WEIGHT if oldest < 0 or past_the_end else 1
            self._votes.append(_Vote(oldest + first, oldest + last, weight, decision))
            if decision.scores.max(initial=0) >= self._lowest_threshold:
                self._live_until = max(self._live_until, oldest + last)
        return self._close([sound for sound in self._open.values() if self._is_over(sound)])

    def follow(self, rules: EventRules) -> None:
        self._rules = rules
        self._relabel(self._labels)

    def lasting(self, seconds: Seconds) -> list[Sound]:
        """The sounds that are not over, and have gone on for that long and for their hold time."""
        return [
            x for x in self._open.values() if x.end - x.start >= self._steps(max(seconds, self._rules.hold[x.label]))
        ]

    def finish(self) -> list[Sound]:
        return self._close(list(self._open.values()))

    def _settle(self, step: int) -> None:
        votes = self._votes_on(step)
        for label, score in self._names(votes).items():
            if label in self._open or step >= self._cooling_until.get(label, 0):
                self._open.setdefault(label, Sound(label, step)).extend(step, score, [vote.decision for vote in votes])

    def _votes_on(self, step: int) -> list[_Vote]:
        return [vote for vote in self._votes if vote.first <= step < vote.end]

    def _names(self, votes: list[_Vote]) -> dict[str, float]:
        if not votes:
            return {}
        weights = [vote.weight for vote in votes]
        scores = np.dot(weights, [vote.decision.scores for vote in votes]) / sum(weights)
        passed = sorted(np.flatnonzero(scores >= self._thresholds), key=scores.__getitem__)
        return {self._labels[i]: min(float(scores[i]), 1) for i in (passed if self._overlapping else passed[-1:])}

    def _is_over(self, sound: Sound) -> bool:
        oldest, horizon = self._now - self._window, sound.end + self._steps(self._rules.cooldown[sound.label])
        if self._now <= horizon or sound.end >= oldest:
            return False
        pending = range(oldest, min(horizon + 1, self._live_until))
        return not any(sound.label in self._names(self._votes_on(step)) for step in pending)

    def _close(self, sounds: list[Sound]) -> list[Sound]:
        held = []
        for sound in sorted(sounds, key=lambda sound: sound.start):
            del self._open[sound.label]
            if max(sound.most_votes, sound.end - sound.start) >= self._steps(self._rules.hold[sound.label]):
                self._cooling_until[sound.label] = sound.end + self._steps(self._rules.cooldown[sound.label])
                held.append(sound)
        return held

    def _relabel(self, labels: list[str]) -> None:
        """The model was taught. Votes so far keep their scores, and give none to a new class."""
        column_of = {label: column for column, label in enumerate(self._labels)}
        columns = [column_of.get(label, -1) for label in labels]
        self._votes = deque(
            vote._replace(decision=vote.decision._replace(scores=np.pad(vote.decision.scores, (0, 1))[columns]))
            for vote in self._votes
        )
        self._labels = labels
        self._thresholds = np.array([max(self._rules.threshold[label], 1e-6) for label in labels])
        self._lowest_threshold = self._thresholds.min(initial=math.inf)

    def _steps(self, seconds: Seconds) -> int:
        return round(seconds / self._step_seconds)


def dominant_sound(levels: list[Decibels], max_pause: int) -> tuple[int, int]:
    """The first step of the loudest sound among `levels`, and the step after its last."""
    peak = max(levels)
    bar = min(max(peak - SOUND_DEPTH, min(levels) + FLOOR_MARGIN), peak - FLOOR_MARGIN)
    first = last = levels.index(peak)
    for step in range(first - 1, -1, -1):
        if levels[step] >= bar and first - step <= max_pause + 1:
            first = step
    for step in range(last + 1, len(levels)):
        if levels[step] >= bar and step - last <= max_pause + 1:
            last = step
    return first, last + 1
