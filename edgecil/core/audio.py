"""Files and arrays in, mono float samples at the model's rate out."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from edgecil.core.channels import Mixer, pick_channel, require_channel
from edgecil.core.errors import AudioError
from edgecil.core.units import Audio, Excerpt, Floats, PathLike

_SUFFIXES = "3gp aac aif aifc aiff amr au avi caf flac m4a m4v mka mkv mov mp3 mp4 oga ogg opus w64 wav webm wma wv"
AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in (*_SUFFIXES.split(), "wave"))
MIN_RATE, MAX_RATE = 1_000, 768_000
CHUNK_SAMPLES = 1 << 17
_LONG_FILE_BYTES = 5_000_000


class Chunk(NamedTuple):
    samples: Floats  # mono
    rate: int


def find_audio(folder: Path) -> list[Path]:
    """Every audio file under `folder`, in name order. Hidden files and folders are passed over."""
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [f for f in folders if not is_hidden(f) and os.path.realpath(Path(parent, f)) not in visited]
        found += [Path(parent, n) for n in names if not is_hidden(n) and is_audio(n)]
    return sorted(found)


def is_audio(path: PathLike) -> bool:
    return Path(path).suffix.lower() in AUDIO_SUFFIXES


def long_file(audio: object) -> Path | None:
    """Its path, if it is a whole file that takes long enough for a process, or a progress bar, of its own."""
    if isinstance(audio, Excerpt) and math.isinf(audio.end):
        audio = audio.path
    if isinstance(audio, str | os.PathLike) and Path(audio).is_file() and Path(audio).stat().st_size > _LONG_FILE_BYTES:
        return Path(audio)
    return None


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def describe(audio: Audio) -> str:
    if isinstance(audio, Excerpt):
        return audio.path if math.isinf(audio.end) else f"{audio.path} from {audio.start:g} to {audio.end:g} s"
    return "the audio" if isinstance(audio, np.ndarray) else os.fspath(audio)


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
        from edgecil.core.decoding import decode  # Late: a microphone needs no decoder.

        chunks = decode(audio, centred)
    samples = at_rate(chunks, rate)
    if (first := next(samples, None)) is None:
        raise AudioError(f"There are no samples in {describe(audio)}.", "Record or copy it again.")
    yield first
    yield from samples


def require_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"A sample rate of {rate} Hz is not supported.", f"Use {MIN_RATE} to {MAX_RATE} Hz.")


class Resampler:
    def __init__(self, source_rate: int, rate: int) -> None:
        require_rate(source_rate)
        self._stream = None if source_rate == rate else soxr.ResampleStream(source_rate, rate, 1, dtype="float32")

    def push(self, chunk: Floats) -> Floats:
        return self._stream.resample_chunk(chunk) if self._stream else chunk

    def finish(self) -> Floats:
        nothing = np.zeros(0, np.float32)
        return self._stream.resample_chunk(nothing, last=True) if self._stream else nothing


def resample(chunks: Iterable[Floats], source_rate: int, rate: int) -> Iterator[Floats]:
    resampler = Resampler(source_rate, rate)
    yield from map(resampler.push, chunks)
    if len(rest := resampler.finish()):
        yield rest


def at_rate(chunks: Iterable[Chunk], rate: int) -> Iterator[Floats]:
    """The chunks' own rate may change on the way."""
    for source_rate, run in groupby(chunks, lambda chunk: chunk.rate):
        yield from resample((chunk.samples for chunk in run), source_rate, rate)


def listed(audio: Audio | Iterable[Audio]) -> Iterable[Audio]:
    return [audio] if isinstance(audio, str | os.PathLike | Excerpt | np.ndarray) else audio


def expand_folders(paths: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Files and arrays as they were given, and each folder's audio files."""
    for path in listed(paths):
        if isinstance(path, Excerpt | np.ndarray) or not Path(path).is_dir():
            yield path
        elif files := find_audio(Path(path)):
            yield from files
        else:
            raise AudioError(f"There are no audio files in {path}.", "Check the folder's name.")


def _split(samples: NDArray[Any], rate: int, centred: bool) -> Iterator[Chunk]:
    require_rate(rate)
    samples, mixer = np.atleast_1d(samples), Mixer(describe(samples), rate, centred=centred)
    for start in range(0, len(samples), CHUNK_SAMPLES):
        yield Chunk(mixer.push(samples[start : start + CHUNK_SAMPLES]), rate)
