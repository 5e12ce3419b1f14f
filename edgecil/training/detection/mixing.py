"""A sound and what goes on behind it, as some microphone in some room hears them. All of it works on mel power."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil.training.detection.layers import UNSURE, Layer, LayerMaker
from edgecil_core.audio.augmentation import NOISE_SLOPES, power_ratio
from edgecil_core.types import Floats

# Least, likeliest and most. The first is how far a sound stands above what is behind it.
LEAD_DB = (-8.0, -1.0, 16.0)
LEVEL_DB = (-55.0, -30.0, -10.0)
ROOM_NOISE_BELOW_DB = (8.0, 50.0)
HUM_BELOW_DB = (-3.0, 25.0)
# What lies further behind a sound may be missed.
AUDIBLE_DB = 6.0
ECHO_CHANCE, ROOM_NOISE_CHANCE, HUM_CHANCE, NARROW_CHANCE = 0.5, 0.8, 0.1, 0.22
# Where a camera's or a telephone's band ends. Most have 8,000 samples a second.
NARROW_HZ = (3_400, 3_700, 3_850, 3_850, 3_950, 5_400)
_HUMS = 12


class Mixture(NamedTuple):
    mel: Floats  # [frames, bands]
    truth: NDArray[np.int8]  # [steps, labels]
    # The power of what is behind the sound, as a share of the sound's.
    behind: float


class Mixer:
    def __init__(self, maker: LayerMaker) -> None:
        self._augmenter, self._front_end = maker.augmenter, maker.front_end
        rng = np.random.default_rng(0)
        self._hums = [self._hum(maker.frames, rng) for _ in range(_HUMS)]

    def mix(self, sound: Layer, behind: Layer | None, rng: np.random.Generator, top_hz: float | None = None) -> Mixture:
        """`top_hz` is where the band ends. By default that is left to chance."""
        augmenter = self._augmenter
        mel, truth, gain = self._placed(sound.mel, rng), sound.truth, 0.0
        if behind is not None:
            gain = power_ratio(-rng.triangular(*LEAD_DB))
            mel += gain * self._placed(behind.mel, rng)
            is_audible = gain * power_ratio(AUDIBLE_DB) > 1
            truth = np.maximum(truth, behind.truth if is_audible else behind.truth.clip(max=UNSURE))
        if rng.random() < ROOM_NOISE_CHANCE:
            mel += augmenter.noise(rng, rng.uniform(*NOISE_SLOPES), power_ratio(-rng.uniform(*ROOM_NOISE_BELOW_DB)))
        if rng.random() < HUM_CHANCE:
            mel += self._hums[rng.integers(_HUMS)] * power_ratio(-rng.uniform(*HUM_BELOW_DB))
        mel *= self._passband(top_hz, rng) * power_ratio(rng.triangular(*LEVEL_DB))
        return Mixture(mel, truth, gain)

    def _placed(self, mel: Floats, rng: np.random.Generator) -> Floats:
        """Somewhere in the room, where some frequencies fade and others do not."""
        gains = self._augmenter.microphone(rng)
        if rng.random() < ECHO_CHANCE:
            gains *= np.exp(rng.normal(0, 0.3, len(gains)))
            mel = self._augmenter.reverberate(mel, rng)
        coloured = mel * gains
        return coloured * (self._augmenter.peak(mel) / self._augmenter.peak(coloured))

    def _passband(self, top_hz: float | None, rng: np.random.Generator) -> Floats:
        hertz = self._front_end.band_hz
        gains = np.ones(len(hertz))
        if top_hz is None and rng.random() < NARROW_CHANCE:
            top_hz = float(rng.choice(NARROW_HZ))
        if top_hz is not None:
            gains /= 1 + (hertz / top_hz) ** rng.uniform(40, 120)
        if rng.random() < NARROW_CHANCE:
            gains /= 1 + (rng.uniform(80, 350) / hertz) ** 4
        return gains.astype(np.float32)

    def _hum(self, frames: int, rng: np.random.Generator) -> Floats:
        """The mains, from a pure hum to a buzz."""
        settings = self._front_end.settings
        cycles = rng.choice((50, 60)) * np.arange((frames + 8) * settings.frame_hop) / settings.sample_rate
        orders = np.arange(1, 40)
        gains = orders ** -rng.uniform(0.5, 2) * np.where(orders % 2, 1, rng.random())
        samples = gains @ np.sin(2 * np.pi * (np.outer(orders, cycles) + rng.random((len(orders), 1))))
        return self._front_end.spectrogram((samples / samples.std() / 16).astype(np.float32))[4 : 4 + frames] * 16**2
