"""Made-up smoke alarms and sirens, and the beeps that are neither."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgecil.importing.synthetic import Rng, between
from edgecil.training.detection.household import RATE
from edgecil_core.types import Floats

_TIME = np.arange(5 * RATE) / RATE


def smoke_alarm(rng: Rng) -> Floats:
    """A piezo horn near 3 kHz: three long beeps (ISO 8201), four short ones, rapid beeping, or rapid sweeps."""
    pattern, pace = rng.choice(["three", "four", "rapid", "sweeps"], p=[0.35, 0.1, 0.4, 0.15]), rng.uniform(0.9, 1.1)
    hertz = np.full(len(_TIME), rng.triangular(2_650, 3_200, 3_850))
    if pattern == "three":
        period = pace
        gate = _beeps(period, rng.uniform(0.45, 0.65), count=3, pause=1)
    elif pattern == "four":
        period = 0.2 * pace
        gate = _beeps(period, rng.uniform(0.45, 0.6), count=4, pause=rng.uniform(3, 25))
    else:
        period = between(rng, 0.1, 0.7)
        gate = _beeps(period, rng.uniform(0.4, 0.85) if pattern == "rapid" else rng.uniform(0.7, 1))
    since = _TIME % period
    if pattern == "sweeps":
        hertz *= 1 + rng.uniform(-0.1, 0.25) * (since / period - 0.5)
    # Alarms for sleepers have a square wave of 520 Hz.
    if pattern == "three" and rng.random() < 0.12:
        return _tone(0 * hertz + 520 * rng.uniform(0.95, 1.05), gate, {k: 1 / k for k in range(1, 15, 2)}, rng)
    hertz *= 1 + rng.normal(0, 0.02) * np.exp(-since / between(rng, 0.01, 0.1))
    partials = {1: 1, 2: between(rng, 0.005, 0.5), rng.uniform(0.2, 2.4): between(rng, 0.001, 0.1)}
    return _tone(hertz, gate, partials, rng)


def plain_alarm(rng: Rng) -> Floats:
    return _plain_beeping(between(rng, 2_750, 3_600), rng)


def other_plain_beeps(rng: Rng) -> Floats:
    return _plain_beeping(between(rng, 700, 2_400) if rng.random() < 0.7 else between(rng, 4_200, 6_500), rng)


def _plain_beeping(hertz: float, rng: Rng) -> Floats:
    """A bare tone that is switched on and off, with its clicks."""
    period = between(rng, 0.12, 1.1)
    gate = _beeps(period, rng.uniform(0.4, 0.75), *((3, 1) if period > 0.8 and rng.random() < 0.7 else (1, 0)))
    tone = np.sin(2 * np.pi * hertz * _TIME)
    return gate * (np.tanh(3 * tone) if rng.random() < 0.2 else tone)


def other_beeps(rng: Rng) -> Floats:
    """An appliance: a lone beep, a tune, or beeping at a pitch that smoke alarms do not have."""
    kind, period = rng.integers(3), between(rng, 0.12, 1.2)
    partials = {k: between(rng, 0.01, 0.6) if k > 1 else 1 for k in range(1, rng.integers(2, 6))}
    if kind == 0:
        gate = _beeps(period, rng.uniform(0.3, 0.8), count=1, pause=100)
        return _tone(0 * _TIME + between(rng, 1_500, 4_500), gate, partials, rng)
    if kind == 1:
        notes = between(rng, 600, 3_000) * 2 ** (rng.permutation(50) % 13 / 12)
        return _tone(notes[(_TIME / period).astype(int)], _beeps(period, rng.uniform(0.5, 1)), partials, rng)
    hertz = between(rng, 700, 2_350) if rng.random() < 0.8 else between(rng, 4_300, 6_000)
    gate = _beeps(period, rng.uniform(0.3, 0.7), count=int(rng.integers(2, 7)), pause=rng.uniform(2, 20))
    return _tone(0 * _TIME + hertz, gate, partials, rng)


def siren(rng: Rng) -> Floats:
    """A wail, a yelp or two tones."""
    kind = str(rng.choice(["wail", "yelp", "two tones"], p=[0.55, 0.3, 0.15]))
    period = between(rng, *{"wail": (2.5, 9), "yelp": (0.18, 0.5), "two tones": (0.8, 1.6)}[kind])
    cycle, rise = (_TIME / period + rng.random()) % 1, rng.uniform(0.3, 0.7)
    height = np.where(cycle < rise, 1 - (1 - cycle / rise) ** 2, ((1 - cycle) / (1 - rise)) ** 1.5)
    hertz = rng.uniform(480, 800) * rng.uniform(1.7, 2.4) ** height
    if kind == "two tones":
        hertz = rng.uniform(400, 800) * rng.uniform(1.2, 1.4) ** (cycle < 0.5)
    fall, even = rng.uniform(0.8, 3), between(rng, 0.05, 1)
    partials = {k: k**-fall * (1 if k % 2 else even) for k in range(1, 9)}
    flutter = np.exp(0.4 * np.interp(_TIME, np.linspace(0, 5, 30), rng.normal(size=30)))
    return _tone(hertz, flutter, partials, rng)


def _beeps(period: float, duty: float, count: int = 1, pause: float = 0) -> Floats:
    """`count` beeps, and then a pause of so many periods."""
    turns = _TIME / period % (count + round(pause))
    return ((turns < count) & (turns % 1 < duty)).astype(float)


def _tone(hertz: Floats, gate: Floats, partials: Mapping[Any, float], rng: Rng) -> Floats:
    phase, ramp = 2 * np.pi * np.cumsum(hertz) / RATE, np.hanning(round(between(rng, 20, 300)))
    wave = np.sum([gain * np.sin(k * phase) * (k * hertz < 7_900) for k, gain in partials.items()], 0)
    wave += between(rng, 0.002, 0.1) * rng.normal(size=len(wave))
    return wave * np.convolve(gate, ramp / ramp.sum(), "same")
