"""Decisions to events: one for each sound, with its start and end.

A sound stays in the window for seconds, so a high score says little about when it happened. Each decision therefore
votes only for the steps of the sound that dominates its window. When a step leaves the window, the mean of its votes
names it, and steps of one name that lie close together are one event.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgecil_core.types import Decibels, Floats, Seconds
from edgecil_device.event import Event
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision

# A sound reaches this far below its peak, unless that is too near the floor of its window.
SOUND_DEPTH: Decibels = 20.0
FLOOR_MARGIN: Decibels = 6.0
MAX_PAUSE: Seconds = 0.5
# A sound that goes on, such as an alarm, can be reported once it has lasted this long.
PATIENCE: Seconds = 2
# A window that runs past either end of the audio is partly made-up silence. It decides only where no other does.
PADDED_WEIGHT = 0.02
_BEFORE_THE_START: Decibels = -200.0


class Vote(NamedTuple):
    first: int
    end: int  # the step after its sound's last
    weight: float  # 0 where it abstains
    decision: Decision
    past_the_end: bool


OnVote = Callable[[Vote], None]


@dataclass
class _Sound:
    """An event in the making. `start` and `end` count steps."""

    label: str
    start: int
    end: int = 0
    score: float = 0.0
    most_votes: float = 0.0
    domain: str = ""
    embedding_id: str = ""
    embedding: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    # The step at which it had lasted long enough to be reported, though it was not over.
    alerted: int | None = None
    _total_votes: float = 0.0

    def extend(self, step: int, score: float, decisions: list[Decision]) -> None:
        """Takes in one more step. The embedding is the mean over the steps of the middle window of each."""
        votes = len(decisions) * len(decisions[0].levels)
        middle = decisions[len(decisions) // 2]
        self.end = step + 1
        self.score = max(self.score, score)
        self.most_votes = max(self.most_votes, votes)
        if middle.embedding_id != self.embedding_id:
            self.embedding, self._total_votes = middle.embedding, 0
        self._total_votes += votes
        self.embedding = self.embedding + (middle.embedding - self.embedding) * (votes / self._total_votes)
        self.domain, self.embedding_id = middle.domain, middle.embedding_id


class EventDetector:
    """A sound is reported once: when it is over, or with `early` after `PATIENCE`. Times count from the first step."""

    def __init__(
        self,
        rules: EventRules,
        step_seconds: Seconds,
        window_steps: int,
        overlapping: bool,
        early: bool = False,
        on_vote: OnVote | None = None,
    ) -> None:
        self._overlapping, self._early, self._on_vote = overlapping, early, on_vote
        self._rules, self._step_seconds, self._window = rules, step_seconds, window_steps
        self._levels = deque([_BEFORE_THE_START] * self._window, self._window)
        self._now = 0
        self._votes: deque[Vote] = deque()
        self._labels: list[str] = []
        self._thresholds = np.zeros(0)
        self._lowest_threshold = math.inf
        # No step from here on has a vote that reaches any threshold.
        self._live_until = 0
        self._open: dict[str, _Sound] = {}
        self._cooling_until: dict[str, float] = {}

    def push(self, decision: Decision, past_the_end: bool = False) -> list[Event]:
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
        vote = self._vote(decision, past_the_end)
        if self._on_vote:
            self._on_vote(vote)
        if vote.weight:
            self._votes.append(vote)
            if decision.scores.max(initial=0) >= self._lowest_threshold:
                self._live_until = max(self._live_until, vote.end)
        if not self._open:
            return []
        events = self._close([sound for sound in self._open.values() if self._is_over(sound)])
        alerts = [] if past_the_end else self._alert()
        return events + alerts if self._early else events

    def follow(self, rules: EventRules) -> None:
        self._rules = rules
        self._relabel(self._labels)

    def sounding(self) -> list[str]:
        """The labels that were reported early, and still go on."""
        return [sound.label for sound in self._open.values() if self._early and sound.alerted]

    def finish(self) -> list[Event]:
        return self._close(list(self._open.values()))

    def _vote(self, decision: Decision, past_the_end: bool) -> Vote:
        oldest, hop = self._now - self._window, len(decision.levels)
        first, last = dominant_sound(list(self._levels), self._steps(MAX_PAUSE))
        # The last of a sound whose start has left the window is no evidence of what it was.
        is_evidence = oldest <= 0 or first > 0 or last >= self._window // 2 or hop > self._window // 3
        weight = PADDED_WEIGHT if oldest < 0 or past_the_end else 1
        return Vote(oldest + first, oldest + last, weight if is_evidence else 0, decision, past_the_end)

    def _settle(self, step: int) -> None:
        votes = self._votes_on(step)
        for label, score in self._names(votes).items():
            if label in self._open or step >= self._cooling_until.get(label, 0):
                self._open.setdefault(label, _Sound(label, step)).extend(step, score, [vote.decision for vote in votes])

    def _votes_on(self, step: int) -> list[Vote]:
        return [vote for vote in self._votes if vote.first <= step < vote.end]

    def _names(self, votes: list[Vote]) -> dict[str, float]:
        if not votes:
            return {}
        weights = [vote.weight for vote in votes]
        scores = np.dot(weights, [vote.decision.scores for vote in votes]) / sum(weights)
        passed = sorted(np.flatnonzero(scores >= self._thresholds), key=scores.__getitem__)
        return {self._labels[i]: min(float(scores[i]), 1) for i in (passed if self._overlapping else passed[-1:])}

    def _is_over(self, sound: _Sound) -> bool:
        oldest = self._now - self._window
        horizon = sound.end + self._steps(self._rules.cooldown[sound.label])
        if self._now <= horizon or sound.end >= oldest:
            return False
        pending = range(oldest, min(horizon + 1, self._live_until))
        return not any(sound.label in self._names(self._votes_on(step)) for step in pending)

    def _close(self, sounds: list[_Sound]) -> list[Event]:
        events = []
        for sound in sorted(sounds, key=lambda sound: sound.start):
            del self._open[sound.label]
            if max(sound.most_votes, sound.end - sound.start) >= self._steps(self._rules.hold[sound.label]):
                self._cooling_until[sound.label] = sound.end + self._steps(self._rules.cooldown[sound.label])
                if not (self._early and sound.alerted):
                    events.append(self._event_of(sound))
        return events

    def _alert(self) -> list[Event]:
        """The sounds that are not over, and have now gone on for long enough."""
        events = []
        for sound in self._open.values():
            needed = self._steps(max(PATIENCE, self._rules.hold[sound.label]))
            if not sound.alerted and sound.end - sound.start >= needed:
                sound.alerted = self._now
                events.append(self._event_of(sound))
        return events

    def _event_of(self, sound: _Sound) -> Event:
        return Event(
            label=sound.label,
            score=sound.score,
            start=sound.start * self._step_seconds,
            end=sound.end * self._step_seconds,
            domain=sound.domain,
            ongoing=self._early and sound.alerted is not None,
            alerted=(sound.alerted or self._now) * self._step_seconds,
            embedding_id=sound.embedding_id,
            embedding=sound.embedding.astype("<f4").tobytes(),
        )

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
