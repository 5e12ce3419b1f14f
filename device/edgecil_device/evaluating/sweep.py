"""The events that every threshold would give, from one pass.

It reckons as the detector does, but on whole arrays. One thing differs: the detector ends an event before all the votes
on its cool-down are in, and so now and then cuts in two what is one event here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgecil_core.evaluation.events import Spans, match
from edgecil_core.types import Floats, Integers, Seconds
from edgecil_device.listening.detector import Vote
from edgecil_device.listening.rules import EventRules

THRESHOLDS = (*(number / 20 for number in range(1, 20)), 0.97, 0.99, 1.0)
_NAMED_STEP = np.dtype([("label", "i2"), ("step", "i4"), ("score", "f4"), ("votes", "i2")])


class Shape(NamedTuple):
    """What turns a model's scores into events, besides the rules."""

    labels: list[str]
    step_seconds: Seconds
    window_steps: int
    overlapping: bool


def thresholds_to_try(rules: EventRules, labels: Sequence[str]) -> list[float]:
    """Those in use are among them."""
    return sorted({*THRESHOLDS, *(x for x in map(rules.threshold.__getitem__, labels) if 0 < x <= 1)})


class Sweep:
    """Of one recording. It keeps only the steps that some threshold would name."""

    def __init__(self, shape: Shape, rules: EventRules) -> None:
        self._shape = shape
        self._thresholds = thresholds_to_try(rules, shape.labels)
        self._is_reported = np.isfinite([rules.threshold[label] for label in shape.labels])
        self._hold, self._cooldown = (
            np.array([round(setting[label] / shape.step_seconds) for label in shape.labels])
            for setting in (rules.hold, rules.cooldown)
        )
        self._settled = 0
        # Of the votes that reach past that step: each one's first step, end and weight; and its scores.
        self._votes = np.zeros((0, 3))
        self._scores = np.zeros((0, len(shape.labels)), np.float32)
        self._named: list[np.ndarray] = []

    def add(self, votes: Sequence[Vote], scores: Floats) -> None:
        """The next votes, with their scores as [votes, labels]."""
        self._votes = np.concatenate([self._votes, [vote[:3] for vote in votes]])
        self._scores = np.concatenate([self._scores, scores])
        last = votes[-1].decision
        until = max(round(last.time / self._shape.step_seconds) - self._shape.window_steps, self._settled)
        steps = np.arange(self._settled, until)[:, None]
        firsts, ends, weights = self._votes.T
        shares = ((firsts <= steps) & (steps < ends)) * weights.astype(np.float32)
        means = shares @ self._scores / np.maximum(shares.sum(1, keepdims=True), 1e-9) * self._is_reported
        is_named = means >= self._thresholds[0]
        if not self._shape.overlapping:
            is_named &= means == means.max(1, keepdims=True, initial=0)
        rows, labels = np.nonzero(is_named)
        voted_steps = np.count_nonzero(shares, axis=1) * len(last.levels)
        self._named.append(
            np.rec.fromarrays([labels, steps[rows, 0], means[rows, labels], voted_steps[rows]], _NAMED_STEP)
        )
        self._votes, self._scores = self._votes[ends > until], self._scores[ends > until]
        self._settled = until

    def counts(self, sounds: Spans) -> Integers:
        """[thresholds, labels, 2]: how many of the sounds are found, and how many events are false."""
        named = np.concatenate(self._named)
        self._named = []
        named.sort(order=["label", "step"])
        size = len(self._shape.labels)
        counts = np.zeros((len(self._thresholds), size, 2), np.int64)
        for row, threshold in zip(counts, self._thresholds, strict=True):
            if not len(named := named[named["score"] >= threshold]):
                break
            events = self._events(named)
            finders, is_false = match(events, sounds)
            row[:, 0] = np.bincount(sounds.labels[finders >= 0], minlength=size)
            row[:, 1] = np.bincount(events.labels[is_false], minlength=size)
        return counts

    def _events(self, named: np.ndarray) -> Spans:
        labels, steps = named["label"], named["step"]
        is_new = (np.diff(labels) != 0) | (np.diff(steps) > self._cooldown[labels[1:]] + 1)
        firsts = np.flatnonzero(np.append(True, is_new))
        starts, ends = steps[firsts], steps[np.append(firsts[1:], len(steps)) - 1] + 1
        is_held = np.maximum(np.maximum.reduceat(named["votes"], firsts), ends - starts) >= self._hold[labels[firsts]]
        times = (np.rint(x[is_held] * (1_000 * self._shape.step_seconds)).astype(np.int64) for x in (starts, ends))
        return Spans(labels[firsts][is_held].astype(np.int64), *times)
