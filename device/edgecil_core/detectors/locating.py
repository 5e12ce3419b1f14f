"""Where the sound is in each take, also when a television goes on all through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import TICK_SLICES, ViewStream
from edgecil_core.detectors.spectrum import power_of
from edgecil_core.types import Decibels, Floats, Truth

# A sound is on while it is within this of its peak. Its echo is kept for a few slices more.
_DEPTH: Decibels = 15
_TAIL_SLICES = 10
# A take is quiet if this many slices at each end stay near its floor, and far under its peak.
_END_SLICES = 12
_STEADY: Decibels = 6
_MOST_JUDGED_SLICES, _MOST_COMPARED = 750, 6
_PAST = 32
_FAINTEST = np.float32(1e-14)
# What counts for a tick being the sound: it recurs in the other takes, rises above their ends, and is loud.
RECURRENCE, RISE_A_NEPER, LOUDNESS_A_DECIBEL = 10.0, 0.5, 0.1
# It must lead the mean by this share of the best one's lead. Where the best leads by less than the second, all count.
SHARE, LEAST_LEAD = 0.4, 0.7


class Located(NamedTuple):
    slices: Floats  # [slices, bands]
    is_on: Truth  # [slices]
    # How far it rises above the rest of its take, in the bands where it rises most. None if there is no rest.
    clearance: Decibels | None = None


def locate(takes: Sequence[Floats], marks: Sequence[slice] = ()) -> list[Located]:
    """Each take is [slices, bands]. Its sound lies within its mark, if it has one. The rest only shows what goes on."""
    takes = list(map(_padded, takes))
    insides = [np.zeros(len(take), bool) for take in takes]
    for inside, mark in zip(insides, marks or [slice(None)] * len(takes), strict=True):
        inside[mark if len(inside[mark]) else slice(None)] = True
    are_quiet = list(map(_is_quiet, takes))
    if all(are_quiet):
        return list(map(_cut, takes, insides))
    directions = list(map(_directions_in, takes))
    ends = np.concatenate([end for take in takes for end in (take[:_END_SLICES], take[-_END_SLICES:])])
    ceiling, found = np.quantile(ends, 0.9, 0), []
    for number, take in enumerate(takes):
        others = [*directions[:number], *directions[number + 1 :]][:_MOST_COMPARED]
        ticks = _likely(take, directions[number], others, ceiling) | are_quiet[number]
        is_likely = np.pad(ticks.repeat(TICK_SLICES), (0, len(take) % TICK_SLICES), "edge") & insides[number]
        found.append(_cut(take, is_likely if is_likely.any() else insides[number]))
    return found


def by_loudness(take: Floats) -> Located:
    """For a clip that holds little but its sound."""
    return _cut(padded := _padded(take), np.ones(len(padded), bool))


def _padded(take: Floats) -> Floats:
    return np.pad(take, ((0, max(TICK_SLICES - len(take), 0)), (0, 0))) + _FAINTEST


def _directions_in(take: Floats) -> Floats:
    """For each tick. The take's own start, played backwards, stands for what came before."""
    views = ViewStream().push(np.pad(take, ((_PAST, 0), (0, 0)), "symmetric"))
    return everyday_bank().whitening.directions(views[_PAST // TICK_SLICES :])


def _decibels(slices: Floats) -> Floats:
    return 10 * np.log10(power_of(slices))


def _is_quiet(take: Floats) -> bool:
    levels = _decibels(take)
    bar = max(np.quantile(levels, 0.1) + _STEADY, levels.max() - 35)
    ends = levels[:_END_SLICES].max(), levels[-_END_SLICES:].max()
    return bool(max(ends) < min(bar, levels.max() - _DEPTH))


def loudest_part(take: Floats) -> Floats:
    """As much of a long recording as is worth learning a sound from."""
    start = np.clip(power_of(take).argmax() - _MOST_JUDGED_SLICES // 2, 0, max(len(take) - _MOST_JUDGED_SLICES, 0))
    return take[start : start + _MOST_JUDGED_SLICES].copy()


def _likely(take: Floats, directions: Floats, others: list[Floats], ceiling: Floats) -> Truth:
    """Which ticks belong to the sound, and not to what went on around it."""
    powers = take[: len(directions) * TICK_SLICES].reshape(len(directions), TICK_SLICES, -1).mean(1)
    rises = np.sort(np.log((powers + 1e-9) / (ceiling + 1e-9)))[:, -4:].mean(1).clip(0, 6)
    levels = _decibels(powers)
    evidence = RISE_A_NEPER * rises + LOUDNESS_A_DECIBEL * np.maximum(levels, levels.max() - 25)
    if others:
        recurring = np.mean([(directions @ other.T).max(1) for other in others], 0)
        # A view lags its sound by a tick.
        evidence += RECURRENCE * np.append(recurring[1:], recurring[-1])
    evidence -= evidence.mean()
    if evidence.max() < LEAST_LEAD:
        return np.ones(len(evidence), bool)
    # The stretch that leads by most in all.
    totals = np.pad(np.cumsum(evidence - SHARE * evidence.max()), (1, 0))
    end = (totals - np.minimum.accumulate(totals)).argmax()
    ticks = np.arange(len(evidence))
    return (ticks >= totals[:end].argmin()) & (ticks < end) & (evidence > 0)


def _cut(take: Floats, is_likely: Truth) -> Located:
    levels = _decibels(take)
    peak, floor = levels[is_likely].max(), np.quantile(levels, 0.1)
    is_on = is_likely & (levels >= min(max(peak - _DEPTH, floor + _STEADY / 2), peak - _STEADY))
    is_near = np.convolve(is_on, np.ones(_TAIL_SLICES + 2))[1 : len(take) + 1] > 0
    first, last = np.flatnonzero(is_near)[[0, -1]]
    slices, clearance = take * is_near[:, None], None
    if np.count_nonzero(~is_near) >= _END_SLICES:
        rest = take[~is_near].mean(0) + 1e-12
        clearance = float(10 * np.log10(np.sort(take[is_on].mean(0) / rest)[-3:].mean()))
        slices = np.maximum(slices - rest, slices / 10)
    return Located(slices[first : last + 1], is_on[first : last + 1], clearance)
