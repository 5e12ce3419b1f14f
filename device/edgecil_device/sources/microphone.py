"""A microphone, heard through a process of its own."""

import json
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np

from edgecil_core.audio.channels import Mixer
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.types import Floats, Seconds
from edgecil_device.sources import capture, recorders
from edgecil_device.sources.choosing import Microphone, choose, names_of, with_sound_cards
from edgecil_device.sources.source import Pace, Source, read_pcm

# Sound servers offer 32 channels or more, whatever the microphone has.
MOST_REAL_CHANNELS = 16
_PIPE_BYTES = 1 << 20
# -P keeps this package's other modules off the path.
_CAPTURE = [sys.executable, "-P", str(Path(capture.__file__))]


def list_microphones() -> list[str]:
    with _started(_CAPTURE) as process:
        if not (microphones := _microphones_of(process)):
            raise EdgecilError("No microphone was found.", "Plug one in.")
        return names_of(microphones)


@contextmanager
def open_microphone(
    name: str | None, channel: int | None, pace: Pace | None = None, reads_steadily: bool = False
) -> Iterator[Source]:
    """None is the default one. The system's own recorders take a sixth of PortAudio's memory, and less time.

    ALSA's keeps only a few seconds for a reader that is away, so it is only for one that `reads_steadily`.
    """
    with _started(_CAPTURE) as portaudio:
        microphone = choose(_microphones_of(portaudio), name)
        is_real = microphone.channels <= MOST_REAL_CHANNELS
        channels = microphone.channels if is_real else recorders.server_channels(microphone)
        recording: AbstractContextManager[subprocess.Popen[bytes] | None]
        # Through ALSA, a server would mix an array's channels together, and its playback with them.
        if not is_real and channels and (channels > 2 or not recorders.has_own_alsa_settings()):
            rate = recorders.SERVER_RATE
            recording = _started(recorders.parec(channels))
        else:
            rate, channels = microphone.rate, channels or max(channel or 0, 2)
            recording = _started_if_it_works(recorders.arecord(microphone, channels) if reads_steadily else None)
        with recording as recorder:
            if recorder:
                portaudio.kill()
                portaudio.wait()
                yield _source(recorder, microphone.name, rate, channels, channel, pace, capture.STALL_SECONDS)
            else:
                # PortAudio may manage where a recorder did not, or else it can name the cause.
                _start_capture(portaudio, microphone, channels)
                yield _source(portaudio, microphone.name, rate, channels, channel, pace)


@contextmanager
def _started_if_it_works(command: list[str] | None) -> Iterator[subprocess.Popen[bytes] | None]:
    """One that gives no audio is ended first, so that it no longer holds the microphone."""
    if command:
        with _started(command) as recorder:
            if _gives_audio(recorder):
                yield recorder
                return
    yield None


def _gives_audio(recorder: subprocess.Popen[bytes]) -> bool:
    (waiting := select.poll()).register(cast(IO[bytes], recorder.stdout), select.POLLIN)
    return any(events & select.POLLIN for _, events in waiting.poll(1_000 * capture.STALL_SECONDS))


def _start_capture(portaudio: subprocess.Popen[bytes], microphone: Microphone, channels: int) -> None:
    request = json.dumps([microphone.name, microphone.index, microphone.rate, channels])
    with suppress(BrokenPipeError):
        cast(IO[bytes], portaudio.stdin).write(f"{request}\n".encode())
    _answer_of(portaudio)


def _source(
    process: subprocess.Popen[bytes],
    name: str,
    rate: int,
    channels: int,
    channel: int | None,
    pace: Pace | None,
    patience: Seconds | None = None,
) -> Source:
    pipe = cast(IO[bytes], process.stdout).fileno()
    pace = pace if _widen(pipe) else None

    def chunks() -> Iterator[Floats]:
        mixer = Mixer(f"the microphone {name!r}", rate, channel, live=True)
        yield from read_pcm(pipe, np.float32, channels, mixer, patience, pace)
        raise AudioError(f"The microphone {name!r} stopped giving audio.", "Plug it in again.")

    return Source(f"{name} at {rate} Hz", chunks(), rate)


def _widen(pipe: int) -> bool:
    """Whether it now holds all that comes while its reader sleeps."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            return bool(fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES))
    return False


@contextmanager
def _started(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    pipe = subprocess.PIPE
    # Its own session keeps Ctrl-C for us to handle.
    with subprocess.Popen(
        command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _microphones_of(process: subprocess.Popen[bytes]) -> list[Microphone]:
    return with_sound_cards(msgspec.convert(_answer_of(process)["microphones"], list[Microphone]))


def _answer_of(process: subprocess.Popen[bytes]) -> dict[str, Any]:
    if not (line := cast(IO[bytes], process.stdout).readline()):
        raise EdgecilError("PortAudio crashed.", "Check the sound setup.")
    if "error" in (answer := json.loads(line)):
        raise EdgecilError(answer["error"], answer["hint"])
    return answer
