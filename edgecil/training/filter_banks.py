"""Makes a front end. Its filter bank is stored with the model, so a device never computes one."""

import numpy as np
import python_speech_features

from edgecil_core.audio.front_end import FrontEnd, FrontEndSettings
from edgecil_core.types import Floats

# Slaney's scale is linear up to 1 kHz, which is mel 15. Above it, 27 mels are a factor of 6.4.
_KNEE_HZ = 1_000
_KNEE_MEL = 15
_LOG_STEP = np.log(6.4) / 27


def new_front_end(settings: FrontEndSettings) -> FrontEnd:
    """A front end that does not standardize yet."""
    if settings.kind == "mfcc":
        filters = python_speech_features.get_filterbanks(
            settings.bands, settings.fft_size, settings.sample_rate, settings.low_hz, settings.high_hz
        )
    else:
        filters = _slaney_filters(settings)
    zeros = np.zeros(settings.columns, np.float32)
    return FrontEnd(settings, np.ascontiguousarray(filters.T, np.float32), zeros, zeros + 1)


def _slaney_filters(settings: FrontEndSettings) -> Floats:
    """Triangles of equal area, [bands, FFT bins]."""
    ends = np.array([settings.low_hz, settings.high_hz]) / _KNEE_HZ
    low, high = np.where(ends < 1, ends * _KNEE_MEL, _KNEE_MEL + np.log(ends) / _LOG_STEP)
    mels = np.linspace(low, high, settings.bands + 2)
    corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp((mels - _KNEE_MEL) * _LOG_STEP))
    bins = np.fft.rfftfreq(settings.fft_size, 1 / settings.sample_rate)
    triples = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(bins, hertz, [0, 2 / (hertz[2] - hertz[0]), 0]) for hertz in triples])
