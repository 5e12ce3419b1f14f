"""Events as a file of JSON Lines."""

import sys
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
        self._earlier = Path(f"{path}.1")

    def latest(self) -> Iterator[Event]:
        """From the end of the file."""
        return _events_in(self._path, _TAIL_BYTES)

    def all(self) -> Iterator[Event]:
        for path in (self._earlier, self._path):
            yield from _events_in(path, sys.maxsize)

    def write(self, event: Event) -> None:
        line = msgspec.json.encode(event.fields()) + b"\n"
        self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if self._path.is_file() and self._path.stat().st_size + len(line) > self._half:
            self._path.replace(self._earlier)
        with self._path.open("ab", buffering=0) as file:
            if (written := file.write(line)) < len(line):
                file.truncate(file.tell() - written)
                raise OSError(f"the disk of {self._path} is full")


def _events_in(path: Path, last_bytes: int) -> Iterator[Event]:
    """As far as it can be read."""
    with suppress(OSError), path.open("rb") as file:
        # A log may be a device, which has no end.
        if size := path.stat().st_size:
            file.seek(max(size - last_bytes, 0))
            for line in file:
                with suppress(msgspec.DecodeError, ValueError):
                    yield msgspec.json.decode(line, type=Event)
