"""Evidence to events, for each label by itself. Its threshold opens an event, and half of that keeps it open."""

import heapq
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.features import pack_views
from edgecil_core.types import Floats, Seconds
from edgecil_device.event import Event
from edgecil_device.listening.evidence import DETECTOR_LAG, Evidence, milliseconds
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision

CLOSING_SHARE = 0.5
LOWEST_THRESHOLD = 1e-6
# A detector's evidence leaves up to this gap between two decisions, though its sound goes on.
UNBROKEN_MS = milliseconds(DETECTOR_LAG)
# A repeat takes this long to be recognized.
_RECOGNITION: Seconds = 1
_KEPT_VIEWS = 32
# A sound that ended longer ago is no longer in the detectors' views.
_VIEW_MS = 500


class Clue(NamedTuple):
    """One label's share of some evidence. Times are in milliseconds."""

    label: str
    score: float
    time: int
    start: int
    end: int
    domain: str


@dataclass
class _Sound:
    """All evidence above the closing level, with no gap longer than the cool-down. Times are in milliseconds."""

    # Of the unbroken stretch in which it reached its threshold, or until then of the latest.
    start: int
    end: int
    score: float = 0.0
    opened: int | None = None
    alerted: int | None = None
    domain: str = ""
    embedding_id: str = ""
    embedding: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    _weight: float = 0.0
    _views: list[tuple[float, bytes]] = field(default_factory=list)

    def extend(self, clue: Clue) -> None:
        if self.opened is None and clue.start - self.end > UNBROKEN_MS:
            self.start = clue.start
        self.end, self.score, self.domain = max(self.end, clue.end), max(self.score, clue.score), clue.domain

    def remember(self, clue: Clue, decision: Decision) -> None:
        """The embedding is the mean of its windows, by score. The views are those of its best moments."""
        score = clue.score
        if decision.embedding_id != self.embedding_id:
            self.embedding, self._weight = decision.embedding, 0
        self._weight += score
        self.embedding = self.embedding + (decision.embedding - self.embedding) * (score / self._weight)
        self.embedding_id = decision.embedding_id
        if decision.views is not None and clue.time - clue.end <= _VIEW_MS:
            self._views = heapq.nlargest(_KEPT_VIEWS, {*self._views, *((score, pack_views(x)) for x in decision.views)})

    def event(self, label: str, ongoing: bool) -> Event:
        return Event(
            label=label,
            score=min(self.score, 1),
            start=self.start / 1_000,
            end=self.end / 1_000,
            domain=self.domain,
            ongoing=ongoing,
            alerted=(self.alerted or 0) / 1_000,
            embedding_id=self.embedding_id,
            embedding=self.embedding.astype("<f4").tobytes(),
            views=b"".join(view for _, view in self._views),
        )


def closing_levels(rules: EventRules, labels: list[str]) -> Floats:
    return CLOSING_SHARE * np.array([max(rules.threshold[label], LOWEST_THRESHOLD) for label in labels])


def linger_of(cooldown: Seconds, window: Seconds) -> int:
    """The milliseconds after its end at which nothing more can join a sound."""
    return milliseconds(max(cooldown + _RECOGNITION, window))


class EventMaker:
    """Reports each sound twice: with `ongoing` as soon as it is sure, and without when it is over."""

    def __init__(self, rules: EventRules, window: Seconds) -> None:
        self._rules, self._window = rules, window
        self._labels: list[str] = []
        self._closing_levels: Floats = np.zeros(0)
        self._sounds: dict[str, _Sound] = {}

    def push(self, decision: Decision, found: list[Evidence]) -> list[Event]:
        if decision.labels is not self._labels:
            self._labels = decision.labels
            self.follow(self._rules)
        events = self._close_those_over(milliseconds(decision.time))
        for time, start, end, scores in found:
            for column in (scores >= self._closing_levels).nonzero()[0].tolist():
                clue = Clue(self._labels[column], float(scores[column]), time, start, end, decision.domain)
                events += self._take_in(clue, decision)
        return events

    def push_clue(self, clue: Clue) -> list[Event]:
        """In place of decisions, it may be given all clues that reach their closing level. The events are the same."""
        return self._close_those_over(clue.time) + self._take_in(clue, None)

    def follow(self, rules: EventRules) -> None:
        self._rules, self._closing_levels = rules, closing_levels(rules, self._labels)

    @property
    def is_idle(self) -> bool:
        """Whether no label has lately reached even half of its threshold."""
        return not self._sounds

    def heard_until(self, label: str) -> Seconds:
        """The end so far of its sound, or 0."""
        return self._sounds[label].end / 1_000 if label in self._sounds else 0

    def finish(self) -> list[Event]:
        return self._close(list(self._sounds))

    def _take_in(self, clue: Clue, decision: Decision | None) -> list[Event]:
        label, rules, events = clue.label, self._rules, []
        if label in self._sounds and clue.start - self._sounds[label].end > milliseconds(rules.cooldown[label]):
            events = self._close([label])
        if not (sound := self._sounds.get(label)):
            sound = self._sounds[label] = _Sound(clue.start, clue.end)
        sound.extend(clue)
        if decision:
            sound.remember(clue, decision)
        if sound.opened is None and clue.score >= rules.threshold[label]:
            sound.opened = clue.time
        if sound.opened is None or sound.alerted:
            return events
        if max(sound.end - sound.start, clue.time - sound.opened) >= milliseconds(rules.hold[label]):
            sound.alerted = clue.time
            events.append(sound.event(label, ongoing=True))
        return events

    def _close_those_over(self, now: int) -> list[Event]:
        cooldown = self._rules.cooldown
        over = [x for x, sound in self._sounds.items() if now > sound.end + linger_of(cooldown[x], self._window)]
        return self._close(over) if over else []

    def _close(self, labels: list[str]) -> list[Event]:
        sounds = sorted(((label, self._sounds.pop(label)) for label in labels), key=lambda pair: pair[1].start)
        return [sound.event(label, ongoing=False) for label, sound in sounds if sound.alerted]
