"""The audio of events, as WAV files. Only a service whose configuration says so writes any."""

import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgecil_core.types import Seconds
from edgecil_device.state.database import explained

_NAME = re.compile(r"(\d+)-until-(\d+)\.wav")


class ClipFile(NamedTuple):
    event: int
    # In seconds since 1970. It is in the file's name, so it still holds once clips are turned off.
    expires: int
    path: Path


class ClipStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def files(self) -> dict[int, ClipFile]:
        """By their event's id, oldest first."""
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(self._folder)  # noqa: PTH208
        found = (ClipFile(int(x[1]), int(x[2]), self._folder / x[0]) for x in map(_NAME.fullmatch, names) if x)
        return {clip.event: clip for clip in sorted(found)}

    def add(self, event: int, wav: bytes, lifetime: Seconds, most_bytes: float) -> None:
        """The oldest make room for it."""
        with explained(self._folder):
            self.tidy(lifetime, most_bytes - len(wav))
            self._folder.mkdir(0o700, exist_ok=True)
            path = self._folder / f"{event}-until-{int(time.time() + lifetime)}.wav"
            path.touch(0o600)
            try:
                path.write_bytes(wav)
            except OSError:
                path.unlink()
                raise

    def tidy(self, lifetime: Seconds, most_bytes: float) -> None:
        """Removes those that have expired, or are past these limits."""
        now, total = time.time(), 0
        for clip in reversed(self.files().values()):
            with suppress(OSError):
                found = clip.path.stat()
                total += found.st_size
                if total > most_bytes or now > min(clip.expires, found.st_mtime + lifetime):
                    clip.path.unlink()

    def remove(self, events: Collection[int] | None = None) -> None:
        """By default all."""
        with explained(self._folder):
            for clip in self.files().values():
                if events is None or clip.event in events:
                    clip.path.unlink(missing_ok=True)
