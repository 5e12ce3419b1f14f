"""Synthesized sounds, so that the whole path can be shown with no recordings."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from edgecil_core.audio.writing import as_wav
from edgecil_core.types import Floats, Seconds

RATE = 16_000
ROOM_LEVEL = 0.001

Rng = np.random.Generator


def _tone(hertz: Floats) -> Floats:
    return np.sin(2 * np.pi * np.cumsum(hertz) / RATE)


def _alarm(time: Floats, rng: Rng) -> Floats:
    return _tone(np.full_like(time, rng.uniform(2_800, 3_300))) * (time * rng.uniform(3, 5) % 1 < 0.5)


def _siren(time: Floats, rng: Rng) -> Floats:
    hertz = rng.uniform(800, 1_000) + 300 * np.sin(2 * np.pi * rng.uniform(1, 2) * time)
    return _tone(hertz) + _tone(2 * hertz) / 3


def _knock(time: Floats, rng: Rng) -> Floats:
    body = _tone(np.full_like(time, rng.uniform(150, 250))) + 0.2 * rng.standard_normal(len(time))
    return body * np.exp(-60 * (time % rng.uniform(0.2, 0.35)))


def _buzzer(time: Floats, rng: Rng) -> Floats:
    return (time * rng.uniform(100, 140) % 1) - 0.5


def _chime(time: Floats, rng: Rng) -> Floats:
    hertz = np.where(time < 0.6, 1, 0.8) * rng.uniform(640, 680)
    return (_tone(hertz) + _tone(2.76 * hertz) / 2) * np.exp(-3 * np.where(time < 0.6, time, time - 0.6))


def _chirp(time: Floats, rng: Rng) -> Floats:
    phase = time * rng.uniform(5, 8) % 1
    return _tone(rng.uniform(6_000, 7_000) - 3_000 * phase) * np.sin(np.pi * phase) ** 4


SOUNDS: dict[str, Callable[[Floats, Rng], Floats]] = {
    "alarm": _alarm,
    "buzzer": _buzzer,
    "chime": _chime,
    "chirp": _chirp,
    "knock": _knock,
    "siren": _siren,
}


def synthesize(name: str, rng: Rng, seconds: Seconds | None = None) -> Floats:
    samples = SOUNDS[name](np.arange(round((seconds or rng.uniform(1, 2)) * RATE)) / RATE, rng)
    return (samples / np.abs(samples).max() * rng.uniform(0.1, 0.5)).astype(np.float32)


def scene(names: Sequence[str], rng: Rng, spacing: Seconds = 6, lead: Seconds = 2) -> Floats:
    """A quiet room, with a sound every `spacing` seconds."""
    samples = ROOM_LEVEL * rng.standard_normal(round(len(names) * spacing * RATE), np.float32)
    for index, name in enumerate(names):
        sound = synthesize(name, rng)
        samples[round((lead + index * spacing) * RATE) :][: len(sound)] += sound
    return samples


def write_wav(path: Path, samples: Floats, rate: int = RATE) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_wav(samples, rate))
    return path


def write_dataset(folder: Path, names: Sequence[str], clips: int, rng: Rng) -> Path:
    for name in names:
        for number in range(clips):
            write_wav(folder / name / f"{name}{number}.wav", scene([name], rng, 3, rng.uniform(0, 1)))
    return folder
