"""The length of a beep, which is all that tells a smoke alarm from a timer of its pitch. A view is too short for it.

Missing an alarm is worse than taking another for it, so every doubt counts in favour of a match.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.locating import Located
from edgecil_core.detectors.spectrum import BAND_HZ, BANDS, band_powers
from edgecil_core.types import Floats, Integers, Truth

# Lengths count slices. A check looks back this far.
RHYTHM_SLICES = 48
# Up to the first, beeps are all quick ones. From the second they are steady tones, which show as such by the third.
_QUICK, _STEADY, _SURELY_STEADY = 4, 25, 20
_FEWEST_QUICK = 3
# A beep has this share of its power in three bands, and is at its full level for this share of the time. A bell is not.
_ONE_TONE_SHARE, _FULL_SHARE = 0.7, 0.45
# What is lower is a knock or a motor.
_LOWEST_HZ = 300
_ALIKE_RATIO = 1.3
# Beeps of one length must make up these shares of the time that the tone is on: to be taught, and to be heard.
_TAUGHT_SHARE, _HEARD_SHARE = 0.75, 0.6
# Shares of the usual power at which a beep is on. An echo fills the gaps, so several are tried.
_LEVELS, _QUICK_LEVELS, _STEADY_LEVELS = (0.25, 0.5, 0.1), (0.25, 0.5, 0.1, 0.7), (0.25, 0.5)
# What a hard room leaves of a slice's power in the next ones.
_ECHO = 0.5 ** np.arange(12)


class Beep(NamedTuple):
    band: int
    slices: int

    @property
    def is_whole(self) -> bool:
        return 0 <= self.band < BANDS and self.slices > 0

    def is_in(self, recent: Floats) -> bool:
        """Whether [slices, bands] hold beeps of this length."""
        powers = _around(recent, self.band)
        levels = _QUICK_LEVELS if self.slices <= _QUICK else _STEADY_LEVELS if self.slices >= _STEADY else _LEVELS
        return any(self._matches(*_runs(powers, level), len(powers)) for level in levels)

    def _matches(self, starts: Integers, ends: Integers, now: int) -> bool:
        lengths = ends - starts
        if self.slices >= _STEADY:
            return bool(lengths.max(initial=0) >= _SURELY_STEADY)
        alike = lengths[_are_alike(lengths, self.slices) & (starts > 0) & (ends < now)]
        # An echo makes a short burst at each end of a long beep.
        fewest = _FEWEST_QUICK if self.slices <= _QUICK else 1
        return bool(len(alike) >= fewest and alike.sum() >= _HEARD_SHARE * lengths.sum())


def beep_of(sound: Located) -> Beep | None:
    """None unless it is one tone that goes on for a while, steadily or in beeps of one length."""
    totals = np.convolve(band_powers(sound.slices[sound.is_on]).sum(0), np.ones(3), "same")
    band = int(totals.argmax())
    starts, ends = _runs(_around(sound.slices, band), _LEVELS[0])
    lengths = ends - starts
    is_one_tone = BAND_HZ[band] >= _LOWEST_HZ and 3 * totals[band] >= _ONE_TONE_SHARE * totals.sum()
    if not is_one_tone or lengths.sum() < _FULL_SHARE * sound.is_on.sum() or ends[-1] - starts[0] < _STEADY:
        return None
    usual = int(np.median(lengths.repeat(lengths)))
    if lengths[_are_alike(lengths, usual)].sum() < _TAUGHT_SHARE * lengths.sum():
        return None
    # A rhythm that an echo would wash out must not be asked for.
    echoing = np.apply_along_axis(np.convolve, 0, np.pad(sound.slices, ((1, 0), (0, 0))), _ECHO)
    return Beep(band, usual) if Beep(band, usual).is_in(echoing[: starts[0] + RHYTHM_SLICES]) else None


def agreed(beeps: Sequence[Beep | None]) -> set[Beep]:
    """Of a sound's takes. Empty unless two in three are beeps of about one length: a room may swallow a tone."""
    if not (found := [beep for beep in beeps if beep]):
        return set()
    lengths = np.array([beep.slices for beep in found])
    return set(found) if 3 * _are_alike(lengths, int(np.median(lengths))).sum() >= 2 * len(beeps) else set()


def _are_alike(lengths: Integers, length: int) -> Truth:
    lengths, length = lengths.clip(_QUICK - 1, _STEADY), min(max(length, _QUICK - 1), _STEADY)
    return (lengths <= _ALIKE_RATIO * length + 1) & (_ALIKE_RATIO * (lengths + 0.5) >= length)


def _around(slices: Floats, band: int) -> Floats:
    return slices[:, max(band - 1, 0) : band + 2].sum(1)


def _runs(powers: Floats, level: float) -> tuple[Integers, Integers]:
    """Where each stretch above that share of the usual power starts, and the slice after its last."""
    loud = np.sort(powers[powers >= powers.max() / 30])
    edges = np.flatnonzero(np.diff(powers >= level * loud[len(loud) * 4 // 5], prepend=False, append=False))
    return edges[::2], edges[1::2]
