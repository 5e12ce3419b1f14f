"""Any number of channels to one, in the same way for a file and for a live source."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecil_core.errors import AudioError, require_range
from edgecil_core.types import Floats, Seconds

MAX_CHANNELS = 64
# A microphone array of so many channels gives what its speaker plays on this many of the last.
PLAYBACK_CHANNELS = {6: 1, 8: 2}
# A channel is dead while its power is 26 dB below the strongest's.
DEAD_SHARE = 0.0025
INVERTED_CORRELATION = -0.5
# The power of an input that has nothing plugged in: -90 dB.
UNUSED_POWER = 1e-9
# A smaller offset makes no click that could be heard.
LEAST_OFFSET = 0.002
_OFFSET_MEMORY: Seconds = 10
_LEVEL_MEMORY: Seconds = 0.25
_JUDGED_EVERY = 7
_FEWEST_JUDGED = 32
_FADE_FRAMES = 96
_FLOAT32 = np.dtype(np.float32)
_WHOLE = np.ones(1, np.float32)


class Mixer:
    """Gives one `channel`, counted from 1, or else the mean of those that hear the room.

    The mean leaves out dead channels and an array's playback, and turns an inverted channel round. With `centred`, a
    constant offset is taken away, which would be a click at each end. `name` is for messages.
    """

    def __init__(
        self, name: str, rate: int, channel: int | None = None, *, live: bool = False, centred: bool = True
    ) -> None:
        self._name, self.rate, self._channel = name, rate, channel
        self._live, self._centred = live, centred
        self._weights: Floats | None = None
        self._offsets: Floats
        self._start(0)

    def push(self, samples: NDArray[Any]) -> Floats:
        """[samples] or [samples, channels] to [samples]."""
        frames = as_floats(samples) if self._channel is None else pick_channel(samples, self._channel, self._name)
        if not len(require_finite(frames, self._name)):
            return np.zeros(0, np.float32)
        frames = frames.reshape(len(frames), -1)
        if frames.shape[1] != len(self._offsets):
            self._start(frames.shape[1])
        earlier_weights, earlier_offsets = self._weights, self._offsets
        self._weights = self._weigh(frames) if frames.shape[1] > 1 else _WHOLE
        # A recording's first chunk is seconds long, and tells its offset once and for all.
        if self._centred and (self._live or earlier_weights is None):
            self._offsets = self._offsets_after(frames)
        mono = _mix(frames, self._weights, self._offsets)
        if earlier_weights is None or (earlier_weights is self._weights and earlier_offsets is self._offsets):
            return mono
        # A sudden change would be a click.
        old = _mix(frames[:_FADE_FRAMES], earlier_weights, earlier_offsets)
        fade = (old - mono[: len(old)]) * np.linspace(1, 0, len(old), dtype=np.float32)
        return np.concatenate((mono[: len(old)] + fade, mono[len(old) :]))

    def _start(self, channels: int) -> None:
        self._offsets = np.zeros(channels, np.float32)
        self._means = np.zeros(channels, np.float32)
        self._scatter = np.zeros((channels, channels))
        self._weights = None
        self._frames_seen = 0
        self._frames_judged = 0.0
        # A recording that has sound on its last channels alone is no array's. A live array may merely be muted.
        self._may_be_array = self._live

    def _offsets_after(self, frames: Floats) -> Floats:
        """The same array, unless they have moved."""
        self._frames_seen = min(self._frames_seen, round(_OFFSET_MEMORY * self.rate)) + len(frames)
        # A product, since NumPy is slow at summing down a narrow array.
        sums = np.ones(len(frames), np.float32).dot(frames)
        self._means += (sums - len(frames) * self._means) / self._frames_seen
        # Over a live source's first moments, the mean may be no more than a low note.
        unsure = self._live and self._frames_seen < self.rate
        tolerance = np.maximum(frames.std(0), LEAST_OFFSET) if unsure else LEAST_OFFSET
        moved = np.abs(self._means - self._offsets) > tolerance
        return np.where(moved, self._means, self._offsets) if np.count_nonzero(moved) else self._offsets

    def _weigh(self, frames: Floats) -> Floats:
        """The same array as before, unless they have changed."""
        judged = np.array(frames[::_JUDGED_EVERY].T, order="C")
        judged -= judged.mean(1, keepdims=True)
        kept = math.exp(-len(frames) / self.rate / _LEVEL_MEMORY)
        self._scatter = kept * self._scatter + judged @ judged.T
        self._frames_judged = kept * self._frames_judged + judged.shape[1]
        covariance = self._scatter / self._frames_judged

        powers = covariance.diagonal()
        room = len(powers) - PLAYBACK_CHANNELS.get(len(powers), 0)
        self._may_be_array = self._may_be_array or powers[:room].max() > UNUSED_POWER
        candidates = powers[:room] if self._may_be_array else powers
        if self._frames_judged < _FEWEST_JUDGED:
            used = np.arange(len(candidates))
            inverted = np.zeros(len(used), bool)
        else:
            used = np.flatnonzero(candidates >= DEAD_SHARE * candidates.max())
            inverted = covariance[used[0], used] < INVERTED_CORRELATION * np.sqrt(powers[used[0]] * powers[used])
        weights = np.zeros(len(powers), np.float32)
        weights[used] = np.where(inverted, -1, 1) / len(used)
        return self._weights if self._weights is not None and np.array_equal(weights, self._weights) else weights


def _mix(frames: Floats, weights: Floats, offsets: Floats) -> Floats:
    mono = frames[:, 0] if weights is _WHOLE else frames.dot(weights)
    return mono - offset if (offset := offsets.dot(weights)) else mono


def as_floats(samples: NDArray[Any]) -> Floats:
    """Floats or 16 or 32-bit PCM to float32, with full scale at 1."""
    if samples.ndim == 1 and samples.dtype is _FLOAT32:
        return samples
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise AudioError(f"Samples of type {samples.dtype} are not supported.", "Pass floats, int16 or int32.")
    if samples.ndim != 1 and not (samples.ndim == 2 and 1 <= samples.shape[1] <= MAX_CHANNELS):
        raise AudioError(
            f"Audio shaped {samples.shape} is not supported.",
            f"Pass [samples] or [samples, channels], with at most {MAX_CHANNELS} channels.",
        )
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "i":
        floats /= -float(np.iinfo(samples.dtype).min)
    return floats


def pick_channel(samples: NDArray[Any], channel: int, name: str) -> Floats:
    require_channel(channel)
    count = samples.shape[1] if samples.ndim == 2 else 1
    if channel > count:
        raise AudioError(f"There is no channel {channel} in {name}.", f"It has {count}, counted from 1.")
    return np.ascontiguousarray(as_floats(samples[:, channel - 1] if samples.ndim == 2 else samples))


def require_channel(channel: int | None) -> None:
    if channel is not None:
        require_range("channel", channel, 1, MAX_CHANNELS)


def require_finite(samples: Floats, name: str) -> Floats:
    flat = samples if samples.ndim == 1 else samples.ravel("K")
    # One comparison also catches samples so large that their spectrum would overflow.
    if not float(np.vdot(flat, flat)) < 1e24:
        kind = "absurdly large" if math.isfinite(np.abs(flat).max()) else "NaN or infinite"
        raise AudioError(f"There are {kind} samples in {name}.", "Repair it, or record it again.")
    return samples
