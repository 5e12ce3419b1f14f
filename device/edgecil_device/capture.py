"""The process that holds a microphone open. It stands alone because PortAudio can hang in ways that only a kill ends.

It writes one line of JSON, with the format or with an error, and then interleaved float32 samples.
Its arguments are `list`, or `open` and perhaps a name.
"""

import contextlib
import json
import os
import queue
import re
import sys
import threading
from typing import Any, NoReturn

BLOCK_SECONDS = 0.05
# How far the reader may fall behind before audio is dropped.
BACKLOG_SECONDS = 30
OPEN_SECONDS = 10
STALL_SECONDS = 3
# Sound servers offer 32 channels or more, whatever the microphone has.
MOST_REAL_CHANNELS = 16


def main(action: str, name: str | None = None) -> None:
    watchdog = threading.Timer(OPEN_SECONDS, _fail, ["The microphone does not answer.", "Plug it in again."])
    watchdog.start()
    try:
        import sounddevice
    except OSError as error:
        _fail(f"A microphone needs PortAudio: {error}.", "Install it, as with `sudo apt install libportaudio2`.")
    present = [device["name"] for device in sounddevice.query_devices() if device["max_input_channels"]]
    if not present:
        _fail(
            f"No microphone was found{f', and no file named {name!r}' if name else ''}.", "Plug one in, or give a file."
        )
    if action == "list":
        _write_header(names=present)
        os._exit(0)
    blocks: queue.Queue[bytes] = queue.Queue(round(BACKLOG_SECONDS / BLOCK_SECONDS))

    def keep(samples: Any, *_: object) -> None:
        with contextlib.suppress(queue.Full):
            blocks.put_nowait(bytes(samples))

    device = _find(sounddevice, name, present)
    rate, offered = round(device["default_samplerate"]), device["max_input_channels"]
    channels = offered if offered <= MOST_REAL_CHANNELS else 2
    try:
        stream = sounddevice.RawInputStream(
            rate, round(rate * BLOCK_SECONDS), device["index"], channels, "float32", "high", callback=keep
        )
        stream.start()
    except sounddevice.PortAudioError as error:
        _fail(f"Cannot open the microphone {device['name']!r}: {error}.", "Check that no other program holds it.")
    watchdog.cancel()
    with contextlib.suppress(queue.Empty, BrokenPipeError):
        _write_header(name=device["name"], rate=rate, channels=channels)
        while True:
            sys.stdout.buffer.write(blocks.get(timeout=STALL_SECONDS))
            sys.stdout.buffer.flush()
    # An orderly exit would wait for a frozen stream for ever.
    os._exit(1)


def _find(sounddevice: Any, name: str | None, present: list[str]) -> Any:
    # ALSA numbers its cards in the order that it finds them, so the number in a name may change at any boot.
    name = name if name is None or name in present else re.sub(r"\s*\(hw:\d+,\d+\)$", "", name)
    try:
        return sounddevice.query_devices(int(name) if name and name.isdecimal() else name, "input")
    except (ValueError, sounddevice.PortAudioError):
        wanted = "no default microphone" if name is None else f"no file and no single microphone named {name!r}"
        _fail(f"There is {wanted}. The microphones are {', '.join(map(repr, present))}.", "Name one with --input.")


def _write_header(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _fail(error: str, hint: str) -> NoReturn:
    _write_header(error=error, hint=hint)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
