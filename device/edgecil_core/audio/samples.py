"""Chunks of mono samples, and changing their rate."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
import soxr

from edgecil_core.errors import AudioError
from edgecil_core.types import Floats, Seconds

MIN_RATE, MAX_RATE = 1_000, 768_000
CHUNK_SAMPLES = 1 << 17


class Chunk(NamedTuple):
    samples: Floats  # mono
    rate: int


def require_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"A sample rate of {rate} Hz is not supported.", f"Use {MIN_RATE} to {MAX_RATE} Hz.")


class Resampler:
    def __init__(self, source_rate: int, rate: int) -> None:
        require_rate(source_rate)
        self._rates = source_rate, rate
        self._stream = None if source_rate == rate else soxr.ResampleStream(source_rate, rate, 1, dtype="float32")

    def most_lag(self) -> Seconds:
        """How far its output can be behind its input."""
        return _most_lag(*self._rates) if self._stream else 0

    def push(self, chunk: Floats) -> Floats:
        return self._stream.resample_chunk(chunk) if self._stream else chunk

    def finish(self) -> Floats:
        nothing = np.zeros(0, np.float32)
        return self._stream.resample_chunk(nothing, last=True) if self._stream else nothing


@cache
def _most_lag(source_rate: int, rate: int) -> Seconds:
    """soxr gives its output in bursts, whose length only a trial shows."""
    resampler, piece = Resampler(source_rate, rate), np.zeros(source_rate // 1_000, np.float32)
    made = accumulate(len(resampler.push(piece)) for _ in range(1_000))
    return max(pieces * len(piece) / source_rate - samples / rate for pieces, samples in enumerate(made, 2))


def resample(chunks: Iterable[Floats], source_rate: int, rate: int) -> Iterator[Floats]:
    resampler = Resampler(source_rate, rate)
    yield from map(resampler.push, chunks)
    if len(rest := resampler.finish()):
        yield rest


def in_blocks(chunks: Iterable[Floats], size: int) -> Iterator[Floats]:
    """Each but the last has that many samples."""
    rest: Floats = np.zeros(0, np.float32)
    for chunk in chunks:
        joined = np.concatenate((rest, chunk))
        whole = len(joined) // size * size
        yield from joined[:whole].reshape(-1, size)
        rest = joined[whole:]
    yield rest


def at_rate(chunks: Iterable[Chunk], rate: int) -> Iterator[Floats]:
    """The chunks' own rate may change on the way."""
    for source_rate, run in groupby(chunks, lambda chunk: chunk.rate):
        yield from resample((chunk.samples for chunk in run), source_rate, rate)
