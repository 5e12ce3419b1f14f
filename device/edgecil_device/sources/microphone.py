"""A microphone, heard through a process of its own."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import numpy as np

from edgecil_core.audio.channels import Mixer
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.types import Floats, Seconds
from edgecil_device.sources import capture
from edgecil_device.sources.choosing import Microphone, choose, names_of, with_sound_cards
from edgecil_device.sources.source import Pace, Source, read_pcm

# Sound servers offer 32 channels or more, whatever the microphone has.
MOST_REAL_CHANNELS = 16
_SOUND_SERVERS = ("default", "pulse", "pipewire")
_SERVER_RATE = 48_000
_ALSA_SETTINGS = ("~/.asoundrc", "~/.config/alsa/asoundrc", "/etc/asound.conf")
_PIPE_BYTES = 1 << 20
# -P keeps this package's other modules off the path.
_CAPTURE = [sys.executable, "-P", str(Path(capture.__file__))]


def list_microphones() -> list[str]:
    with _started(_CAPTURE) as process:
        if not (microphones := _microphones_of(process)):
            raise EdgecilError("No microphone was found.", "Plug one in.")
        return names_of(microphones)


@contextmanager
def open_microphone(name: str | None, channel: int | None, pace: Pace | None = None) -> Iterator[Source]:
    """None is the default one."""
    with _started(_CAPTURE) as process:
        microphone = choose(_microphones_of(process), name)
        is_real = microphone.channels <= MOST_REAL_CHANNELS
        channels = microphone.channels if is_real else _server_channels(microphone)
        # Through PortAudio, a server would mix an array's channels together, and its playback with them.
        if is_real or channels is None or (channels <= 2 and _has_own_alsa_settings()):
            channels = channels or max(channel or 0, 2)
            request = json.dumps([microphone.name, microphone.index, microphone.rate, channels])
            with suppress(BrokenPipeError):
                cast(IO[bytes], process.stdin).write(f"{request}\n".encode())
            _answer_of(process)
            yield _source(process, microphone.name, microphone.rate, channels, channel, pace)
            return
    # The server's own recorder takes a sixth of the memory, and less time.
    form = ["--raw", "--format=float32ne", f"--rate={_SERVER_RATE}", f"--channels={channels}", "--no-remap"]
    with _started(["parec", *form, f"--latency-msec={round(1000 * capture.BLOCK_SECONDS)}"]) as process:
        yield _source(process, microphone.name, _SERVER_RATE, channels, channel, pace, capture.STALL_SECONDS)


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


def _has_own_alsa_settings() -> bool:
    """A name such as `default` may then mean something other than the sound server."""
    return any(Path(path).expanduser().exists() for path in _ALSA_SETTINGS)


def _server_channels(microphone: Microphone) -> int | None:
    """How many the sound server's own microphone has, if it can be asked. It reports a volume for each."""
    if microphone.name not in _SOUND_SERVERS or not (shutil.which("pactl") and shutil.which("parec")):
        return None
    command = ["pactl", "get-source-volume", os.environ.get("PULSE_SOURCE", "@DEFAULT_SOURCE@")]
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(command, capture_output=True, timeout=capture.STALL_SECONDS).stdout.count(b"%") or None
    return None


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
