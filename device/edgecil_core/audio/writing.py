"""Samples as the bytes of a WAV file."""

import io
import wave

import numpy as np

from edgecil_core.types import Floats

# A faint recording is turned up, by at most this factor.
_PEAK, _MOST_GAIN = 0.7, 30


def as_wav(samples: Floats, rate: int) -> bytes:
    """[samples] or [samples, channels], in 16 bits."""
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(np.round(samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return data.getvalue()


def audible_wav(samples: Floats, rate: int) -> bytes:
    """At a level to listen to."""
    return as_wav(samples * (_PEAK / max(float(np.abs(samples).max(initial=0)), _PEAK / _MOST_GAIN)), rate)
