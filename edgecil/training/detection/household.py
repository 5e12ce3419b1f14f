"""Kitchens and appliances, which games do not have."""

import numpy as np

from edgecil.importing.synthetic import Rng, between
from edgecil_core.types import Floats

RATE = 16_000


def clatter(rng: Rng) -> Floats:
    """A few things of glass, china or metal, struck at random."""
    time = np.arange(round(rng.uniform(1, 2.5) * RATE)) / RATE
    samples = np.zeros(len(time))
    for _ in range(rng.integers(1, 4)):
        lowest, ringing = between(rng, 400, 4_000), between(rng, 0.01, 0.3)
        modes = [lowest, *rng.uniform(lowest, 7_800, rng.integers(1, 8))]
        for start in rng.integers(len(time) * 3 // 4, size=rng.integers(1, 6)):
            since = time[: len(time) - start]
            strike = rng.normal(0, 1, len(since)) * np.exp(-since / between(rng, 0.002, 0.02))
            for hertz in modes:
                decay = np.exp(-since / ringing / rng.uniform(0.3, 1))
                strike += between(rng, 0.1, 1) * np.sin(2 * np.pi * hertz * since) * decay
            samples[start:] += strike * between(rng, 0.1, 1)
    return samples


def machine(rng: Rng) -> Floats:
    """A motor's harmonics, perhaps with a whine, in the noise of air or water."""
    time = np.arange(2 * RATE) / RATE
    turns = between(rng, 45, 600) * (time + between(rng, 1e-4, 0.03) * rng.normal() * time**2)
    orders = range(1, int(3_500 / turns[RATE]) + 1)
    motor = np.sum([between(rng, 0.02, 1) * np.sin(2 * np.pi * k * turns + rng.uniform(0, 7)) for k in orders], 0)
    whine = between(rng, 0.02, 1) * np.sin(2 * np.pi * between(rng, 800, 7_000) * time)
    source = rng.normal(size=len(time)) + motor / motor.std() * between(rng, 0.1, 5) + whine
    return _coloured(source, rng)


def texture(rng: Rng) -> Floats:
    """Water, frying, rustling or sweeping: noise and crackle, steady or in strokes."""
    time = np.arange(round(rng.uniform(2, 4) * 10) * RATE // 10) / RATE
    samples = np.zeros(len(time))
    for _ in range(rng.integers(1, 4)):
        crackle = rng.random(len(time)) < between(rng, 20, 50_000) / RATE
        knots = np.arange(0, 5, 1 / between(rng, 1, 40))
        envelope = np.exp(between(rng, 0.03, 1.5) * np.interp(time, knots, rng.normal(size=len(knots))))
        layer = _coloured(rng.normal(size=len(time)) * crackle, rng) * envelope
        samples += layer / layer.std() * between(rng, 0.2, 1)
    return samples


def thuds(rng: Rng) -> Floats:
    """A door, a drawer, steps or a knife on a board."""
    time = np.arange(round(rng.uniform(0.5, 2.5) * 10) * RATE // 10) / RATE
    envelope, decay = np.zeros(len(time)), between(rng, 0.005, 0.12)
    for start in rng.integers(len(time) * 3 // 4, size=rng.integers(1, 7)):
        envelope[start:] += between(rng, 0.2, 1) * np.exp(-time[: len(time) - start] / decay)
    return _coloured(rng.normal(size=len(time)) * envelope, rng)


def _coloured(samples: Floats, rng: Rng) -> Floats:
    """With a random slope, and resonances of several widths."""
    place = np.sqrt(np.fft.rfftfreq(len(samples), 2 / RATE) * 4 / RATE)
    decibels = rng.normal(-15, 18) * place
    for knots, depth in ((5, 7), (15, 5), (50, 4)):
        decibels += np.interp(place, np.linspace(0, 1, knots), rng.normal(0, rng.uniform(0, depth), knots))
    return np.fft.irfft(np.fft.rfft(samples) * 10 ** (decibels / 20))
