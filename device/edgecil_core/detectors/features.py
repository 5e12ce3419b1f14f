"""Slices to a view: statistics of the last 0.32 s and 0.64 s, of the kinds that other sounds leave standing.

Lessons store views, so a change here needs a migration, and a new bank.
"""

from functools import cache

import numpy as np

from edgecil_core.detectors.spectrum import BANDS, SLICE_SECONDS, power_of
from edgecil_core.types import Buffer, Floats, Seconds

# A stream has a view for each tick.
TICK_SLICES = 4
TICK_SECONDS: Seconds = TICK_SLICES * SLICE_SECONDS
_SHORT_TICKS, _LONG_TICKS = 2, 4
# What a slice is compared with.
_PAST_SLICES = 32
# All that one view depends on.
VIEW_SLICES = _PAST_SLICES + _LONG_TICKS * TICK_SLICES
_POWER_FLOOR = np.float32(1e-9)
_NEIGHBOURS = 4
_ROOT = np.float32(0.4)
_STEPS_A_UNIT = 28
_BLOCK_SLICES = 128
# Where a stream starts with a sound, what came before was this much fainter.
_BEFORE_A_SOUND = np.float32(1e-3)

# Each measure: the bands that it is summed into, and by how much it must exceed nothing, in nepers of power.
_MEASURES = {
    "new peak": (64, 1.0),
    "valley": (64, 0.2),
    "peak": (64, 0.2),
    "rise": (64, 0.5),
    "attack": (16, 0),
    "decay": (16, 0),
    "loudest": (32, -4.0),
    "flutter": (32, 0),
    "pulse": (32, 0),
}
_MARGINS = np.repeat([margin for _, margin in _MEASURES.values()], BANDS).astype(np.float32)
_WIDTHS = np.concatenate([[BANDS // bands] * bands for bands, _ in _MEASURES.values()])
_STARTS = np.cumsum(_WIDTHS) - _WIDTHS
# The first two measures count only over the short time, and the last two only over the long one.
_SHORT, _LONG = np.arange(len(_WIDTHS))[:-64], np.arange(len(_WIDTHS))[128:]
_PICKS = np.concatenate((_SHORT, len(_WIDTHS) + _LONG))
_SHARES = np.tile(1 / _WIDTHS, 2)[_PICKS].astype(np.float32)
SIZE = len(_PICKS)

_near = np.abs(np.arange(BANDS)[:, None] - np.arange(BANDS)) <= _NEIGHBOURS
_CONTRAST = (np.eye(BANDS) - _near / _near.sum(0)).astype(np.float32)


class ViewStream:
    """Takes any number of slices at a time. With more than `room_power`, the first one is the start of a sound."""

    def __init__(self, room_power: float = 0) -> None:
        self._room_power = room_power
        self._levels: Floats | None = None
        self._ticks = np.zeros((_LONG_TICKS - 1, len(_MARGINS)), np.float32)

    def push(self, slices: Floats) -> Floats:
        """[ticks that these complete, SIZE]."""
        if len(slices) > _BLOCK_SLICES:
            return np.concatenate(
                [self.push(slices[i : i + _BLOCK_SLICES]) for i in range(0, len(slices), _BLOCK_SLICES)]
            )
        if self._levels is None and len(slices):
            self._levels = _levels_of(_before(slices[:1], self._room_power)).repeat(_PAST_SLICES, 0)
        if self._levels is None:
            return np.zeros((0, SIZE), np.float32)
        levels = np.concatenate((self._levels, _levels_of(slices)))
        used = (len(levels) - _PAST_SLICES) // TICK_SLICES * TICK_SLICES
        self._levels = levels[used:]
        if not used:
            return np.zeros((0, SIZE), np.float32)
        ticks = np.concatenate((self._ticks, _measures(levels[: _PAST_SLICES + used])))
        self._ticks = ticks[1 - _LONG_TICKS :]
        return _pooled(ticks)


def views_of(moments: Floats) -> Floats:
    """[moments, VIEW_SLICES, bands] to the view at the end of each, [moments, SIZE]."""
    return _pooled(_measures(_levels_of(moments)))


def pack_views(views: Floats) -> bytes:
    return np.rint(views * _STEPS_A_UNIT).clip(0, 255).astype(np.uint8).tobytes()


def unpack_views(data: Buffer) -> Floats:
    return np.frombuffer(data, np.uint8).reshape(-1, SIZE) * np.float32(1 / _STEPS_A_UNIT)


def _before(first: Floats, room_power: float) -> Floats:
    """A room's own noise was there all along. If it seemed to begin, it would pass for a sound."""
    return first * _BEFORE_A_SOUND if power_of(first)[0] > room_power else first


def _levels_of(slices: Floats) -> Floats:
    return np.log(slices + _POWER_FLOOR)


def _measures(levels: Floats) -> Floats:
    """[..., past and new slices, bands] to the mean square of each measure in each new tick, in every band."""
    count = levels.shape[-2] - _PAST_SLICES

    def back(values: Floats, slices: int) -> Floats:
        return values[..., -count - slices : -slices or None, :]

    now = back(levels, 0)
    contrasts = levels[..., -count - 7 :, :] @ _CONTRAST
    peaks = np.maximum(contrasts, _MEASURES["peak"][1])
    contrast, peak, change = back(contrasts, 0), back(peaks, 0), now - back(levels, 2)
    measures = {
        "new peak": (now - np.maximum(back(levels, 8), back(levels, 12))) * (contrast > _MEASURES["peak"][1]),
        "valley": -contrast,
        "peak": contrast,
        "rise": now - _past_mean(count) @ levels,
        "attack": change,
        "decay": -change,
        "loudest": now - np.maximum.reduce(now, -1, keepdims=True),
        "flutter": np.abs(peak - back(peaks, 3)),
        "pulse": np.abs(peak - back(peaks, 7)),
    }
    excess = np.concatenate(list(measures.values()), -1)
    excess -= _MARGINS
    excess *= np.maximum(excess, 0)
    return _tick_mean(count) @ excess


def _pooled(ticks: Floats) -> Floats:
    means = np.add.reduceat(_short_and_long_mean(ticks.shape[-2]) @ ticks, _STARTS, -1)
    views = means.reshape(-1, 2 * len(_WIDTHS)).take(_PICKS, 1)
    views *= _SHARES
    return np.power(views, _ROOT, views)


def _mean_before(ends: Floats, length: int, columns: int) -> Floats:
    """A matrix whose rows average the `length` columns before each of `ends`."""
    lag = ends[:, None] - np.arange(columns)
    return (((lag > 0) & (lag <= length)) / length).astype(np.float32)


@cache
def _past_mean(count: int) -> Floats:
    return _mean_before(_PAST_SLICES + np.arange(count, dtype=float), _PAST_SLICES, _PAST_SLICES + count)


@cache
def _tick_mean(count: int) -> Floats:
    return _mean_before(np.arange(TICK_SLICES, count + 1, TICK_SLICES, dtype=float), TICK_SLICES, count)


@cache
def _short_and_long_mean(ticks: int) -> Floats:
    ends = np.arange(_LONG_TICKS, ticks + 1, dtype=float)
    return np.hstack([_mean_before(ends, length, ticks) for length in (_SHORT_TICKS, _LONG_TICKS)]).reshape(-1, ticks)
