"""Events as a file of JSON Lines."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from edgecil_device.event import Event

_TAIL_BYTES = 20_000


class EventLog:
    """JSON Lines. The file and the one before it, which ends in .1, together stay under `most_bytes`."""

    def __init__(self, path: Path, most_bytes: float) -> None:
        self._path, self._half = path, most_bytes / 2

    def latest(self) -> Iterator[Event]:
        """From the end of the file, as far as that can be read."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(self._path.stat().st_size - _TAIL_BYTES, 0))
            for line in file.read(_TAIL_BYTES).splitlines():
                with suppress(msgspec.DecodeError, ValueError):
                    yield msgspec.json.decode(line, type=Event)

    def write(self, event: Event) -> None:
        line = msgspec.json.encode(event.fields()) + b"\n"
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._path.is_file() and self._path.stat().st_size + len(line) > self._half:
            self._path.replace(f"{self._path}.1")
        with self._path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)
                raise OSError(f"the disk of {self._path} is full")
