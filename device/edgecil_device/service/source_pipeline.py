"""One source's way through the model, and what the page and the sensors show of it."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from edgecil_core.errors import AudioError
from edgecil_core.types import Decibels, Floats, Seconds
from edgecil_device.bandwidth import is_narrow, narrow_band_warning
from edgecil_device.event import Event
from edgecil_device.listening.listener import Listener
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision, ScoreStream
from edgecil_device.service.hush import Hush
from edgecil_device.service.source_reader import DEAF_SECONDS, Break, SourceReader
from edgecil_device.sources.source import Block
from edgecil_device.watcher import Watcher

# A label's sensor stays on until its sound is over, and for at least this long.
SENSOR_SECONDS: Seconds = 3
# The page's picture is far too coarse to rebuild speech from.
COLUMN_SECONDS, COLUMNS, ROWS = 0.1, 25, 32
QUIETEST: Decibels = -100
# The seconds after a source opens in which its band is judged. In a still room, a recorder's own noise may hide it.
BAND_CHECK_SECONDS = {2**power for power in range(17)}


class SourcePipeline:
    def __init__(self, reader: SourceReader, watcher: Watcher, hop: Seconds, on_event: Callable[[Event], None]) -> None:
        self.reader = reader
        self._watcher, self._hop, self._on_event = watcher, hop, on_event
        self.latest: Decision | None = None
        self.decisions = 0
        self._listener: Listener | None = None
        self._is_narrow = False
        self._power, self._steps = 0.0, 0
        self._on_until: dict[str, float] = {}
        self._taps: list[queue.SimpleQueue[Block]] = []
        self._hush = Hush()
        self._heard: Seconds = 0

    def hear(self, block: Block | Break, rules: EventRules, domain_override: str | None) -> None:
        if isinstance(block, Break) or (self._listener and block.rate != self._listener.rate):
            self.finish()
        if isinstance(block, Break):
            return
        if self._listener is None:
            self._listener = Listener(
                self._watcher, block.rate, self._hop, rules, self._note, domain_override, pace=self.reader.pace
            )
            self._is_narrow = False
        self._listener.follow(rules, domain_override)
        self._heard = block.end
        for tap in self._taps:
            tap.put(block)
        self._announce(self._listener.push(block), self._listener)

    def finish(self) -> None:
        if listener := self._listener:
            self._listener = None
            self._announce(listener.finish(), listener)
            self.latest = None

    def sounding(self) -> set[str]:
        brief = (label for label, until in self._on_until.copy().items() if until > time.monotonic())
        lasting = listener.sounding() if (listener := self._listener) else ()
        return {*brief, *(label for label in lasting if label not in self._hush.held)}

    def condition(self) -> object:
        """All that the sensors and the log show of it, but for its level."""
        return self.reader.problem, self._is_narrow, self.sounding()

    def warning(self) -> str | None:
        """What it will miss, though it is healthy."""
        return narrow_band_warning(self._watcher.active) if self._is_narrow else None

    def level(self) -> Decibels | None:
        """Of the latest step."""
        return round(max(float(latest.levels[-1]), QUIETEST), 1) if (latest := self.latest) else None

    def mean_level(self) -> Decibels | None:
        """Since the last call."""
        power, steps = self._power, self._steps
        self._power, self._steps = 0, 0
        return round(max(10 * float(np.log10(power / steps)), QUIETEST), 1) if steps else None

    def picture(self) -> tuple[int, list[list[int]]]:
        """The number of the last column, and the last few columns of levels from 0 to 255, lowest band first."""
        listener, latest = self._listener, self.latest
        if not listener or not latest:
            return 0, []
        frames = round(COLUMN_SECONDS / listener.stream.active.backbone.front_end.settings.frame_seconds)
        mel = listener.stream.last_frames(COLUMNS * frames)
        power = mel[len(mel) % frames :].reshape(-1, frames, ROWS, mel.shape[1] // ROWS).mean((1, 3))
        levels = np.clip(10 * np.log10(power + 1e-12) + 80, 0, 80) * 255 / 80
        return round(latest.time / COLUMN_SECONDS), levels.astype(int).tolist()

    @contextmanager
    def tapped(self) -> Iterator[tuple[Iterator[Floats], int]]:
        """The audio from now on, and its rate. What is heard meanwhile is not reported."""
        tap: queue.SimpleQueue[Block] = queue.SimpleQueue()

        def next_block() -> Block:
            try:
                return tap.get(timeout=DEAF_SECONDS)
            except queue.Empty:
                raise AudioError(f"There is no audio from {self.reader.name}.", self.reader.problem or "") from None

        self._hush.begin(self._heard)
        self._taps = [*self._taps, tap]
        try:
            rate = next_block().rate
            yield (block.samples for block in iter(next_block, None)), rate
        finally:
            self._taps = [x for x in self._taps if x is not tap]
            self._hush.end(self._heard)

    def _note(self, decision: Decision) -> None:
        self.latest = decision
        self.decisions += 1
        if self._listener and int(decision.time) in BAND_CHECK_SECONDS and not self._is_narrow:
            self._check_band(self._listener.stream)
        self._power += 10 ** (decision.levels.item(-1) / 10)
        self._steps += 1

    def _check_band(self, stream: ScoreStream) -> None:
        front_end = stream.active.backbone.front_end
        self._is_narrow = is_narrow(stream.last_frames(round(1 / front_end.settings.frame_seconds)), front_end)

    def _announce(self, events: list[Event], listener: Listener) -> None:
        for event in self._hush.passed(events, listener.heard_until):
            if event.ongoing:
                self._on_until[event.label] = time.monotonic() + SENSOR_SECONDS
            self._on_event(replace(event, source=self.reader.name))
