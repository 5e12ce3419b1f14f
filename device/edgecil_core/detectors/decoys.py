"""Sounds that are nearly a taught one: its tones at another pitch."""

import numpy as np

from edgecil_core.detectors.locating import Located
from edgecil_core.detectors.spectrum import BAND_HZ, BANDS, band_powers

_OCTAVES = (-0.2, 0.2)
# A sound is made of tones if its slices have this share of their power in their three strongest bands.
_TONE_SHARE = 0.6


def decoys_of(sound: Located) -> list[Located]:
    powers = band_powers(sound.slices[sound.is_on])
    if np.sort(powers)[:, -3:].sum() < _TONE_SHARE * powers.sum():
        return []
    return [_at_another_pitch(sound, octaves) for octaves in _OCTAVES]


def _at_another_pitch(sound: Located, octaves: float) -> Located:
    sources = np.interp(BAND_HZ / 2**octaves, BAND_HZ, np.arange(BANDS))
    shift = np.maximum(1 - np.abs(np.arange(BANDS)[:, None] - sources), 0).astype(np.float32)
    return sound._replace(slices=sound.slices @ shift)
