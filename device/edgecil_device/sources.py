"""Where live audio comes from: a microphone, a file, an array, or raw PCM on standard input."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike

from edgecil.core.audio import MAX_CHANNELS, describe, is_audio, read_chunks, resample, to_mono
from edgecil.core.errors import AudioError, EdgecilError, require_range
from edgecil.core.units import Audio, Floats

PCM_RATE = 16_000
_READ_BYTES = 1 << 18


class Source(NamedTuple):
    name: str
    chunks: Iterator[Floats]  # mono, at the model's rate


@contextmanager
def open_source(source: Audio | None, model_rate: int, rate: int | None = None, channels: int = 1) -> Iterator[Source]:
    """None is the default microphone. `rate` describes an array or standard input, and `channels` the latter."""
    if source is None or (isinstance(source, str) and _names_a_microphone(source)):
        with _microphone(source, model_rate) as microphone:
            yield microphone
    elif isinstance(source, str) and source == "-":
        require_range("number of channels", channels, 1, MAX_CHANNELS)
        pcm = _read_pcm(sys.stdin.buffer, "<i2", channels)
        yield Source("standard input", resample(pcm, PCM_RATE if rate is None else rate, model_rate))
    else:
        yield Source(describe(source), read_chunks(source, model_rate, rate))


def _names_a_microphone(text: str) -> bool:
    return text != "-" and not os.path.lexists(text) and not is_audio(text)


def list_microphones() -> list[str]:
    with _capture("list") as (header, _):
        return header["names"]


@contextmanager
def _microphone(name: str | None, model_rate: int) -> Iterator[Source]:
    with _capture("open", *([name] if name else [])) as (header, pipe):

        def chunks() -> Iterator[Floats]:
            yield from _read_pcm(pipe, np.float32, header["channels"])
            raise AudioError(f"The microphone {header['name']!r} stopped giving audio.", "Plug it in again.")

        yield Source(f"{header['name']} at {header['rate']} Hz", resample(chunks(), header["rate"], model_rate))


@contextmanager
def _capture(*arguments: str) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    # -P keeps this package's other modules off the path. Its own session keeps Ctrl-C for us to handle.
    command = [sys.executable, "-P", str(Path(__file__).with_name("capture.py")), *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            pipe = cast(IO[bytes], process.stdout)
            header = json.loads(pipe.readline() or '{"error": "PortAudio crashed.", "hint": "Check the sound setup."}')
            if "error" in header:
                raise EdgecilError(header["error"], header["hint"])
            yield header, pipe
        finally:
            process.kill()


def _read_pcm(pipe: IO[bytes], dtype: DTypeLike, channels: int) -> Iterator[Floats]:
    """Whatever has arrived, without waiting for more. A read may end inside a sample."""
    frame_bytes, data = np.dtype(dtype).itemsize * channels, b""
    while arrived := cast(io.BufferedReader, pipe).read1(_READ_BYTES):
        data += arrived
        whole = len(data) - len(data) % frame_bytes
        yield to_mono(np.frombuffer(data[:whole], dtype).reshape(-1, channels))
        data = data[whole:]
