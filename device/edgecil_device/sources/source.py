"""An open source, and the settings that describe one."""

import os
import select
import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from edgecil_core import defaults
from edgecil_core.audio.channels import MAX_CHANNELS, Mixer, require_channel
from edgecil_core.audio.samples import require_rate, resample
from edgecil_core.errors import require_range
from edgecil_core.types import Floats, Seconds

_READ_BYTES = 1 << 18


class SourceOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    # Of an array, or of PCM on standard input.
    rate: int | None = None
    # Of PCM on standard input.
    channels: int = defaults.PCM_CHANNELS
    # The one to hear, counted from 1. By default they are mixed.
    channel: int | None = None
    # The certificate to trust for a camera.
    ca_file: str | None = None

    def __post_init__(self) -> None:
        require_range("number of channels", self.channels, 1, MAX_CHANNELS)
        require_channel(self.channel)
        if self.rate is not None:
            require_rate(self.rate)


class Block(NamedTuple):
    """Mono samples, stamped where they come in. Every later time is reckoned from these stamps."""

    samples: Floats
    rate: int
    # In all the audio that the source has given.
    start: Seconds
    # On the monotonic clock, when its last sample came.
    arrived: float

    @property
    def end(self) -> Seconds:
        return self.start + len(self.samples) / self.rate

    def clock_at(self, moment: Seconds) -> float:
        """For a moment of the source's audio, in seconds since 1970."""
        return time.time() - (time.monotonic() - self.arrived) - (self.end - moment)


class Source(NamedTuple):
    name: str
    # Mono. They end only where the audio has an end. A live source that breaks off raises an `AudioError`.
    chunks: Iterator[Floats]
    rate: int

    def blocks(self, start: Seconds = 0) -> Iterator[Block]:
        given = 0
        for chunk in filter(len, self.chunks):
            yield Block(chunk, self.rate, start + given / self.rate, time.monotonic())
            given += len(chunk)

    def at(self, rate: int) -> Iterator[Floats]:
        return resample(self.chunks, self.rate, rate)


def read_pcm(
    descriptor: int, dtype: DTypeLike, channels: int, mixer: Mixer, patience: Seconds | None = None
) -> Iterator[Floats]:
    """Whatever has arrived, without waiting for more. It ends if nothing comes for `patience`."""
    frame_bytes, data = np.dtype(dtype).itemsize * channels, b""
    while patience is None or select.select([descriptor], [], [], patience)[0]:
        if not (arrived := os.read(descriptor, _READ_BYTES)):
            return
        # A read may end inside a sample.
        data += arrived
        whole = len(data) - len(data) % frame_bytes
        yield mixer.push(np.frombuffer(data[:whole], dtype).reshape(-1, channels))
        data = data[whole:]
