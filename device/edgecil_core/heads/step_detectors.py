"""The detectors that training gives a model's labels. At each step, they weigh the taps of the last moments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from edgecil_core.network.embedding import ROOT_OFFSET
from edgecil_core.types import Arrays, Floats, Integers, Seconds

SPAN_SECONDS: tuple[Seconds, ...] = (0.3, 1.0, 2.0)
_PER_DETECTOR = ("weights", "biases", "floors", "backings", "narrow_shares", "stages")
_PER_PARTICULAR = ("particular_rows", "planes", "are_alone")


class Particular(NamedTuple):
    """What hears one particular sound by its views, as a taught one is heard."""

    planes: Floats  # [TRAINED_PLANES, view size + 1]
    # Whether they find enough. The taps would then add little but false alarms, and only guard clips.
    is_alone: bool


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
    # By the detector's number.
    particular: Mapping[int, Particular] = field(default_factory=dict)

    def logits(self, taps: Floats, steps: int) -> Floats:
        """[steps, detectors], for the last steps of [rows, taps]."""
        return pooled_roots(self.spans, taps, steps).dot(self.weights.T) + self.biases

    def renamed(self, name_of: Callable[[str], str | None]) -> "StepDetectors | None":
        """Without those that get no name."""
        names = [name_of(label) for label in self.labels]
        if all(names):
            # The weights are shared, since a copy for each domain would add up.
            return replace(self, labels=tuple(filter(None, names)))
        kept = [row for row, name in enumerate(names) if name]
        arrays: dict[str, Any] = {name: getattr(self, name)[kept] for name in _PER_DETECTOR}
        particular = {new: self.particular[old] for new, old in enumerate(kept) if old in self.particular}
        return replace(self, labels=tuple(filter(None, names)), particular=particular, **arrays) if kept else None

    def for_another_room(self) -> "StepDetectors":
        """Planes cannot follow an adapter, so none is left alone."""
        return replace(self, particular={row: x._replace(is_alone=False) for row, x in self.particular.items()})

    def after(self, earlier: "StepDetectors | None") -> "StepDetectors":
        """Both together, with these as a stage of their own."""
        if not earlier:
            return self
        later = replace(self, stages=np.full_like(self.stages, earlier.stages.max() + 1))
        arrays: dict[str, Any] = {x: np.concatenate((getattr(earlier, x), getattr(later, x))) for x in _PER_DETECTOR}
        particular = {**earlier.particular, **{len(earlier.labels) + row: x for row, x in self.particular.items()}}
        return replace(self, labels=earlier.labels + self.labels, particular=particular, **arrays)

    def arrays(self) -> Arrays:
        arrays = {name: np.asarray(getattr(self, name)) for name in ("spans", *_PER_DETECTOR)}
        columns = zip(*((row, *x) for row, x in self.particular.items()), strict=True)
        return arrays | dict(zip(_PER_PARTICULAR, map(np.array, columns), strict=False))

    @classmethod
    def from_arrays(cls, labels: Sequence[str], arrays: Arrays) -> "StepDetectors":
        rows = zip(*(arrays.get(name, ()) for name in _PER_PARTICULAR), strict=True)
        particular = {int(row): Particular(planes, bool(is_alone)) for row, planes, is_alone in rows}
        own: dict[str, Any] = {name: arrays[name] for name in _PER_DETECTOR}
        return cls(tuple(labels), tuple(arrays["spans"].tolist()), **own, particular=particular)


def spans_for(step_seconds: Seconds, window: int) -> tuple[int, ...]:
    return tuple(sorted({min(max(round(span / step_seconds), 1), window) for span in SPAN_SECONDS}))


def pooled_roots(spans: tuple[int, ...], taps: Floats, steps: int) -> Floats:
    """[steps, spans * taps]: the root of the taps' mean over each span, at the last steps of [rows, taps]."""
    pooled = span_means(spans, len(taps), steps).dot(taps)
    pooled += np.float32(ROOT_OFFSET)
    return np.sqrt(pooled, pooled).reshape(steps, -1)


@cache
def span_means(spans: tuple[int, ...], rows: int, steps: int) -> Floats:
    """[steps * spans, rows]: for each of the last `steps` rows, what averages each span that ends with it."""
    lags = np.arange(rows - steps, rows)[:, None, None] - np.arange(rows)
    inside = ((lags >= 0) & (lags < np.array(spans)[:, None])).reshape(-1, rows)
    return (inside / inside.sum(1, keepdims=True)).astype(np.float32)
