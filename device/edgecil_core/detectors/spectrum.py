"""Audio to slices: the mel power of each 40 ms. Detectors hear these, whatever the model's own front end is."""

from collections.abc import Callable, Iterable
from functools import cache

import msgspec
import numpy as np

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.architectures import YAMNET_MEL
from edgecil_core.types import Audio, Floats, Seconds

BANDS = YAMNET_MEL.bands
SLICE_FRAMES = 4
SLICE_SECONDS: Seconds = SLICE_FRAMES * YAMNET_MEL.frame_seconds


def _mel(hertz: Floats) -> Floats:
    return np.log1p(hertz / 700)


_LOWEST, _HIGHEST = _mel(np.array([YAMNET_MEL.low_hz, YAMNET_MEL.high_hz])).tolist()
_CORNERS = np.linspace(_LOWEST, _HIGHEST, BANDS + 2)
BAND_HZ = 700 * np.expm1(_CORNERS[1:-1])


@cache
def front_end_at(rate: int) -> FrontEnd:
    """YAMNet's bands and frames, for samples at a multiple of its rate."""
    factor = rate // YAMNET_MEL.sample_rate
    lengths = {name: factor * getattr(YAMNET_MEL, name) for name in ("frame_length", "frame_hop", "fft_size")}
    settings = msgspec.structs.replace(YAMNET_MEL, sample_rate=rate, edges="silence", **lengths)
    bins = _mel(np.fft.rfftfreq(settings.fft_size, 1 / rate))
    filters = np.maximum(1 - np.abs(bins[:, None] - _CORNERS[1:-1]) / (_CORNERS[1] - _CORNERS[0]), 0) / factor**0.5
    zeros = np.zeros(settings.columns, np.float32)
    return FrontEnd(settings, filters.astype(np.float32), zeros, zeros + 1)


def is_shared_with(front_end: FrontEnd) -> bool:
    """Whether a model's own mel power will do, as the starter's does. That saves a second transform."""
    return msgspec.structs.replace(front_end.settings, edges=YAMNET_MEL.edges) == YAMNET_MEL


def slices_of(mel: Floats) -> Floats:
    """[frames, bands] to [slices, bands]. Frames that are left over are dropped."""
    return _SLICE_MEAN @ mel[: len(mel) // SLICE_FRAMES * SLICE_FRAMES].reshape(-1, SLICE_FRAMES, BANDS)


def joined_slices(mel_chunks: Iterable[Floats]) -> Floats:
    return np.concatenate([slices_of(mel) for mel in mel_chunks])


def slices_in(audio: Audio, array_rate: int | None, model_rate: int) -> Floats:
    """Of a whole recording. An array with no rate is at the model's."""
    return joined_slices(front_end_at(model_rate).mel_chunks(audio, array_rate, SLICE_FRAMES))


def slices_for(front_end: FrontEnd, mel: Callable[[], Floats], audio: Audio, array_rate: int | None) -> Floats:
    """From what a model's `front_end` makes of the audio, if that will do."""
    if is_shared_with(front_end):
        return slices_of(mel())
    return slices_in(audio, array_rate, front_end.settings.sample_rate)


def band_powers(slices: Floats) -> Floats:
    """What each band adds to its slice's power."""
    return slices * power_of(np.eye(BANDS, dtype=np.float32))


def power_of(slices: Floats) -> Floats:
    """Of each slice, with full scale at 1."""
    return front_end_at(YAMNET_MEL.sample_rate).mean_square(slices)


_SLICE_MEAN = np.full(SLICE_FRAMES, 1 / SLICE_FRAMES, np.float32)
