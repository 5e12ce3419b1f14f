"""Files and arrays in, mono float samples at the model's rate out."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soxr
from numpy.typing import NDArray

from edgecil.core.errors import AudioError
from edgecil.core.units import Audio, Floats, PathLike

if TYPE_CHECKING:
    from av import AudioFifo, AudioFrame

_SUFFIXES = "3gp aac aif aifc aiff amr au caf flac m4a mka mkv mov mp3 mp4 oga ogg opus w64 wav wave webm wma wv"
AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 64
_FLOAT32 = np.dtype(np.float32)
_CHUNK_SAMPLES = 1 << 17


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


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def describe(audio: Audio) -> str:
    return "the audio" if isinstance(audio, np.ndarray) else os.fspath(audio)


def read_chunks(audio: Audio, rate: int, array_rate: int | None = None) -> Iterator[Floats]:
    """Mono samples at `rate`, a few seconds at a time. An array is taken to be at `array_rate`, or else at `rate`."""
    chunks = (
        _split(audio, rate if array_rate is None else array_rate) if isinstance(audio, np.ndarray) else _decode(audio)
    )
    first = next(chunks, None)
    if first is None:
        raise AudioError(f"There are no samples in {describe(audio)}.", "Record or copy it again.")
    finite = (require_finite(chunk, describe(audio)) for chunk, _ in chain([first], chunks))
    yield from resample(finite, first[1], rate)


def resample(chunks: Iterable[Floats], source_rate: int, rate: int) -> Iterator[Floats]:
    if not MIN_RATE <= source_rate <= MAX_RATE:
        raise AudioError(f"A sample rate of {source_rate} Hz is not supported.", f"Use {MIN_RATE} to {MAX_RATE} Hz.")
    if source_rate == rate:
        yield from chunks
        return
    stream = soxr.ResampleStream(source_rate, rate, 1, dtype="float32")
    for chunk in chunks:
        yield stream.resample_chunk(chunk)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def to_mono(samples: NDArray[Any]) -> Floats:
    """[samples] or [samples, channels], as floats or as 16 or 32-bit PCM, to float32 with full scale at 1."""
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
    return np.dot(floats, np.full(floats.shape[1], 1 / floats.shape[1], np.float32))


def require_finite(samples: Floats, name: str) -> Floats:
    # One comparison also catches samples so large that their spectrum would overflow.
    if not float(np.vdot(samples, samples)) < 1e24:
        kind = "absurdly large" if math.isfinite(np.abs(samples).max()) else "NaN or infinite"
        raise AudioError(f"There are {kind} samples in {name}.", "Repair it, or record it again.")
    return samples


def expand_folders(paths: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Files and arrays as they were given, and each folder's audio files."""
    for path in [paths] if isinstance(paths, str | os.PathLike | np.ndarray) else paths:
        if isinstance(path, np.ndarray) or not Path(path).is_dir():
            yield path
        elif files := find_audio(Path(path)):
            yield from files
        else:
            raise AudioError(f"There are no audio files in {path}.", "Check the folder's name.")


def _split(samples: NDArray[Any], rate: int) -> Iterator[tuple[Floats, int]]:
    samples = np.atleast_1d(samples)
    for start in range(0, len(samples), _CHUNK_SAMPLES):
        yield to_mono(samples[start : start + _CHUNK_SAMPLES]), rate


def _decode(path: PathLike) -> Iterator[tuple[Floats, int]]:
    import av  # Late: a microphone needs no decoder.

    name = os.fspath(path)
    try:
        # An absolute path is never mistaken for one of FFmpeg's protocols.
        with av.open(str(Path(path).absolute()), metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise AudioError(f"There is no audio track in {name}.", "Pass a sound recording.")
            # Channels stay apart here, since FFmpeg's own downmix changes the level.
            converter = av.AudioResampler(format="flt")
            for decoded in _joined(container.decode(audio=0), av.AudioFifo()):
                for frame in converter.resample(decoded):
                    yield to_mono(frame.to_ndarray().reshape(frame.samples, -1)), frame.sample_rate
    except (av.FFmpegError, ValueError) as error:
        empty = Path(path).is_file() and not Path(path).stat().st_size
        cause = "the file is empty" if empty else getattr(error, "strerror", None) or error
        raise AudioError(f"Cannot read {name}: {cause}.", "Check that it is a whole audio file.") from error


def _joined(frames: "Iterable[AudioFrame]", fifo: "AudioFifo") -> "Iterator[AudioFrame]":
    """A codec's frames are short, and converting them one by one costs more than decoding them."""
    for frame in frames:
        frame.pts = None
        fifo.write(frame)
        if fifo.samples >= _CHUNK_SAMPLES and (joined := fifo.read()):
            yield joined
    if rest := fifo.read():
        yield rest
