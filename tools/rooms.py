"""Made-up rooms."""

import numpy as np
from scipy import signal

from edgecil.importing.synthetic import Rng
from edgecil.training.detection.household import RATE
from edgecil_core.types import Floats, Seconds


def reverberated(samples: Floats, rng: Rng, longest_echo: Seconds) -> Floats:
    time = np.arange(round(longest_echo * RATE)) / RATE
    response = rng.normal(size=len(time)) * 10 ** (-3 * time / rng.uniform(0.15, 0.7))
    response *= 10 ** (rng.uniform(-15, 3) / 20) / np.linalg.norm(response)
    response[0] = 1
    return signal.fftconvolve(samples - samples.mean(), response)
