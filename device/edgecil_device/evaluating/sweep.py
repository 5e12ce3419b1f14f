"""The events that every threshold would give, from one pass. It reckons as `EventMaker` does, but on whole arrays."""

from collections.abc import Sequence

import numpy as np

from edgecil_core.evaluation.events import Spans, match
from edgecil_core.types import Integers, Seconds
from edgecil_device.listening.events import CLOSING_SHARE, UNBROKEN_MS, linger_of
from edgecil_device.listening.evidence import Evidence, milliseconds
from edgecil_device.listening.rules import EventRules

THRESHOLDS = (*(number / 20 for number in range(1, 20)), 0.97, 0.99, 1.0)
_ROW = np.dtype([("label", "i2"), ("score", "f4"), ("time", "i8"), ("before_start", "u2"), ("before_end", "u2")])
_AT_ONCE = 256


def thresholds_to_try(rules: EventRules, labels: Sequence[str]) -> list[float]:
    """Those in use are among them."""
    return sorted({*THRESHOLDS, *(x for x in map(rules.threshold.__getitem__, labels) if 0 < x <= 1)})


class Sweep:
    """Of one recording. It keeps only the evidence that some threshold would take in."""

    def __init__(self, labels: list[str], rules: EventRules, window: Seconds) -> None:
        self._labels, self._rules, self._window = labels, rules, window
        self._thresholds = thresholds_to_try(rules, labels)
        self._numbers = {label: number for number, label in enumerate(labels)}
        self._rows: list[np.ndarray] = []
        self._waiting: list[Evidence] = []
        # A domain may lack some labels.
        self._waiting_labels = labels

    def add(self, labels: list[str], evidence: list[Evidence]) -> None:
        if len(self._waiting) >= _AT_ONCE or labels is not self._waiting_labels:
            self._keep_waiting()
        self._waiting += evidence
        self._waiting_labels = labels

    def counts(self, sounds: Spans) -> Integers:
        """[thresholds, labels, 2]: how many of the sounds are found, and how many events are false."""
        self._keep_waiting()
        every_row, self._rows = np.concatenate([np.zeros(0, _ROW), *self._rows]), []
        every_row = every_row[np.argsort(every_row["label"], kind="stable")]
        bounds = every_row["label"].searchsorted(range(len(self._labels) + 1))
        counts = np.zeros((len(self._thresholds), len(self._labels), 2), np.int64)
        for number, label in enumerate(self._labels):
            if not np.isfinite(self._rules.threshold[label]):
                continue
            rows = every_row[bounds[number] : bounds[number + 1]]
            own = Spans(*(x[sounds.labels == number] for x in sounds))
            for count, threshold in zip(counts[:, number], self._thresholds, strict=True):
                rows = rows[rows["score"] >= np.float64(CLOSING_SHARE * threshold)]
                if not (rows["score"] >= np.float64(threshold)).any():
                    break
                starts, ends = self._events(rows, label, threshold)
                finders, is_false = match(Spans(np.full(len(starts), number), starts, ends), own)
                count[:] = np.count_nonzero(finders >= 0), np.count_nonzero(is_false)
        return counts

    def _keep_waiting(self) -> None:
        if not self._waiting:
            return
        scores = np.array([evidence.scores for evidence in self._waiting]).T
        columns, places = np.nonzero(scores >= np.float64(CLOSING_SHARE * self._thresholds[0]))
        time, start, end = np.array([evidence[:3] for evidence in self._waiting])[places].T
        numbers = np.array([self._numbers[label] for label in self._waiting_labels], int)[columns]
        self._rows.append(np.rec.fromarrays([numbers, scores[columns, places], time, time - start, time - end], _ROW))
        self._waiting = []

    def _events(self, rows: np.ndarray, label: str, threshold: float) -> tuple[Integers, Integers]:
        """The starts and ends, from one label's evidence above the closing level."""
        times, cooldown = rows["time"], self._rules.cooldown[label]
        starts, ends = times - rows["before_start"], np.maximum.accumulate(times - rows["before_end"])
        gaps, waits = starts[1:] - ends[:-1], times[1:] - ends[:-1]
        is_new = np.append(True, (gaps > milliseconds(cooldown)) | (waits > linger_of(cooldown, self._window)))
        sounds, lasts = np.cumsum(is_new) - 1, np.append(np.flatnonzero(is_new)[1:], len(rows)) - 1
        high = np.flatnonzero(rows["score"] >= np.float64(threshold))
        openers = high[np.append(True, np.diff(sounds[high]) > 0)]
        stretches = np.flatnonzero(is_new | np.append(True, gaps > UNBROKEN_MS))
        begun, last = starts[stretches[stretches.searchsorted(openers, "right") - 1]], lasts[sounds[openers]]
        is_held = np.maximum(ends[last] - begun, times[last] - times[openers]) >= milliseconds(self._rules.hold[label])
        return begun[is_held], ends[last][is_held]
