"""One source's way through the model, and what the page and the sensors show of it."""

import queue
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec
import numpy as np

from edgecil.core.errors import AudioError
from edgecil.core.units import Decibels, Floats, Seconds
from edgecil_device.events import EventRules
from edgecil_device.listening import Heard, Listener
from edgecil_device.runtime import Runtime
from edgecil_device.service.feed import DEAF_SECONDS, Feed, Piece
from edgecil_device.stream import Decision

# A sound that goes on, such as an alarm, is reported once it has lasted this long.
PATIENCE: Seconds = 2
# A label's sensor stays on for this long after its sound.
SENSOR_SECONDS: Seconds = 3
# The page's picture is far too coarse to rebuild speech from.
COLUMN_SECONDS, COLUMNS, ROWS = 0.1, 25, 32
QUIETEST: Decibels = -100


class Notice(msgspec.Struct, frozen=True):
    """An event as receivers get it. `start` and `end` count the source's audio, and `time` is the clock at `start`."""

    label: str
    score: float
    start: Seconds
    end: Seconds
    domain: str
    id: int | None
    ongoing: bool
    time: str
    source: str
    device: str


class Channel:
    def __init__(
        self, feed: Feed, runtime: Runtime, hop: Seconds, device: str, on_event: Callable[[Notice, Heard], None]
    ) -> None:
        self.feed, self._runtime, self._hop, self._device, self._on_event = feed, runtime, hop, device, on_event
        self.latest: Decision | None = None
        self.decisions = 0
        self._listener: Listener | None = None
        self._last = Piece(None, 0, 0, 0)
        self._samples = 0
        self._power, self._steps = 0.0, 0
        self._on_until: dict[str, float] = {}
        self._taps: list[queue.SimpleQueue[Piece]] = []

    def hear(self, piece: Piece, rules: EventRules, choice: str | None) -> None:
        if piece.samples is None or piece.rate != self._last.rate:
            self.finish()
        if piece.samples is None:
            return
        if self._listener is None:
            self._listener = Listener(self._runtime, piece.rate, self._hop, rules, self._note, choice, PATIENCE)
            self._samples = 0
        self._listener.follow(rules, choice)
        self._last, self._samples = piece, self._samples + len(piece.samples)
        for tap in self._taps:
            tap.put(piece)
        self._announce(self._listener.push(piece.samples), self._listener.sounding())

    def finish(self) -> None:
        if listener := self._listener:
            self._listener = None
            self._announce(listener.finish(), [])
            self.latest = None

    def sounding(self) -> set[str]:
        return {label for label, until in self._on_until.copy().items() if until > time.monotonic()}

    def level(self) -> Decibels | None:
        """Of the latest step."""
        return round(max(float(latest.levels[-1]), QUIETEST), 1) if (latest := self.latest) else None

    def mean_level(self) -> Decibels | None:
        """Since the last call."""
        (power, steps), (self._power, self._steps) = (self._power, self._steps), (0, 0)
        return round(max(10 * float(np.log10(power / steps)), QUIETEST), 1) if steps else None

    def picture(self) -> tuple[int, list[list[int]]]:
        """The number of the last column, and the last few columns of levels from 0 to 255, lowest band first."""
        listener, latest = self._listener, self.latest
        if not listener or not latest:
            return 0, []
        frames = round(COLUMN_SECONDS / listener.stream.classifier.front_end.settings.frame_seconds)
        mel = listener.stream.last_frames(COLUMNS * frames)
        power = mel[len(mel) % frames :].reshape(-1, frames, ROWS, mel.shape[1] // ROWS).mean((1, 3))
        levels = np.clip(10 * np.log10(power + 1e-12) + 80, 0, 80) * 255 / 80
        return round(latest.time / COLUMN_SECONDS), levels.astype(int).tolist()

    @contextmanager
    def tapped(self) -> Iterator[tuple[Iterator[Floats], int]]:
        """The audio from now on, and its rate."""
        tap: queue.SimpleQueue[Piece] = queue.SimpleQueue()

        def next_piece() -> Piece:
            try:
                return tap.get(timeout=DEAF_SECONDS)
            except queue.Empty:
                raise AudioError(f"There is no audio from {self.feed.name}.", self.feed.problem or "") from None

        self._taps = [*self._taps, tap]
        try:
            rate = next_piece().rate
            yield (x.samples for x in iter(next_piece, None) if x.samples is not None), rate
        finally:
            self._taps = [x for x in self._taps if x is not tap]

    def _note(self, decision: Decision) -> None:
        self.latest, self.decisions = decision, self.decisions + 1
        self._power, self._steps = self._power + 10 ** (float(decision.levels[-1]) / 10), self._steps + 1

    def _announce(self, heard: list[Heard], sounding: list[str]) -> None:
        for label in (*sounding, *(x.event.label for x in heard)):
            self._on_until[label] = time.monotonic() + SENSOR_SECONDS
        for found in heard:
            event, last = found.event, self._last
            # The listener has not seen what was dropped, nor what came before a break.
            fed, given = (
                self._samples / last.rate,
                last.start + len(() if last.samples is None else last.samples) / last.rate,
            )
            clock = time.time() - (time.monotonic() - last.arrived) - (fed - event.start)
            when = datetime.fromtimestamp(clock).astimezone().isoformat(timespec="milliseconds")
            start, end = (round(x + given - fed, 3) for x in (event.start, event.end))
            fields = event.label, event.score, start, end, event.domain, None, found.ongoing
            self._on_event(Notice(*fields, when, self.feed.name, self._device), found)
