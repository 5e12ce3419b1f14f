"""Whether a room sounds the same as it has for a while. The backbone then has nothing new to say.

The mel power is averaged over patches of time and bands. Each must lie as near to the room's usual power as steady
noise would. That usual power is fixed once it is known, so a sound that rises slowly is noticed like any other.
"""

import math

import numpy as np

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.types import Floats, Seconds

# Long patches find faint sounds, and short ones brief sounds.
_LONG: Seconds = 0.32
_SHORT_FRAMES = 4
_PATCH_BANDS = (1, 4, 16, 64)
# By how many standard deviations a patch may stray.
_TOLERANCE = 4.5
# Of the faintest power that a model or a detector tells from nothing.
_FLOOR_SHARE, _DETECTORS_FLOOR = 0.1, 1e-9


class Stillness:
    """Follows one stream. The room is still once it has stayed the same for `settling` hops."""

    def __init__(self, front_end: FrontEnd, hop_frames: int, settling: int) -> None:
        settings = front_end.settings
        self._hop_frames, self._settling = hop_frames, settling
        long_frames = max(round(_LONG / settings.frame_seconds), hop_frames)
        self._earlier = np.zeros((long_frames - hop_frames, settings.bands), np.float32)
        self._floor = np.float32(_FLOOR_SHARE * min(settings.power_floor, _DETECTORS_FLOOR))
        short = np.pad(_groups(hop_frames, _SHORT_FRAMES), ((0, 0), (long_frames - hop_frames, 0)))
        times = np.vstack((np.ones(long_frames), short))
        bands = np.vstack([_groups(settings.bands, size) for size in _PATCH_BANDS])
        self._time_means, self._band_means = ((x / x.sum(1, keepdims=True)).astype(np.float32) for x in (times, bands))
        self._lowest, self._highest = _limits(_independent_samples(times, bands, front_end))
        self._usual = np.ones(settings.bands, np.float32)
        self._to_ratios = self._band_means.T
        self._hops = 0

    def reset(self) -> None:
        self._hops = 0

    def hear(self, mel: Floats) -> bool:
        """Whether it was still all through these whole hops."""
        stills = [self._hear(mel[start : start + self._hop_frames]) for start in range(0, len(mel), self._hop_frames)]
        return all(stills)

    def _hear(self, frames: Floats) -> bool:
        if len(self._earlier):
            frames = np.concatenate((self._earlier, frames))
            self._earlier = frames[self._hop_frames :]
        powers = self._time_means.dot(frames)
        powers += self._floor
        ratios = powers.dot(self._to_ratios)
        if np.count_nonzero((ratios < self._lowest) | (ratios > self._highest)):
            self._hops = 0
        if self._hops == self._settling:
            return True
        self._hops += 1
        self._usual = powers[0] if self._hops == 1 else self._usual + (powers[0] - self._usual) / self._hops
        self._to_ratios = (self._band_means / self._usual).T
        return False


def _groups(count: int, size: int) -> Floats:
    """[groups, count]: which items each holds."""
    return np.arange(count) // size == np.arange(math.ceil(count / size))[:, None]


def _independent_samples(times: Floats, bands: Floats, front_end: FrontEnd) -> Floats:
    """Of each patch: its duration times its bandwidth. A frame's own length blurs both."""
    settings = front_end.settings
    frame: Seconds = settings.frame_length / settings.sample_rate
    widths = np.gradient(front_end.band_hz)
    # A mean over bands counts a narrow one as much as a wide one.
    hertz = bands.sum(1) ** 2 / bands.dot(1 / widths) + 1 / frame
    return np.outer(times.sum(1) * settings.frame_seconds + frame / 4, hertz)


def _limits(samples: Floats) -> tuple[Floats, Floats]:
    """The cube root of such a mean power is nearly normal (Wilson and Hilferty, 1931)."""
    spread = 1 / (3 * np.sqrt(samples))
    lowest, highest = (((1 - spread**2 + x * spread) ** 3).astype(np.float32) for x in (-_TOLERANCE, _TOLERANCE))
    return lowest, highest
