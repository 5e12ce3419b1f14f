"""Decisions to evidence: a score for each label, and the stretch of audio that it speaks of.

A detector speaks of the last moment. A window's score does not, since a sound stays in the window for seconds. So each
window votes for the sound that dominates it, and that sound's score is the mean of its votes so far.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.features import TICK_SECONDS
from edgecil_core.types import Decibels, Floats, Seconds
from edgecil_device.listening.stream import Decision

# A sound reaches this far below its peak, unless that is too near the floor of its window.
SOUND_DEPTH: Decibels = 15.0
FLOOR_MARGIN: Decibels = 6.0
MAX_PAUSE: Seconds = 0.5
# Of two sounds that are about as loud, the later dominates.
FADING_A_SECOND: Decibels = 4.0
# A window that is this faint and hardly above the floor holds only the room's hum. The floor follows a rise slowly.
FAINT: Decibels = -40.0
FLOOR_RISE_A_SECOND: Decibels = 0.3
# The first windows hold little of a sound and are often wrong. Until it has this much time's votes, the rest are 0.
SURE_AFTER: Seconds = 0.8
# While the level stays the same, so does the sound. Its scores may then fall no faster than this.
STEADY_HALF_LIFE: Seconds = 10
# A detector answers about this long after a sound's start, and until this long after its end.
DETECTOR_LAG: Seconds = 0.4
# A model's own detectors answer about this long after a sound's start and its end, to what lies within their reach.
STEP_LAG: Seconds = 0.5
STEP_REACH: Seconds = 1.6
_BEFORE_THE_START: Decibels = -200.0


class Evidence(NamedTuple):
    """Times are in milliseconds of the stream."""

    time: int
    start: int
    end: int
    scores: Floats  # [labels]


class _Vote(NamedTuple):
    first: int
    end: int  # the step after its sound's last
    scores: Floats


def milliseconds(seconds: Seconds) -> int:
    return round(1_000 * seconds)


class Witness:
    """Follows one stream."""

    def __init__(self, step_seconds: Seconds, window_steps: int) -> None:
        self._step_seconds, self._window = step_seconds, window_steps
        self._levels = deque([_BEFORE_THE_START] * window_steps, window_steps)
        self._fading = [FADING_A_SECOND * step_seconds * step for step in range(window_steps)]
        self._sure_steps = min(SURE_AFTER / step_seconds, 0.7 * window_steps)
        self._reach_steps = min(max(round(STEP_REACH / step_seconds), 2), window_steps)
        self._now, self._floor = 0, FAINT
        self._steps_past_the_end = 0
        self._labels: list[str] = []
        self._steady: Floats | float = 0
        self._step_scores: Floats | float = 0
        self._votes: deque[_Vote] = deque()

    def evidence(self, decision: Decision, past_the_end: bool = False) -> list[Evidence]:
        """`past_the_end` is for the silence that follows the audio."""
        if decision.labels is not self._labels:
            self._relabel(decision.labels)
        hop = len(decision.levels)
        self._now += hop
        self._levels.extend(levels := decision.levels.tolist())
        self._floor = min(self._floor + FLOOR_RISE_A_SECOND * hop * self._step_seconds, *levels)
        now = self._time(self._now)
        found = []
        if decision.window_scores is not None and (own := self._of_window(decision.window_scores, hop, past_the_end)):
            found.append(own)
        # The cut to silence is no sound. Only what the audio's last moment held still counts.
        silence = self._steps_past_the_end * self._step_seconds
        self._steps_past_the_end += hop * past_the_end
        if decision.step_scores is not None and silence < STEP_LAG:
            found.append(self._of_steps(decision.step_scores, hop))
        if decision.detector_scores is not None and silence < TICK_SECONDS:
            end = max(now - milliseconds(DETECTOR_LAG), 1)
            found.append(Evidence(now, min(self._time(self._now - hop), end - 1), end, decision.detector_scores))
        return found

    def _of_steps(self, scores: Floats, hop: int) -> Evidence:
        """Where the level has just risen or fallen, that says when. Otherwise the usual lag does."""
        now, recent = self._time(self._now), list(self._levels)[-self._reach_steps - hop + 1 :]
        bar = max(recent) - SOUND_DEPTH
        loud = [step for step, level in enumerate(recent, self._now - len(recent)) if level >= bar]
        # A noise that hovers about the bar would pass for the sound's start.
        has_risen, has_fallen, lag = recent[0] < bar - FLOOR_MARGIN, recent[-1] < bar, milliseconds(STEP_LAG)
        start = self._time(loud[0]) if has_risen else self._time(self._now - hop) - lag
        end = self._time(loud[-1] + 1) if has_fallen else now - lag
        # A detector may let go the moment that the level falls. What it heard until then has lasted until now.
        earlier, self._step_scores = self._step_scores, scores
        if has_fallen and self._now - loud[-1] <= hop + 1:
            scores = np.maximum(scores, earlier)
        start = max(min(start, end - 1) if has_fallen else start, 0)
        return Evidence(now, start, max(end, start + 1), scores)

    def _of_window(self, scores: Floats, hop: int, past_the_end: bool) -> Evidence | None:
        levels, oldest, window = list(self._levels), self._now - self._window, self._window
        if max(levels) < min(FAINT, self._floor + FLOOR_MARGIN):
            return None
        least = min(min(levels) + FLOOR_MARGIN, max(levels))
        faded = [
            level + gain if level >= least else -math.inf for level, gain in zip(levels, self._fading, strict=True)
        ]
        peak = faded.index(max(faded))
        first, end = sound_around(levels, peak, round(MAX_PAUSE / self._step_seconds))
        # The last of a sound whose start has left the window is no evidence of what it was.
        if oldest > 0 and not first and (past_the_end or (end < window // 2 and hop <= window // 3)):
            return None
        # What has gone on since the audio began only looks like a new sound.
        if oldest < 0 and first <= 1 - oldest and end == window and not past_the_end:
            return None
        self._votes.append(_Vote(oldest + first, oldest + end, scores))
        while self._votes[0].end <= oldest or len(self._votes) * hop > window + hop - 1:
            self._votes.popleft()
        loudest = oldest + levels.index(max(levels[first:end]), first)
        own = [vote.scores for vote in self._votes if vote.first <= loudest < vote.end]
        mean = np.add.reduce(own) / np.float32(max(len(own), self._sure_steps / hop))
        if max(levels) - min(levels) < FLOOR_MARGIN:
            mean = np.maximum(mean, self._steady * np.float32(0.5 ** (hop * self._step_seconds / STEADY_HALF_LIFE)))
            self._steady = mean
        else:
            self._steady = 0
        return Evidence(self._time(self._now), self._time(max(oldest + first, 0)), self._time(oldest + end), mean)

    def _relabel(self, labels: list[str]) -> None:
        """The model was taught. Votes so far keep their scores, and give none to a new class."""
        column_of = {label: column for column, label in enumerate(self._labels)}
        columns = [column_of.get(label, -1) for label in labels]
        self._votes = deque(vote._replace(scores=np.pad(vote.scores, (0, 1))[columns]) for vote in self._votes)
        self._labels, self._steady, self._step_scores = labels, 0, 0

    def _time(self, step: int) -> int:
        return milliseconds(step * self._step_seconds)


def sound_around(levels: list[Decibels], peak: int, max_pause: int) -> tuple[int, int]:
    """The first step of the sound that peaks at that step, and the step after its last."""
    top = levels[peak]
    bar = min(max(top - SOUND_DEPTH, min(levels) + FLOOR_MARGIN), top - FLOOR_MARGIN)
    first = last = peak
    for step in range(first - 1, -1, -1):
        if levels[step] >= bar and first - step <= max_pause + 1:
            first = step
    for step in range(last + 1, len(levels)):
        if levels[step] >= bar and step - last <= max_pause + 1:
            last = step
    return first, last + 1
