"""A hit with a little of what surrounds it, to see and to hear. Neither is ever stored."""

import av
import numpy as np

from edgecil_core.audio.reading import read_chunks
from edgecil_core.audio.writing import audible_wav
from edgecil_core.detectors.spectrum import front_end_at
from edgecil_core.types import Excerpt, Seconds
from edgecil_device.scanning.archive import AudioFile
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.rows import RATE

_AROUND: Seconds = 1
_LONGEST: Seconds = 12
_PLAYED_RATE = 32_000
_SHOWN_DECIBELS = 55
_COLOURS = np.array([(0, 0, 4), (80, 18, 123), (183, 55, 121), (252, 137, 97), (252, 253, 191)])


def shown_part(file: AudioFile, hit: Hit, channel: int | None) -> Excerpt:
    start = max(hit.start - _AROUND, 0)
    return Excerpt(file.path, start, min(hit.end + _AROUND, start + _LONGEST, file.seconds), channel)


def as_wav(part: Excerpt) -> bytes:
    return audible_wav(np.concatenate(list(read_chunks(part, _PLAYED_RATE))), _PLAYED_RATE)


def as_png(part: Excerpt) -> bytes:
    """Its mel spectrogram."""
    decibels = 10 * np.log10(front_end_at(RATE).spectrogram(part).T[::-1] + 1e-12)
    shades = (decibels - decibels.max()) / _SHOWN_DECIBELS + 1
    pixels = np.dstack([np.interp(shades, np.linspace(0, 1, len(_COLOURS)), channel) for channel in _COLOURS.T])
    frame = av.VideoFrame.from_ndarray(pixels.astype(np.uint8), "rgb24")
    encoder = av.VideoCodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "rgb24"
    return b"".join(map(bytes, (*encoder.encode(frame), *encoder.encode(None))))
