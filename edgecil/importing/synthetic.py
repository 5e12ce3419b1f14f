"""Made-up sounds of many kinds. They show how an imported network's embedding varies, where there is no real audio."""

import numpy as np

from edgecil_core.types import Floats, Seconds

SECONDS: Seconds = 3.0
Rng = np.random.Generator


def random_sound(rng: Rng, rate: int) -> Floats:
    """A source, through a few resonances, in bursts."""
    time = np.arange(round(SECONDS * rate)) / rate
    source = (_voice, _voice, _noise, _clicks, _partials)[rng.integers(5)](time, rng)
    source = source / source.std() + between(rng, 0.003, 0.5) * _noise(time, rng)
    hertz = np.fft.rfftfreq(len(time), 1 / rate) + 1
    response = (hertz / 1_000 + 0.1) ** rng.uniform(-1.5, 0.3) * between(rng, 0.02, 1)
    for _ in range(rng.integers(5)):
        response = response + 1 / (1 + (np.log(hertz / between(rng, 100, 7_000)) * between(rng, 2, 40)) ** 2)
    samples = np.fft.irfft(np.fft.rfft(source) * response, len(time)) * _envelope(time, rng)
    return (samples / np.abs(samples).max() * between(rng, 0.1, 0.9)).astype(np.float32)


def _voice(time: Floats, rng: Rng) -> Floats:
    hertz = between(rng, 50, 4_000) * np.exp(between(rng, 0.003, 0.4) * _wander(time, rng, 1, 40))
    phase = 2 * np.pi * np.cumsum(hertz) * time[1]
    orders = range(1, round(between(rng, 1, 20)) + 1)
    return np.sum([np.sin(k * phase) / k**0.7 * (k == 1 or k * hertz < 7_800) for k in orders], 0)


def _noise(time: Floats, rng: Rng) -> Floats:
    return rng.standard_normal(len(time))


def _clicks(time: Floats, rng: Rng) -> Floats:
    return _noise(time, rng) * (rng.random(len(time)) < between(rng, 10, 1_000) * time[1])


def _partials(time: Floats, rng: Rng) -> Floats:
    return np.sum([np.sin(2 * np.pi * between(rng, 150, 6_000) * time) for _ in range(rng.integers(1, 6))], 0)


def _envelope(time: Floats, rng: Rng) -> Floats:
    flutter = np.exp(rng.uniform(0, 1) * _wander(time, rng, 1, 30))
    since_onset = (time + 0.05 * rng.random() * _wander(time, rng, 1, 3)) % (period := between(rng, 0.08, 3))
    decay = np.exp(-since_onset / period * between(rng, 2, 30))
    burst = since_onset < period * rng.uniform(0.2, 0.8)
    return flutter * (1, decay, burst)[rng.integers(3)]


def _wander(time: Floats, rng: Rng, slowest: float, fastest: float) -> Floats:
    knots = np.arange(0, SECONDS + 1, 1 / between(rng, slowest, fastest))
    return np.interp(time, knots, rng.standard_normal(len(knots)))


def between(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
