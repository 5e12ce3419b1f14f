"""Where live audio comes from: a microphone, a camera, a file, an array, or raw PCM on standard input."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from edgecil.core.audio import MAX_CHANNELS, describe, is_audio, read_chunks, require_rate, resample, to_mono
from edgecil.core.errors import AudioError, EdgecilError, require_range
from edgecil.core.units import Audio, Floats
from edgecil_device.camera import SCHEMES, camera_name, open_camera

PCM_RATE = 16_000
STANDARD_INPUT = 0
_READ_BYTES = 1 << 18
Kind = Literal["microphone", "camera", "pipe", "recording"]


class Source(NamedTuple):
    name: str
    chunks: Iterator[Floats]  # mono
    rate: int

    def at(self, rate: int) -> Iterator[Floats]:
        return resample(self.chunks, self.rate, rate)


@contextmanager
def open_source(source: Audio | None, model_rate: int, rate: int | None = None, channels: int = 1) -> Iterator[Source]:
    """None is the default microphone. `rate` describes an array or standard input, and `channels` the latter."""
    kind = require_settings(source, rate, channels)
    if kind == "microphone":
        with _microphone(cast(str | None, source)) as microphone:
            yield microphone
    elif kind == "camera":
        with open_camera(str(source)) as (chunks, camera_rate):
            yield Source(camera_name(str(source)), chunks, camera_rate)
    elif kind == "pipe":
        yield Source("standard input", _read_pcm(STANDARD_INPUT, "<i2", channels), PCM_RATE if rate is None else rate)
    else:
        recording = cast(Audio, source)
        yield Source(describe(recording), read_chunks(recording, model_rate, rate), model_rate)


def require_settings(source: Audio | None, rate: int | None, channels: int) -> Kind:
    require_range("number of channels", channels, 1, MAX_CHANNELS)
    if rate is not None:
        require_rate(rate)
    return kind_of(source)


def kind_of(source: Audio | None) -> Kind:
    if not isinstance(source, str):
        return "microphone" if source is None else "recording"
    if source.lower().startswith(SCHEMES):
        return "camera"
    return "pipe" if source == "-" else "recording" if os.path.lexists(source) or is_audio(source) else "microphone"


def list_microphones() -> list[str]:
    with _capture("list") as (header, _):
        return header["names"]


@contextmanager
def _microphone(name: str | None) -> Iterator[Source]:
    with _capture("open", *([name] if name else [])) as (header, pipe):

        def chunks() -> Iterator[Floats]:
            yield from _read_pcm(pipe.fileno(), np.float32, header["channels"])
            raise AudioError(f"The microphone {header['name']!r} stopped giving audio.", "Plug it in again.")

        yield Source(f"{header['name']} at {header['rate']} Hz", chunks(), header["rate"])


@contextmanager
def _capture(*arguments: str) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    # -P keeps this package's other modules off the path. Its own session keeps Ctrl-C for us to handle.
    command = [sys.executable, "-P", str(Path(__file__).with_name("capture.py")), *arguments]
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            pipe = cast(IO[bytes], process.stdout)
            header = json.loads(pipe.readline() or '{"error": "PortAudio crashed.", "hint": "Check the sound setup."}')
            if "error" in header:
                raise EdgecilError(header["error"], header["hint"])
            yield header, pipe
        finally:
            process.kill()


def _read_pcm(descriptor: int, dtype: DTypeLike, channels: int) -> Iterator[Floats]:
    """Whatever has arrived, without waiting for more. A read may end inside a sample."""
    frame_bytes, data = np.dtype(dtype).itemsize * channels, b""
    while arrived := os.read(descriptor, _READ_BYTES):
        data += arrived
        whole = len(data) - len(data) % frame_bytes
        yield to_mono(np.frombuffer(data[:whole], dtype).reshape(-1, channels))
        data = data[whole:]
