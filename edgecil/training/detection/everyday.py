"""Talk, music and chores for any front end, so that a model meets them even if its user has recorded none."""

from functools import cache

import numpy as np

from edgecil.importing.synthetic import random_sound
from edgecil.training.detection.household import RATE, clatter, machine, texture, thuds
from edgecil.training.detection.layers import Source
from edgecil_core.audio.augmentation import Spectrogram
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.types import Floats, Seconds

PIECE_SECONDS: Seconds = 4
MADE_UP_OF_EACH_KIND = 24
# The bank is smoother in time than real audio. It gets this power of a noise's flicker.
FLICKER = 0.7


def everyday_sources(front_end: FrontEnd) -> list[Source]:
    made_up = [front_end.spectrogram(samples, RATE) for samples in _made_up()]
    return [Source(Spectrogram(mel, front_end)) for mel in (*_from_the_bank(front_end), *made_up)]


@cache
def _made_up() -> list[Floats]:
    rng = np.random.default_rng(0)
    makers = (clatter, machine, texture, thuds, lambda rng: random_sound(rng, RATE))
    sounds = [make(rng) for make in makers for _ in range(MADE_UP_OF_EACH_KIND)]
    return [(samples / np.abs(samples).max() / 2).astype(np.float32) for samples in sounds]


def _from_the_bank(front_end: FrontEnd) -> list[Floats]:
    """White noise shows what each of the two front ends makes of the same density of power."""
    rate, rng = front_end.settings.sample_rate, np.random.default_rng(0)
    white = rng.standard_normal(round(2.1 * PIECE_SECONDS * rate), np.float32)
    own_white = front_end.spectrogram(white)[2:-2]
    flicker = own_white**FLICKER * own_white.mean(0) ** (1 - FLICKER)
    densities = np.log(everyday_bank().noise / spectrum.slices_in(white, rate, rate).mean(0))
    to_own_bands = _interpolation(front_end.band_hz, spectrum.BAND_HZ)
    frames, slices = (round(PIECE_SECONDS / x) for x in (front_end.settings.frame_seconds, spectrum.SLICE_SECONDS))
    to_own_frames = _interpolation(np.linspace(0, 1, frames), np.linspace(0, 1, slices))
    pieces = densities[: len(densities) // slices * slices].reshape(-1, slices, spectrum.BANDS)
    return [np.exp(to_own_frames @ x @ to_own_bands.T) * flicker[rng.integers(frames) :][:frames] for x in pieces]


def _interpolation(wanted: Floats, given: Floats) -> Floats:
    """[wanted, given]."""
    return np.array([np.interp(wanted, given, row) for row in np.eye(len(given))], np.float32).T
