"""The commands of the system's own recorders, which write interleaved float32 samples to standard output."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from edgecil_device.sources.capture import BLOCK_SECONDS, STALL_SECONDS
from edgecil_device.sources.choosing import Microphone

SERVER_RATE = 48_000
_SOUND_SERVERS = ("default", "pulse", "pipewire")
_ALSA_SETTINGS = ("~/.asoundrc", "~/.config/alsa/asoundrc", "/etc/asound.conf")


def parec(channels: int) -> list[str]:
    """For the sound server's default microphone."""
    form = ["--raw", "--format=float32ne", f"--rate={SERVER_RATE}", f"--channels={channels}", "--no-remap"]
    return ["parec", *form, f"--latency-msec={round(1_000 * BLOCK_SECONDS)}"]


def arecord(microphone: Microphone, channels: int) -> list[str] | None:
    """None where it cannot be used. ALSA's `plug` converts whatever the device gives to float."""
    if microphone.system != "ALSA" or not shutil.which("arecord"):
        return None
    form = ["--file-type=raw", "--format=FLOAT_LE", f"--rate={microphone.rate}", f"--channels={channels}"]
    return ["arecord", f"--device=plug:'{microphone.alsa_name}'", *form, f"--period-time={round(1e6 * BLOCK_SECONDS)}"]


def server_channels(microphone: Microphone) -> int | None:
    """How many the sound server's own microphone has, if it can be asked. It reports a volume for each."""
    if microphone.name not in _SOUND_SERVERS or not (shutil.which("pactl") and shutil.which("parec")):
        return None
    command = ["pactl", "get-source-volume", os.environ.get("PULSE_SOURCE", "@DEFAULT_SOURCE@")]
    with suppress(subprocess.TimeoutExpired):
        return subprocess.run(command, capture_output=True, timeout=STALL_SECONDS).stdout.count(b"%") or None
    return None


def has_own_alsa_settings() -> bool:
    """A name such as `default` may then mean something other than the sound server."""
    return any(Path(path).expanduser().exists() for path in _ALSA_SETTINGS)
