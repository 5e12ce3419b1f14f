"""One source's samples in, events out."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core.audio import Resampler
from edgecil.core.errors import AudioError, EdgecilError
from edgecil.core.units import Floats, Seconds
from edgecil_device.events import Event, EventDetector, EventRules, Sound
from edgecil_device.runtime import Runtime
from edgecil_device.state import State
from edgecil_device.stream import Decision, ScoreStream

logger = logging.getLogger("edgecil")


class Heard(NamedTuple):
    """An event, with what correcting it needs."""

    event: Event
    ongoing: bool
    state: State
    space: str
    embedding: Floats


class Listener:
    """Takes samples at `rate`. A sound is reported when it is over, or once it has lasted `patience`."""

    def __init__(
        self,
        runtime: Runtime,
        rate: int,
        hop: Seconds,
        rules: EventRules,
        on_decision: Callable[[Decision], None] | None = None,
        choice: str | None = None,
        patience: Seconds | None = None,
    ) -> None:
        self._runtime, self._rate, self._hop, self._rules = runtime, rate, hop, rules
        self._on_decision, self._patience = on_decision, patience
        # A bundle of another shape starts from the last window, so that a sound in it is not cut in two.
        self._tail: deque[Floats] = deque()
        self._tail_samples = self._samples = 0
        self._reported_until: dict[str, Seconds] = {}
        self._start(choice)

    def follow(self, rules: EventRules, choice: str | None) -> None:
        if rules is not self._rules:
            self._rules = rules
            self._detector.follow(rules)
        self.stream.choice = choice

    def push(self, chunk: Floats) -> list[Heard]:
        self._samples += len(chunk)
        self._tail_samples += len(chunk)
        self._tail.append(chunk)
        while self._tail_samples - len(self._tail[0]) >= self.stream.window_seconds * self._rate:
            self._tail_samples -= len(self._tail.popleft())
        heard = self._hear(self._resampler.push(chunk))
        if self.stream.outdated:
            heard += (last := self.finish())
            self._reported_until = {x.event.label: x.event.end for x in last}
            tail = np.concatenate(self._tail)[-round(self.stream.window_seconds * self._rate) :]
            self._start(self.stream.choice, replayed=len(tail))
            heard += self._hear(self._resampler.push(tail))
        return heard

    def finish(self) -> list[Heard]:
        heard = self._hear(self._resampler.finish())
        sounds = [x for decision in self.stream.drain() for x in self._detector.push(decision, past_the_end=True)]
        return heard + self._report([*sounds, *self._detector.finish()])

    def sounding(self) -> list[str]:
        """The labels that were reported early, and still go on."""
        return [sound.label for sound in self._detector.lasting(0) if sound.announced]

    def _start(self, choice: str | None, replayed: int = 0) -> None:
        stream = self.stream = ScoreStream(self._runtime, self._hop, choice)
        self._resampler, self._offset = (
            Resampler(self._rate, stream.sample_rate),
            (self._samples - replayed) / self._rate,
        )
        overlapping = stream.classifier.model.multi_label
        self._detector = EventDetector(self._rules, stream.step_seconds, stream.window_steps, overlapping)

    def _hear(self, samples: Floats) -> list[Heard]:
        heard = []
        for decision in self.stream.push(samples):
            if self._on_decision:
                self._on_decision(decision)
            heard += self._report(self._detector.push(decision))
            if self._patience is not None:
                heard += self._report(self._detector.lasting(self._patience), ongoing=True)
        return heard

    def _report(self, sounds: list[Sound], ongoing: bool = False) -> list[Heard]:
        heard, now = [], self._samples / self._rate
        for sound in sounds:
            start, end = (
                round(min(self._offset + x * self.stream.step_seconds, now), 3) for x in (sound.start, sound.end)
            )
            if not sound.announced and start >= self._reported_until.get(sound.label, 0):
                event, state = (
                    Event(sound.label, sound.score, start, end, sound.domain),
                    self.stream.classifier.memory.state,
                )
                heard.append(Heard(event, ongoing, state, sound.space, sound.embedding))
            sound.announced = True
        return heard


class EventKeeper:
    """Stores events for correcting. A full or read-only disk must not stop detection."""

    def __init__(self) -> None:
        self._warned = False

    def keep(self, heard: Heard) -> Event:
        try:
            number = heard.state.add_event(heard.event.label, heard.event.score, heard.space, heard.embedding)
        except EdgecilError as error:
            if not self._warned:
                logger.warning("Events cannot be stored for correcting. %s", error)
            self._warned = True
            return heard.event
        return msgspec.structs.replace(heard.event, id=number)


def events_in(chunks: Iterable[Floats], listener: Listener) -> Iterator[Event]:
    """However the audio ends, the sound that was going on is still reported."""
    keeper = EventKeeper()
    try:
        for chunk in chunks:
            yield from map(keeper.keep, listener.push(chunk))
    except (KeyboardInterrupt, AudioError):
        yield from map(keeper.keep, listener.finish())
        raise
    yield from map(keeper.keep, listener.finish())
