"""The detectors that training gives a model's labels. At each step, they weigh the taps of the last moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np

from edgecil_core.network.embedding import ROOT_OFFSET
from edgecil_core.types import Arrays, Floats, Integers, Seconds

SPAN_SECONDS: tuple[Seconds, ...] = (0.3, 1.0, 2.0)
_PER_DETECTOR = ("weights", "biases", "floors", "backings", "narrow_shares", "stages")


@dataclass(frozen=True)
class StepDetectors:
    """A score is the sigmoid of a detector's logit. A label may own several detectors, of which the best counts."""

    labels: tuple[str, ...]
    spans: tuple[int, ...]  # in steps
    weights: Floats  # [detectors, spans * taps]
    biases: Floats  # [detectors]
    # [detectors]: a clip whose logits reach only this loses half of its score. It may be minus infinity.
    floors: Floats
    # [detectors]: where one is too weak to work alone, the logit from which its label's prototypes may raise an event.
    # Infinity for the others.
    backings: Floats
    # [detectors]: of the sounds that it finds, the share that it still finds at 8,000 samples a second.
    narrow_shares: Floats
    # [detectors]: those with the same number were trained against each other's sounds.
    stages: Integers

    def logits(self, taps: Floats, steps: int) -> Floats:
        """[steps, detectors], for the last steps of [rows, taps]."""
        pooled = span_means(self.spans, len(taps), steps).dot(taps)
        pooled += np.float32(ROOT_OFFSET)
        return np.sqrt(pooled, pooled).reshape(steps, -1).dot(self.weights.T) + self.biases

    def renamed(self, name_of: Callable[[str], str | None]) -> "StepDetectors | None":
        """Without those that get no name."""
        names = [name_of(label) for label in self.labels]
        kept = [row for row, name in enumerate(names) if name]
        arrays: dict[str, Any] = {name: getattr(self, name)[kept] for name in _PER_DETECTOR}
        return replace(self, labels=tuple(filter(None, names)), **arrays) if kept else None

    def after(self, earlier: "StepDetectors | None") -> "StepDetectors":
        """Both together, with these as a stage of their own."""
        if not earlier:
            return self
        later = replace(self, stages=np.full_like(self.stages, earlier.stages.max() + 1))
        arrays: dict[str, Any] = {x: np.concatenate((getattr(earlier, x), getattr(later, x))) for x in _PER_DETECTOR}
        return replace(self, labels=earlier.labels + self.labels, **arrays)

    def arrays(self) -> Arrays:
        return {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)[1:]}

    @classmethod
    def from_arrays(cls, labels: Sequence[str], arrays: Arrays) -> "StepDetectors":
        return cls(tuple(labels), tuple(arrays["spans"].tolist()), *(arrays[name] for name in _PER_DETECTOR))


def spans_for(step_seconds: Seconds, window: int) -> tuple[int, ...]:
    return tuple(sorted({min(max(round(span / step_seconds), 1), window) for span in SPAN_SECONDS}))


@cache
def span_means(spans: tuple[int, ...], rows: int, steps: int) -> Floats:
    """[steps * spans, rows]: for each of the last `steps` rows, what averages each span that ends with it."""
    lags = np.arange(rows - steps, rows)[:, None, None] - np.arange(rows)
    inside = ((lags >= 0) & (lags < np.array(spans)[:, None])).reshape(-1, rows)
    return (inside / inside.sum(1, keepdims=True)).astype(np.float32)
