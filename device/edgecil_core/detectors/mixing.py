"""Views of a sound as it might be heard: from another place, at another level, and through everyday noise."""

import numpy as np

from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import VIEW_SLICES, views_of
from edgecil_core.detectors.locating import Located
from edgecil_core.detectors.spectrum import BAND_HZ, BANDS, band_powers, power_of
from edgecil_core.types import Floats, Integers, Rng

# Every fifth view has no noise but a quiet room's.
QUIET_EVERY = 5
# Every fourth has made-up tones in place of the bank's noise, so that two taught sounds can be heard at once.
TONES_EVERY, _PARTIALS = 4, 6
LEVEL_DB, ABOVE_NOISE_DB, ROOM_DB = (-50, -15), (-8, 8), (-75, -20)
# A view holds a sound once it has heard this many slices of it, and until this many have passed without.
_FIRST_SLICES, _LAST_SLICES = 6, 5
_RIPPLES = np.cos(np.pi * np.outer(np.arange(1, 6), (np.arange(BANDS) + 0.5) / BANDS))


def moments_of(sound: Located) -> Integers:
    """The slices at which a view that ends there holds the sound."""
    heard = np.cumsum(np.pad(sound.is_on, (0, _LAST_SLICES)))
    lately: Integers = heard - np.pad(heard, (_LAST_SLICES, 0))[:-_LAST_SLICES]
    return np.flatnonzero((heard >= min(_FIRST_SLICES, 0.7 * heard[-1])) & (lately > 0))


def excerpts(slices: Floats, ends: Integers) -> Floats:
    """[ends, VIEW_SLICES, bands], with silence beyond the slices."""
    rows = ends[:, None] + np.arange(1 - VIEW_SLICES, 1)
    return slices.take(rows, 0, mode="clip") * ((rows >= 0) & (rows < len(slices)))[..., None]


def mixed_views(sound: Located, count: int, rng: Rng) -> Floats:
    moments = moments_of(sound)
    ends = moments[rng.permutation(((np.arange(count) + rng.random(count)) / count * len(moments)).astype(int))]
    noise = everyday_bank().noise
    behind = excerpts(noise, rng.integers(VIEW_SLICES, len(noise), count))
    behind[1::TONES_EVERY] = _tones(len(behind[1::TONES_EVERY]), rng)
    gains = _ratios(-rng.uniform(*ABOVE_NOISE_DB, count)) / _loud_power(power_of(behind))
    behind *= (gains * (np.arange(count) % QUIET_EVERY > 0))[:, None, None]
    heard = excerpts(sound.slices, ends) * (_places(count, rng) / _loud_power(power_of(sound.slices)))[:, None]
    mixed = heard + behind + _quiet_rooms(count, rng)
    return views_of(mixed * _ratios(rng.uniform(*LEVEL_DB, count))[:, None, None])


def _places(count: int, rng: Rng) -> Floats:
    """Power gains, [count, bands]: a smooth response, and a room's fading of each band by itself."""
    smooth = rng.normal(0, rng.uniform(0, 2, (count, 1)), (count, len(_RIPPLES))) @ _RIPPLES
    return _ratios(smooth + rng.normal(0, 1.5, (count, BANDS)))


def _tones(count: int, rng: Rng) -> Floats:
    """Like another bell or alarm: a few steady partials, which begin at some time."""
    pitches, gains = rng.uniform(5, BANDS, (count, _PARTIALS, 1)), _ratios(rng.uniform(-25, 0, (count, _PARTIALS, 1)))
    hiss = _ratios(rng.uniform(-35, -15, (count, 1, 1))) * _places(count, rng)[:, None] ** 3
    spectra = (gains * (np.exp(-((np.arange(BANDS) - pitches) ** 2)) + hiss)).sum(1).astype(np.float32)
    is_on = np.arange(VIEW_SLICES) >= rng.integers(VIEW_SLICES // 2, VIEW_SLICES - 4, (count, 1))
    return spectra[:, None] * is_on[..., None] / band_powers(np.ones(BANDS, np.float32))


def _quiet_rooms(count: int, rng: Rng) -> Floats:
    colours = (BAND_HZ ** rng.uniform(-1, 1.5, (count, 1))).astype(np.float32)
    colours *= (_ratios(rng.uniform(*ROOM_DB, count)) / power_of(colours))[:, None]
    return colours[:, None] * (np.float32(0.4) + np.float32(1.2) * rng.random((count, VIEW_SLICES, BANDS), np.float32))


def _loud_power(powers: Floats) -> Floats:
    """The mean of the slices within 15 dB of the loudest."""
    return np.mean(powers, -1, where=powers >= powers.max(-1, keepdims=True) / 30)


def _ratios(decibels: Floats) -> Floats:
    return (10 ** (decibels / 10)).astype(np.float32)
