"""One source's blocks in, events out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from edgecil_core.audio.samples import Resampler
from edgecil_core.errors import AudioError
from edgecil_core.types import Floats, Seconds
from edgecil_device.event import Event, clock_time
from edgecil_device.listening.detector import EventDetector, OnVote
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision, ScoreStream
from edgecil_device.sources.source import Block
from edgecil_device.watcher import Frozen, Watcher

OnDecision = Callable[[Decision], None]


class _Hearing:
    """Audio through one shape of model, from sample `start` of what the listener was given."""

    def __init__(self, stream: ScoreStream, detector: EventDetector, rate: int, start: int) -> None:
        self.stream, self.detector, self.start = stream, detector, start
        self._resampler = Resampler(rate, stream.sample_rate)

    def push(self, samples: Floats, on_decision: OnDecision | None) -> list[Event]:
        return self._hear(self._resampler.push(samples), on_decision)

    def finish(self, on_decision: OnDecision | None) -> list[Event]:
        events = self._hear(self._resampler.finish(), on_decision)
        for decision in self.stream.drain():
            events += self.detector.push(decision, past_the_end=True)
        return events + self.detector.finish()

    def _hear(self, samples: Floats, on_decision: OnDecision | None) -> list[Event]:
        events = []
        for decision in self.stream.push(samples):
            if on_decision:
                on_decision(decision)
            events += self.detector.push(decision)
        return events


class Listener:
    """Takes blocks at `rate`. A sound is reported when it is over, or with `early` as soon as it can be.

    A bundle of another shape hears one window beside the old one before it takes over, so no sound is cut in two.
    """

    def __init__(
        self,
        watcher: Watcher | Frozen,
        rate: int,
        hop: Seconds,
        rules: EventRules,
        on_decision: OnDecision | None = None,
        domain_override: str | None = None,
        early: bool = False,
        on_vote: OnVote | None = None,
    ) -> None:
        self.rate = rate
        self._watcher, self._hop, self._rules = watcher, hop, rules
        self._on_decision, self._early, self._on_vote = on_decision, early, on_vote
        self._samples = 0
        self._block: Block | None = None
        self._hearing = self._start(domain_override)
        self._successor: _Hearing | None = None
        self._reported_until: dict[str, Seconds] = {}

    @property
    def stream(self) -> ScoreStream:
        return self._hearing.stream

    def sounding(self) -> list[str]:
        return self._hearing.detector.sounding()

    def follow(self, rules: EventRules, domain_override: str | None) -> None:
        for hearing in filter(None, (self._hearing, self._successor)):
            hearing.stream.domain_override = domain_override
            if rules is not self._rules:
                hearing.detector.follow(rules)
        self._rules = rules

    def push(self, block: Block) -> list[Event]:
        samples, events = block.samples, []
        heard_before, self._block = self._samples, block
        self._samples += len(samples)
        if successor := self._successor:
            shared = successor.start + round(self.stream.window_seconds * self.rate) - heard_before
            # Nothing has left its window yet, so it has no event to give.
            successor.push(samples[:shared], None)
            if shared <= len(samples):
                events = self._stamped(self._hearing.push(samples[:shared], self._on_decision)) + self.finish()
                self._reported_until = {event.label: event.end for event in events}
                self._hearing, self._successor, samples = successor, None, samples[shared:]
        events += self._stamped(self._hearing.push(samples, self._on_decision))
        if self.stream.outdated and not self._successor:
            self._successor = self._start(self.stream.domain_override)
        return events

    def finish(self) -> list[Event]:
        return self._stamped(self._hearing.finish(self._on_decision))

    def _start(self, domain_override: str | None) -> _Hearing:
        stream = ScoreStream(self._watcher, self._hop, domain_override)
        overlapping = stream.active.stored.rule.overlapping
        detector = EventDetector(
            self._rules, stream.step_seconds, stream.window_steps, overlapping, self._early, self._on_vote
        )
        return _Hearing(stream, detector, self.rate, self._samples)

    def _stamped(self, events: list[Event]) -> list[Event]:
        """On the source's clock, which also counts audio that was dropped, or came before a break."""
        if not (events and (block := self._block)):
            return []
        zero = block.end - (self._samples - self._hearing.start) / self.rate
        stamped = []
        for event in events:
            moments = (event.start, event.end, event.alerted)
            start, end, alerted = (round(min(max(zero + x, 0), block.end), 3) for x in moments)
            if start >= self._reported_until.get(event.label, 0):
                time, revision = clock_time(block.clock_at(start)), self.stream.active.revision
                stamped.append(replace(event, start=start, end=end, alerted=alerted, time=time, revision=revision))
        return stamped


def events_in(blocks: Iterable[Block], listener: Listener) -> Iterator[Event]:
    """However the audio ends, the sound that was going on is still reported."""
    try:
        for block in blocks:
            yield from listener.push(block)
    except (KeyboardInterrupt, AudioError):
        yield from listener.finish()
        raise
    yield from listener.finish()
