"""Files and arrays in, mono float samples at the model's rate out."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.channels import Mixer, pick_channel, require_channel
from edgecil_core.audio.files import describe
from edgecil_core.audio.samples import CHUNK_SAMPLES, Chunk, at_rate, require_rate
from edgecil_core.errors import AudioError
from edgecil_core.types import Audio, Excerpt, Floats


def on_channel(audio: Audio, channel: int | None) -> Audio:
    """That channel alone, counted from 1. An excerpt that has one keeps it."""
    require_channel(channel)
    if channel is None:
        return audio
    if isinstance(audio, np.ndarray):
        return pick_channel(audio, channel, describe(audio))
    part = audio if isinstance(audio, Excerpt) else Excerpt(os.fspath(audio))
    return part._replace(channel=part.channel or channel)


def read_chunks(audio: Audio, rate: int, array_rate: int | None = None, centred: bool = True) -> Iterator[Floats]:
    """Mono samples at `rate`, a few seconds at a time. An array is taken to be at `array_rate`, or else at `rate`."""
    if isinstance(audio, np.ndarray):
        chunks = _split(audio, rate if array_rate is None else array_rate, centred)
    else:
        from edgecil_core.audio.decoding import decode  # Late: a microphone needs no decoder.

        chunks = decode(audio, centred)
    samples = at_rate(chunks, rate)
    if (first := next(samples, None)) is None:
        raise AudioError(f"There are no samples in {describe(audio)}.", "Record or copy it again.")
    yield first
    yield from samples


def _split(samples: NDArray[Any], rate: int, centred: bool) -> Iterator[Chunk]:
    require_rate(rate)
    samples, mixer = np.atleast_1d(samples), Mixer(describe(samples), rate, centred=centred)
    for start in range(0, len(samples), CHUNK_SAMPLES):
        yield Chunk(mixer.push(samples[start : start + CHUNK_SAMPLES]), rate)
