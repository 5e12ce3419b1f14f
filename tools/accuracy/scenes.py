"""Test audio made from real recordings: other rooms and microphones, mixtures, and long streams."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve

from edgecil.demos.sounds import RATE, write_wav
from edgecil_core.audio.files import find_audio
from edgecil_core.audio.reading import read_chunks
from edgecil_core.datasets.clips import Clip
from edgecil_core.types import Decibels, Floats


def read(path: Path | str) -> Floats:
    return np.concatenate(list(read_chunks(path, RATE)))


def noise(length: int, slope: float, level: Decibels, rng: np.random.Generator) -> Floats:
    """`slope` is the exponent of frequency in its power: 0 is white, and -1 is pink."""
    hertz = np.maximum(np.fft.rfftfreq(length, 1 / RATE), 40)
    samples = np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * hertz ** (slope / 2), length)
    return (samples / samples.std() * 10 ** (level / 20)).astype(np.float32)


def quiet_hour(rng: np.random.Generator) -> Floats:
    """A room whose noise changes in colour and level every five minutes."""
    levels = [(-rng.uniform(0, 2), rng.uniform(-75, -45)) for _ in range(12)]
    return np.concatenate([noise(300 * RATE, slope, level, rng) for slope, level in levels])


class Place(NamedTuple):
    """A measured room and microphone, with steady noise."""

    response: Floats
    noise_slope: float
    noise_level: Decibels

    def hear(self, samples: Floats, rng: np.random.Generator) -> Floats:
        heard = fftconvolve(samples, self.response)[: len(samples)]
        heard *= 0.5 * np.abs(samples).max() / (np.abs(heard).max() + 1e-9)
        return heard + noise(len(samples), self.noise_slope, self.noise_level + rng.uniform(-3, 3), rng)


def places(data: Path, count: int, seed: int) -> list[Place]:
    rng, rooms = np.random.default_rng(seed), find_audio(data / "rooms")
    microphones = find_audio(data / "microphones")
    found = []
    for index, choice in enumerate(rng.permutation(len(microphones))[:count]):
        response = fftconvolve(read(rooms[index % len(rooms)])[: 2 * RATE], read(microphones[choice])[: RATE // 2])
        start = max(int(np.abs(response).argmax()) - RATE // 100, 0)
        found.append(Place(response[start:], -rng.uniform(0, 2), rng.uniform(-55, -40)))
    return found


def heard_in(place: Place | None, name: str, clips: Sequence[Clip], folder: Path) -> list[Clip]:
    """Copies of `clips` in the domain `name`. With no place they are left as they are."""
    rng, copies = np.random.default_rng(0), []
    for clip in clips:
        path = folder / name / f"{Path(clip.path).stem}.wav"
        source = write_wav(path, place.hear(read(clip.path), rng)) if place else clip.path
        copies.append(Clip(str(source), clip.labels, clip.recording, clip.fold, name))
    return copies


def mixtures(clips: Sequence[Clip], count: int, fold: int, folder: Path) -> list[Clip]:
    """One to three of `clips` at a time, with peaks within 10 dB of each other."""
    rng, mixed = np.random.default_rng(fold), []
    for number in range(count):
        parts = {clips[i].label: read(clips[i].path) for i in rng.integers(len(clips), size=rng.integers(1, 4))}
        samples = np.zeros(5 * RATE, np.float32)
        for part in parts.values():
            samples[: len(part)] += part[: len(samples)] / np.abs(part).max() * 0.3 * 10 ** rng.uniform(-0.5, 0)
        name = f"mixture-{fold}-{number}"
        mixed.append(Clip(str(write_wav(folder / f"{name}.wav", samples)), tuple(sorted(parts)), name, fold))
    return mixed
