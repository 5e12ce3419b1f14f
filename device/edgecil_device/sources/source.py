"""An open source, and the settings that describe one."""

import math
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
# That a paced source gives. With longer ones, it would take longer to notice that it has died.
LONGEST_BLOCK: Seconds = 0.5
_ROUNDING: Seconds = 1e-7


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


class Pace:
    """When a listener can next decide. A microphone that heeds this wakes it once a decision, and no later."""

    def __init__(self) -> None:
        # Where the source that is open now began, in the time of its blocks.
        self.start: Seconds = 0
        self._beat: tuple[Seconds, Seconds] | None = None

    def follow(self, moment: Seconds, hop: Seconds) -> None:
        """A decision can be made at `moment`, and every `hop` from there."""
        self._beat = moment, hop / math.ceil(hop / LONGEST_BLOCK)

    def missing(self, heard: Seconds) -> Seconds:
        """The audio that must follow what was `heard` since the source opened."""
        if not self._beat:
            return 0
        moment, period = self._beat
        return period - (self.start + heard + _ROUNDING - moment) % period + _ROUNDING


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
    descriptor: int,
    dtype: DTypeLike,
    channels: int,
    mixer: Mixer,
    patience: Seconds | None = None,
    pace: Pace | None = None,
) -> Iterator[Floats]:
    """Whatever has arrived, or with a `pace` all that the next decision needs. It ends after a pause of `patience`."""
    frame_bytes, data = np.dtype(dtype).itemsize * channels, b""
    frames, wanted, slept = 0, 1, 0.0

    def decoded(count: int) -> Floats:
        return mixer.push(np.frombuffer(data, dtype, count * channels).reshape(-1, channels))

    while patience is None or select.select([descriptor], [], [], patience - slept)[0]:
        if not (arrived := os.read(descriptor, _READ_BYTES)):
            break
        data, slept, read_at = data + arrived, 0, time.monotonic()
        # A read may end inside a sample.
        if (count := len(data) // frame_bytes) < wanted:
            continue
        yield decoded(count)
        data, frames = data[count * frame_bytes :], frames + count
        if pace:
            missing = pace.missing(frames / mixer.rate)
            wanted = max(round(missing * mixer.rate), 1)
            # After a full read, more is waiting.
            if len(arrived) < _READ_BYTES:
                time.sleep(slept := max(read_at + missing - time.monotonic(), 0))
    if count := len(data) // frame_bytes:
        yield decoded(count)
