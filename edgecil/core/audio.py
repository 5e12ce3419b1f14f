"""Files and arrays in, mono float samples at the model's rate out."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import soxr
from numpy.typing import NDArray

from edgecil.core.errors import AudioError
from edgecil.core.units import Audio, Excerpt, Floats, PathLike

_SUFFIXES = "3gp aac aif aifc aiff amr au avi caf flac m4a m4v mka mkv mov mp3 mp4 oga ogg opus w64 wav webm wma wv"
AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in (*_SUFFIXES.split(), "wave"))
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 64
_FLOAT32 = np.dtype(np.float32)
CHUNK_SAMPLES = 1 << 17
# A smaller offset makes no click that could be heard.
_LEAST_OFFSET = 0.002
# A channel is dead if it is 26 dB below the strongest. Some of its samples tell that.
_DEAD_SHARE, _JUDGED_EVERY = 0.05, 7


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


def is_long(audio: object) -> bool:
    """Whether it is a file that takes long enough for a process, or a progress bar, of its own."""
    return isinstance(audio, str | os.PathLike) and Path(audio).is_file() and Path(audio).stat().st_size > 5_000_000


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def describe(audio: Audio) -> str:
    if isinstance(audio, Excerpt):
        return f"{audio.path} from {audio.start:g} to {audio.end:g} s"
    return "the audio" if isinstance(audio, np.ndarray) else os.fspath(audio)


def read_chunks(audio: Audio, rate: int, array_rate: int | None = None, centred: bool = False) -> Iterator[Floats]:
    """Mono samples at `rate`, a few seconds at a time. An array is taken to be at `array_rate`, or else at `rate`.

    With `centred`, a constant offset is taken away, which would otherwise be a click at each end.
    """
    if isinstance(audio, np.ndarray):
        chunks = _split(audio, rate if array_rate is None else array_rate)
    else:
        from edgecil.core.decoding import decode  # Late: a microphone needs no decoder.

        chunks = decode(audio)
    first = next(chunks, None)
    if first is None:
        raise AudioError(f"There are no samples in {describe(audio)}.", "Record or copy it again.")
    finite = (require_finite(chunk, describe(audio)) for chunk, _ in chain([first], chunks))
    offset = first[0].mean() if centred else 0
    yield from resample((chunk - offset for chunk in finite) if abs(offset) > _LEAST_OFFSET else finite, first[1], rate)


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


def to_mono(samples: NDArray[Any], live_only: bool = False) -> Floats:
    """[samples] or [samples, channels], as floats or as 16 or 32-bit PCM, to float32 with full scale at 1.

    With `live_only`, channels that are all but dead are left out of the mean. That needs seconds of audio to judge.
    """
    if samples.ndim == 1 and samples.dtype is _FLOAT32:
        return samples
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
        raise AudioError(f"Samples of type {samples.dtype} are not supported.", "Pass floats, int16 or int32.")
    if samples.ndim != 1 and not (samples.ndim == 2 and 1 <= samples.shape[1] <= MAX_CHANNELS):
        raise AudioError(
            f"Audio shaped {samples.shape} is not supported.",
            f"Pass [samples] or [samples, channels], with at most {MAX_CHANNELS} channels.",
        )
    floats = samples.astype(np.float32, copy=False)
    if samples.dtype.kind == "i":
        floats /= -float(np.iinfo(samples.dtype).min)
    if floats.ndim == 1:
        return floats
    live = np.ones(floats.shape[1], np.float32)
    if live_only and len(live) > 1:
        swings = np.array([np.ptp(channel) for channel in np.ascontiguousarray(floats[::_JUDGED_EVERY].T)])
        live[swings < _DEAD_SHARE * swings.max()] = 0
    return np.dot(floats, live / live.sum())


def require_finite(samples: Floats, name: str) -> Floats:
    # One comparison also catches samples so large that their spectrum would overflow.
    if not float(np.vdot(samples, samples)) < 1e24:
        kind = "absurdly large" if math.isfinite(np.abs(samples).max()) else "NaN or infinite"
        raise AudioError(f"There are {kind} samples in {name}.", "Repair it, or record it again.")
    return samples


def expand_folders(paths: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Files and arrays as they were given, and each folder's audio files."""
    for path in [paths] if isinstance(paths, str | os.PathLike | Excerpt | np.ndarray) else paths:
        if isinstance(path, Excerpt | np.ndarray) or not Path(path).is_dir():
            yield path
        elif files := find_audio(Path(path)):
            yield from files
        else:
            raise AudioError(f"There are no audio files in {path}.", "Check the folder's name.")


def _split(samples: NDArray[Any], rate: int) -> Iterator[tuple[Floats, int]]:
    samples = np.atleast_1d(samples)
    for start in range(0, len(samples), CHUNK_SAMPLES):
        yield to_mono(samples[start : start + CHUNK_SAMPLES], live_only=True), rate
