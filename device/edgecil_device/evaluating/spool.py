"""A recording's scores in a file, so that the detector can hear it again with other thresholds and no backbone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgecil_core.evaluation.events import Heard
from edgecil_core.types import Floats, Seconds
from edgecil_device.evaluating.sweep import Shape
from edgecil_device.event import Event
from edgecil_device.listening.detector import EventDetector, Vote
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision

_NO_EMBEDDING = np.zeros(1, np.float32)


def append(path: Path, votes: Sequence[Vote], scores: Floats) -> None:
    with path.open("ab") as file:
        for column in (scores, [vote.decision.levels for vote in votes], [vote.past_the_end for vote in votes]):
            np.save(file, column)


def replay(path: Path, shape: Shape, rules: EventRules, seconds: Seconds) -> Iterator[Heard]:
    for event in _events(path, shape, rules):
        start, end, alerted = (round(min(x, seconds), 3) for x in (event.start, event.end, event.alerted))
        yield Heard(event.label, start, end, alerted, event.score)


def _events(path: Path, shape: Shape, rules: EventRules) -> Iterator[Event]:
    detector = EventDetector(rules, shape.step_seconds, shape.window_steps, shape.overlapping)
    with path.open("rb") as file:
        while file.peek(1):
            for scores, levels, past_the_end in zip(np.load(file), np.load(file), np.load(file), strict=True):
                yield from detector.push(Decision(0, shape.labels, scores, "", "", _NO_EMBEDDING, levels), past_the_end)
    yield from detector.finish()
