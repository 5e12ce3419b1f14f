"""The listening loop: a source in, events out."""

import logging
from collections.abc import Callable, Iterable, Iterator

from edgecil.core.errors import AudioError, EdgecilError
from edgecil.core.units import Floats
from edgecil_device.events import Event, EventDetector, EventRules, Sound
from edgecil_device.state import State
from edgecil_device.stream import Decision, ScoreStream

logger = logging.getLogger("edgecil")


class Listener:
    def __init__(self, stream: ScoreStream, rules: EventRules, state: State) -> None:
        self._stream, self._state = stream, state
        self._detector = EventDetector(rules, stream.step_seconds, stream.window_steps)
        self._samples = 0
        self._warned = False

    def events(self, chunks: Iterable[Floats], on_decision: Callable[[Decision], None] | None) -> Iterator[Event]:
        """However the audio ends, the sound that was going on is still reported."""
        try:
            for chunk in chunks:
                self._samples += len(chunk)
                for decision in self._stream.push(chunk):
                    if on_decision:
                        on_decision(decision)
                    yield from map(self._report, self._detector.push(decision))
        except (KeyboardInterrupt, AudioError):
            yield from self._finish()
            raise
        yield from self._finish()

    def _finish(self) -> Iterator[Event]:
        sounds = [x for decision in self._stream.drain() for x in self._detector.push(decision, past_the_end=True)]
        return map(self._report, [*sounds, *self._detector.finish()])

    def _report(self, sound: Sound) -> Event:
        heard = self._samples / self._stream.sample_rate
        start, end = (round(min(step * self._stream.step_seconds, heard), 3) for step in (sound.start, sound.end))
        return Event(sound.label, sound.score, start, end, sound.domain, self._store(sound))

    def _store(self, sound: Sound) -> int | None:
        try:
            return self._state.add_event(sound.label, sound.score, sound.space, sound.embedding)
        except EdgecilError as error:
            # A full or read-only disk must not stop detection.
            if not self._warned:
                logger.warning("Events cannot be stored for correcting. %s", error)
            self._warned = True
            return None
