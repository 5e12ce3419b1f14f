"""Keeps one source open, knows whether it is delivering, and holds its audio until the worker comes."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

from edgecil_core.errors import EdgecilError
from edgecil_core.types import Floats, Seconds
from edgecil_device.service.config import SourceSettings
from edgecil_device.sources.opening import kind_of, open_source
from edgecil_device.sources.source import LONGEST_BLOCK, Block, Pace

# A source that gives nothing, or nothing but one value, for this long is unhealthy.
DEAF_SECONDS: Seconds = 3
RETRY_SECONDS: Seconds = 1
# A microphone that has given only zeros for this long is opened afresh.
REOPEN_SECONDS: Seconds = 30
# Audio that has waited longer for the worker is dropped, so that delay cannot grow.
MOST_DELAY: Seconds = 2
# A pipe or a file may be faster than real time. It is made to wait once this much is held.
MOST_HELD: Seconds = 5

logger = logging.getLogger("edgecil")


class Break(NamedTuple):
    """Where the source broke off."""

    start: Seconds
    arrived: float


class SourceReader:
    def __init__(self, name: str, settings: SourceSettings, model_rate: int, has_work: threading.Event) -> None:
        self.name, self._settings, self._model_rate, self._has_work = name, settings, model_rate, has_work
        self.seconds: Seconds = 0
        self.dropped: Seconds = 0
        self.failures = 0
        self.pace = Pace()
        self._held: deque[Block | Break] = deque()
        self._room = threading.Condition()
        self._failure: str | None = "It has given no audio yet."
        self._arrived = self._varied = 0.0

    @property
    def problem(self) -> str | None:
        now = time.monotonic()
        if self._failure or now - self._arrived > DEAF_SECONDS:
            return self._failure or "It has stopped giving audio."
        return "It gives nothing but zeros. It may be muted." if now - self._varied > DEAF_SECONDS else None

    @property
    def has_more(self) -> bool:
        return bool(self._held)

    def run(self, stopping: threading.Event) -> None:
        comes_back = kind_of(self._settings.input) in ("microphone", "camera")
        while not stopping.is_set():
            try:
                has_ended = self._read(stopping)
                comes_back = comes_back and not has_ended
                failure = self.problem if comes_back else "Its audio has ended."
            except (EdgecilError, OSError) as error:
                failure = str(error)
            if not self._failure:
                self.failures += 1
            self._failure = failure
            self._put(Break(self.seconds, time.monotonic()))
            if not comes_back or stopping.wait(RETRY_SECONDS):
                return

    def take(self) -> Block | Break | None:
        with self._room:
            self._drop_stale()
            self._room.notify()
            return self._held.popleft() if self._held else None

    def _read(self, stopping: threading.Event) -> bool:
        """Whether its audio came to an end."""
        settings = self._settings
        self.pace.start = self.seconds
        with open_source(settings.input, self._model_rate, settings, self.pace, reads_steadily=True) as source:
            opened = time.monotonic()
            is_microphone = kind_of(settings.input) == "microphone"
            # One that was all zeros before has to prove itself.
            self._varied = self._varied or opened
            logger.log(logging.DEBUG if self.seconds else logging.INFO, "Listening to %s.", source.name)
            for block in source.blocks(self.seconds):
                self._arrived, self._failure = block.arrived, None
                if _varies(block.samples):
                    # It may have done so only at its start.
                    self._varied = block.arrived - min(block.end - block.start, LONGEST_BLOCK)
                self._put(block)
                if stopping.is_set() or (is_microphone and block.arrived - max(self._varied, opened) > REOPEN_SECONDS):
                    return False
        return True

    def _put(self, item: Block | Break) -> None:
        with self._room:
            while self._held and self.seconds - self._held[0].start > MOST_HELD:
                self._room.wait(0.1)
                self._drop_stale()
            if isinstance(item, Block):
                # The time that a fast source was made to wait is no delay.
                self._held.append(item._replace(arrived=time.monotonic()))
                self.seconds = item.end
            elif not (self._held and isinstance(self._held[-1], Break)):
                self._held.append(item)
        self._has_work.set()

    def _drop_stale(self) -> None:
        while self._held and time.monotonic() - self._held[0].arrived > MOST_DELAY:
            if isinstance(oldest := self._held.popleft(), Block):
                self.dropped += oldest.end - oldest.start


def _varies(samples: Floats) -> bool:
    return samples[0] != samples[-1] or samples.max() != samples.min()
