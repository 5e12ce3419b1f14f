"""Keeps a few seconds of audio around each event. A service does so only where its configuration says so."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edgecil_core.audio.samples import Chunk, at_rate
from edgecil_core.audio.writing import audible_wav
from edgecil_core.errors import StateError
from edgecil_core.types import Seconds
from edgecil_device.event import Event
from edgecil_device.service.config import ClipSettings
from edgecil_device.service.receivers.outbox import Undeliverable
from edgecil_device.sources.source import Block
from edgecil_device.state.clips import ClipStore

RATE = 16_000
LONGEST: Seconds = 10
AROUND: Seconds = 1.5
# Of a sound that took long to alert, the clip holds only this much before the alert.
_BEFORE_ALERT: Seconds = 6
MOST_WAITING = 20
_DAY: Seconds = 86_400


class Clip(NamedTuple):
    event: int
    chunks: list[Chunk]


class ClipCutter:
    """Follows one source, on the thread that hears."""

    def __init__(self, on_clip: Callable[[Clip], None]) -> None:
        self._on_clip = on_clip
        self._blocks: deque[Block] = deque()
        # Of the clips that are not complete, by their event's id.
        self._starts: dict[int, Seconds] = {}

    def add_audio(self, block: Block) -> None:
        """Before its events."""
        self._blocks.append(block)
        for event, start in list(self._starts.items()):
            if block.start >= start + LONGEST:
                self._cut(event, block.start)
        while self._blocks[0].end < block.start - LONGEST - _BEFORE_ALERT:
            self._blocks.popleft()

    def add_event(self, event: Event) -> None:
        if event.id and event.ongoing:
            # An alert may have been held back for long.
            alerted = max(event.alerted, self._blocks[-1].start)
            self._starts[event.id] = max(event.start - AROUND, alerted - _BEFORE_ALERT)
        elif event.id in self._starts:
            self._cut(event.id, event.end + AROUND)

    def _cut(self, event: int, end: Seconds) -> None:
        start = self._starts.pop(event)
        chunks = []
        for block in self._blocks:
            first, last = (max(round((x - block.start) * block.rate), 0) for x in (start, min(end, start + LONGEST)))
            if len(samples := block.samples[first:last]):
                chunks.append(Chunk(samples, block.rate))
        if chunks:
            self._on_clip(Clip(event, chunks))


class ClipKeeper:
    def __init__(self, store: ClipStore, settings: ClipSettings) -> None:
        self._store = store
        # Those that are left from when it was on keep the time that they were given.
        self._limits = (settings.days * _DAY, settings.megabytes * 1e6) if settings.enabled else (np.inf, np.inf)

    def keep(self, clip: Clip) -> None:
        try:
            wav = audible_wav(np.concatenate(list(at_rate(clip.chunks, RATE))), RATE)
            self._store.add(clip.event, wav, *self._limits)
        except StateError as error:
            raise Undeliverable(error.message) from error

    def tidy(self) -> None:
        self._store.tidy(*self._limits)
