"""Files to mono samples at their own rate, through FFmpeg."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from edgecil.core.audio import CHUNK_SAMPLES, to_mono
from edgecil.core.errors import AudioError
from edgecil.core.units import Excerpt, Floats, PathLike, Seconds

# A WAV file says all in its header. Probing it further would take most of a short clip's time.
_NO_PROBING = {"probesize": "32", "analyzeduration": "1", "max_probe_packets": "1"}
_SAMPLE_TYPES: dict[str, Any] = {
    "u8": np.uint8,
    "s16": np.int16,
    "s32": np.int32,
    "s64": np.int64,
    "flt": np.float32,
    "dbl": np.float64,
}
# A codec needs some audio before the place that is sought.
_RUN_UP: Seconds = 0.5


def decode(audio: PathLike | Excerpt) -> Iterator[tuple[Floats, int]]:
    """Chunks, each with its rate."""
    path, start, end = audio if isinstance(audio, Excerpt) else (audio, 0.0, math.inf)
    with _opened(path) as container:
        stream = container.streams.audio[0]
        zero = float((stream.start_time or 0) * (stream.time_base or 0))
        if seeks := start > _RUN_UP:
            container.seek(round((zero + start - _RUN_UP) * av.time_base))
        frames = container.decode(stream)
        if (first := next(frames, None)) is None:
            return
        rate = first.sample_rate
        position = round(((first.time or 0) - zero) * rate) if seeks else 0
        begin, stop = round(start * rate), end * rate
        for frame in _joined(chain([first], frames), stop - position):
            samples = frame_to_mono(frame, live_only=True)[
                max(begin - position, 0) : round(min(stop - position, frame.samples))
            ]
            position += frame.samples
            if len(samples):
                yield samples, rate


def duration(path: PathLike) -> Seconds | None:
    """As the file states it."""
    with _opened(path) as container:
        return container.duration / av.time_base if container.duration else None


def frame_to_mono(frame: av.AudioFrame, live_only: bool = False) -> Floats:
    """FFmpeg's own downmix changes the level, and setting up its converter takes longer than decoding a short clip."""
    name, channels = frame.format.name, frame.layout.nb_channels
    planes: Any = frame.planes
    sample_type = _SAMPLE_TYPES[name.removesuffix("p")]
    if frame.format.is_planar:
        samples = np.array([np.frombuffer(plane, sample_type, frame.samples) for plane in planes]).T
    else:
        samples = np.frombuffer(planes[0], sample_type, frame.samples * channels).reshape(-1, channels)
    if sample_type in (np.uint8, np.int64):
        samples = samples / 128 - 1 if sample_type is np.uint8 else samples / 2**63
    return to_mono(samples, live_only)


@contextmanager
def _opened(path: PathLike) -> Iterator[InputContainer]:
    # An absolute path is never mistaken for one of FFmpeg's protocols.
    file = Path(path).absolute()
    try:
        # A pipe's first bytes can be read only once.
        start = None if file.is_fifo() else _first_bytes(file)
        if start == b"":
            raise ValueError("the file is empty")
        if start and start.startswith(b"RIFX"):
            # FFmpeg refuses some of these, and reads the others with their bytes the wrong way round.
            raise AudioError(
                f"Cannot read {path}: it is a big-endian WAV file.", "Convert it, as with `sox IN -L OUT`."
            )
        with av.open(
            str(file), options=_NO_PROBING if start and start[8:] == b"WAVE" else None, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise AudioError(f"There is no audio track in {path}.", "Pass a sound recording.")
            yield container
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise AudioError(f"Cannot read {path}: {cause}.", "Check that it is a whole audio file.") from error


def _first_bytes(file: Path) -> bytes:
    with file.open("rb", buffering=0) as opened:
        return opened.read(12)


def _joined(frames: Iterable[av.AudioFrame], wanted: float) -> Iterator[av.AudioFrame]:
    """A codec's frames are short, and converting them one by one costs more than decoding them."""
    fifo = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        fifo.write(frame)
        if (wanted := wanted - frame.samples) <= 0:
            break
        if fifo.samples >= CHUNK_SAMPLES and (joined := fifo.read()):
            yield joined
    if rest := fifo.read():
        yield rest
