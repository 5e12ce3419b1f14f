"""The process that holds a microphone open. It stands alone because PortAudio can hang in ways that only a kill ends.

It writes a line of JSON that lists the microphones, and reads one that says which to open and how. It then writes an
empty object, and interleaved float32 samples. Either line may be an error instead.
"""

import contextlib
import json
import os
import sys
import threading
import time
from typing import Any, NoReturn

BLOCK_SECONDS = 0.05
# How far the reader may fall behind before audio is dropped.
BACKLOG_SECONDS = 30
OPEN_SECONDS = 10
STALL_SECONDS = 3
_DEVICE_UNAVAILABLE = -9985


def main() -> None:
    watchdog = threading.Timer(OPEN_SECONDS, _fail, ["The microphone does not answer.", "Plug it in again."])
    watchdog.start()
    try:
        import sounddevice
    except OSError as error:
        _fail(f"A microphone needs PortAudio: {error}.", "Install it, as with `sudo apt install libportaudio2`.")
    _write_line(microphones=_microphones(sounddevice))
    if not (request := sys.stdin.readline()):
        os._exit(0)
    name, index, rate, channels = json.loads(request)
    outlet = _Outlet(4 * channels * rate * BACKLOG_SECONDS)
    try:
        block = round(rate * BLOCK_SECONDS)
        stream = sounddevice.RawInputStream(rate, block, index, channels, "float32", "high", callback=outlet.feed)
        stream.start()
    except sounddevice.PortAudioError as error:
        if _DEVICE_UNAVAILABLE in error.args:
            _fail(f"The microphone {name!r} is busy.", "Stop the program that holds it.")
        _fail(f"Cannot open the microphone {name!r}: {error}.", "Check that no other program holds it.")
    watchdog.cancel()
    with contextlib.suppress(BrokenPipeError):
        _write_line()
        outlet.open()
        while (left := outlet.last_fed + STALL_SECONDS - time.monotonic()) > 0:
            time.sleep(left)
    # An orderly exit would wait for a frozen stream for ever.
    os._exit(1)


class _Outlet:
    """Writes samples on PortAudio's own thread, which saves waking another. So it must never wait for the reader."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._backlog, self._is_open = most_bytes, bytearray(), False
        self.last_fed = time.monotonic()

    def open(self) -> None:
        os.set_blocking(sys.stdout.fileno(), False)
        self._is_open, self.last_fed = True, time.monotonic()

    def feed(self, samples: Any, *_: object) -> None:
        self.last_fed = time.monotonic()
        if len(self._backlog) < self._most_bytes:
            self._backlog += samples
        try:
            if self._is_open:
                del self._backlog[: os.write(sys.stdout.fileno(), self._backlog)]
        except BlockingIOError:
            pass
        except OSError:
            os._exit(1)


def _microphones(sounddevice: Any) -> list[dict[str, object]]:
    systems = sounddevice.query_hostapis()
    return [
        {
            "name": device["name"],
            "index": device["index"],
            "system": systems[device["hostapi"]]["name"],
            "channels": device["max_input_channels"],
            "rate": round(device["default_samplerate"]),
            "is_default": device["index"] == sounddevice.default.device[0],
        }
        for device in sounddevice.query_devices()
        if device["max_input_channels"]
    ]


def _write_line(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _fail(error: str, hint: str) -> NoReturn:
    _write_line(error=error, hint=hint)
    os._exit(1)


if __name__ == "__main__":
    main()
