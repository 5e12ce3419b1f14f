"""Random views of a recording: where the window falls, and how another room, microphone and level would sound.

Everything works on mel power, where mixing is a sum and a microphone is a gain for each band. That is what makes it
cheap enough to teach with on a device.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.errors import AudioError
from edgecil_core.types import Decibels, Floats, Rng

# A recording whose peak is less far above its floor is one steady sound.
STANDS_OUT_DB = 15.0
GAIN_DB = (-20.0, 6.0)
NOISE_BELOW_PEAK_DB = (15.0, 55.0)
OTHER_SOUND_BELOW_PEAK_DB = (10.0, 30.0)
# The exponent of frequency in a noise's power: 0 is white, -1 pink, -2 brown.
NOISE_SLOPES = (-2.2, 0.2)


@dataclass(frozen=True)
class Spectrogram:
    mel: Floats  # [frames, bands]
    front_end: FrontEnd

    @cached_property
    def salience(self) -> Floats:
        """Cumulative over frames, from 0 to 1. Views centre on what stands out, so silence is never learned."""
        power = np.convolve(self.front_end.mean_square(self.mel), np.ones(9))[4:-4].astype(np.float64) + 1e-20
        floor = np.sort(power)[len(power) // 10]
        if power.max() > floor * power_ratio(STANDS_OUT_DB):
            power[power < max(floor * power_ratio(STANDS_OUT_DB / 2), power.max() / power_ratio(40))] = 0
        cumulative = np.cumsum(np.sqrt(power))
        return cumulative / cumulative[-1]

    @property
    def sounding_frames(self) -> float:
        """How long a steady sound would be that spread its salience as widely."""
        return float(1 / np.sum(np.diff(self.salience, prepend=0) ** 2))

    def frame_at(self, salience: float) -> int:
        return int(np.searchsorted(self.salience, salience, "right"))


class CropShape(NamedTuple):
    """In frames. A crop ends with a window, and what comes before fills the network's context."""

    frames: int
    window: int
    # How far before the window's end its sound may lie.
    reach: tuple[int, int]


class Augmenter:
    def __init__(self, front_end: FrontEnd, shape: CropShape) -> None:
        self._front_end = front_end
        self._frames, self._window, self._reach = shape
        settings = front_end.settings
        self._frame_seconds = settings.frame_seconds
        white = np.random.default_rng(0).standard_normal(3 * self._frames * settings.frame_hop, np.float32)
        self._white_noise = front_end.spectrogram(white)[1:]
        self._bands = np.arange(settings.bands)
        self._ripples = np.cos(np.pi * np.outer(np.arange(1, 6), (self._bands + 0.5) / settings.bands))

    def crop(self, recording: Spectrogram, at: float, rng: Rng, edge_chance: float = 0.0) -> Floats:
        """A window that holds the point `at` of the recording's salience, and its lead.

        With `edge_chance` it may run past the recording's ends, as a live window does.
        """
        length = len(recording.mel)
        end = recording.frame_at(at) + int(rng.integers(*self._reach))
        if rng.random() >= edge_chance:
            end = min(max(end, min(length, self._window)), max(length, self._window))
        start = end - self._frames
        crop = np.zeros((self._frames, recording.mel.shape[1]), np.float32)
        part = recording.mel[max(start, 0) : end]
        crop[max(-start, 0) :][: len(part)] = part
        return crop

    def view(self, recording: Spectrogram, at: float, rng: Rng, other: Spectrogram | None = None) -> Floats:
        """A crop as it might be heard elsewhere, perhaps with `other` behind it."""
        mel = self.crop(recording, at, rng, edge_chance=0.25)
        if rng.random() < 0.5:
            mel = self.shift_pitch(mel, rng.uniform(-1.5, 1.5))
        if other is not None:
            behind = self.crop(other, rng.random(), rng)
            mel += behind * (self.peak(mel) / self.peak(behind) / power_ratio(rng.uniform(*OTHER_SOUND_BELOW_PEAK_DB)))
        if rng.random() < 0.3:
            mel = self.reverberate(mel, rng)
        mel *= self.microphone(rng) * power_ratio(rng.uniform(*GAIN_DB))
        if rng.random() < 0.6:
            power = self.peak(mel) / power_ratio(rng.uniform(*NOISE_BELOW_PEAK_DB))
            mel += self.noise(rng, rng.uniform(*NOISE_SLOPES), power)
        return mel

    def noise(self, rng: Rng, slope: float, power: float) -> Floats:
        """A crop of steady noise whose mean square is `power`."""
        start = rng.integers(len(self._white_noise) - self._frames)
        colour = (self._front_end.band_hz / 1000) ** slope * self.microphone(rng)
        mel = self._white_noise[start : start + self._frames] * colour.astype(np.float32)
        return mel * (power / float(self._front_end.mean_square(mel).mean()))

    def peak(self, mel: Floats) -> float:
        return float(self._front_end.mean_square(mel).max()) + 1e-12

    def shift_pitch(self, mel: Floats, bands: float) -> Floats:
        sources = np.clip(self._bands - bands, 0, self._bands[-1])
        return mel @ np.maximum(1 - np.abs(self._bands[:, None] - sources), 0).astype(np.float32)

    def microphone(self, rng: Rng) -> Floats:
        """A smooth response, as a power gain for each band."""
        decibels = rng.normal(0, rng.uniform(0, 3), len(self._ripples)) @ self._ripples
        return (10 ** (decibels / 10)).astype(np.float32)

    def reverberate(self, mel: Floats, rng: Rng) -> Floats:
        """Adds a room's tail, which falls by 60 dB over the reverberation time."""
        reverberation_time, wet = rng.uniform(0.15, 1.2), rng.uniform(0.1, 0.8)
        decibels = 60 * self._frame_seconds / reverberation_time * np.arange(self._frames)
        response = np.where(decibels < 90, 10 ** (-decibels / 10), 0)
        response *= wet / response.sum()
        response[0] += 1 - wet
        padded = np.concatenate((response[::-1], np.zeros(self._frames - 1)), dtype=np.float32)
        return np.ascontiguousarray(np.lib.stride_tricks.sliding_window_view(padded, self._frames)[::-1]) @ mel


def power_ratio(decibels: Decibels) -> float:
    return float(10 ** (decibels / 10))


def require_sound(mel: np.ndarray, front_end: FrontEnd, name: str) -> None:
    """Learning from silence would make every quiet room sound like that class."""
    # The first and last frames of a constant signal are steps, and so not silent.
    steady = mel[1:-2] if len(mel) > 8 else mel
    if not len(mel) or front_end.mean_square(steady).max() < 1e-8:
        raise AudioError(f"There is only silence in {name}.", "Check the microphone, and record it again.")
