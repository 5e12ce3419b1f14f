"""Sets each detector's threshold on held-out audio, and measures what it finds there."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from edgecil.training.detection.layers import ABSENT, PRESENT
from edgecil.training.detection.mixing import Mixture
from edgecil.training.detection.mixtures import Mixtures
from edgecil_core import defaults
from edgecil_core.formats.run import DetectorRecord
from edgecil_core.types import Floats

# False alarms a busy hour, for one label.
BUDGET = 0.5
# The share of the other labels' sounds that may reach a threshold.
CONFUSED = 0.01
# Below this logit, training itself takes a sound for something else.
LOWEST_THRESHOLD = 0.0
# The highest logits of sounds that are not the label's fall off exponentially. So many show how fast.
TAIL = 16
# Logits are scaled by this, so that half the threshold's score is clearly less than a sound.
SLOPE = 0.5
NARROW_HZ = 3_850
_NEVER = -30.0
# Mixtures to logits, [mixtures, steps, labels], and their truth in the same shape.
Hear = Callable[[Iterable[Mixture]], tuple[Floats, np.ndarray]]


class Peaks(NamedTuple):
    """Each detector's highest logit in each mixture, [mixtures, labels]."""

    false: Floats
    # Of its own sounds: alone, through a narrow band, and under other sounds.
    quiet: Floats
    narrow: Floats
    noisy: Floats
    # Of the other labels' sounds.
    others: Floats
    # That the false ones come from.
    hours: float


def measure_peaks(hear: Hear, mixtures: Mixtures, busy: int, trials: int, step_seconds: float) -> Peaks:
    rng, mix = np.random.default_rng(0), mixtures.mixer.mix
    logits, truth = hear(mixtures.busy(rng) for _ in range(busy))
    false = logits.max(1, initial=_NEVER, where=truth == ABSENT)
    hours = logits.shape[0] * logits.shape[1] * step_seconds / 3_600
    own, others = [], []
    for column in range(len(mixtures.maker.labels)):
        sounds = [mixtures.sound(column, rng) for _ in range(trials)]
        quiet = [
            mix(x, None, np.random.default_rng(seed), top)
            for top in (math.inf, NARROW_HZ)
            for seed, x in enumerate(sounds)
        ]
        logits, truth = hear([*quiet, *(mix(x, mixtures.background(rng), rng) for x in sounds)])
        others.append(logits.max(1, initial=_NEVER, where=truth == ABSENT))
        # What starts as a mixture ends has no time to be found, and is not held against the detector.
        late = (truth[:, :-2, column] != PRESENT).all(1) & (truth.shape[1] > 2)
        own.append(np.where(late, np.nan, logits[..., column].max(1)).reshape(3, trials))
    quiet_peaks, narrow_peaks, noisy_peaks = np.stack(own, 2)
    return Peaks(false, quiet_peaks, narrow_peaks, noisy_peaks, np.concatenate(others), hours)


def thresholds_for(peaks: Peaks, budget: float | Floats = BUDGET) -> Floats:
    """The lowest that keep the budget, and that hardly any other label's sound reaches."""
    count, start, fall = _tail(peaks.false, float(np.max(budget)) * peaks.hours)
    thresholds = start + fall * np.log(count / (budget * peaks.hours))
    return np.maximum(thresholds, np.quantile(peaks.others, 1 - CONFUSED, 0).clip(LOWEST_THRESHOLD))


def quiet_quantile(peaks: Peaks, share: float) -> Floats:
    return np.array([np.quantile(own, share) if len(own := x[~np.isnan(x)]) else 0 for x in peaks.quiet.T])


def records_of(peaks: Peaks, thresholds: Floats, labels: Iterable[str]) -> tuple[DetectorRecord, ...]:
    found = np.round([_share_over(x, thresholds) for x in (peaks.quiet, peaks.narrow, peaks.noisy)], 2)
    return tuple(DetectorRecord(label, *shares) for label, shares in zip(labels, found.T.tolist(), strict=True))


def scaled(logits: Floats, thresholds: Floats) -> Floats:
    """So that each threshold scores the default one."""
    return (SLOPE * (logits - thresholds) + math.log(defaults.THRESHOLD / (1 - defaults.THRESHOLD))).astype(np.float32)


def _tail(false: Floats, allowed: float) -> tuple[int, Floats, Floats]:
    """How many peaks it takes in, the logit that they exceed, and by how much on average."""
    count = min(max(TAIL, round(2 * allowed)), len(false) - 1)
    highest = np.sort(false, 0)[-count - 1 :]
    return count, highest[0], highest[1:].mean(0) - highest[0] + 1e-3


def _share_over(peaks: Floats, thresholds: Floats) -> Floats:
    return (peaks >= thresholds).sum(0) / np.maximum((~np.isnan(peaks)).sum(0), 1)
