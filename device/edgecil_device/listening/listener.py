"""One source's blocks in, events out."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from edgecil_core.audio.samples import Resampler
from edgecil_core.errors import AudioError
from edgecil_core.types import Floats, Seconds
from edgecil_device.event import Event, clock_time
from edgecil_device.listening.events import EventMaker
from edgecil_device.listening.evidence import Evidence, Witness
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision, ScoreStream
from edgecil_device.sources.source import Block, Pace
from edgecil_device.watcher import Frozen, Watcher

OnDecision = Callable[[Decision], None]
OnEvidence = Callable[[list[str], list[Evidence]], None]


class _Hearing:
    """Audio through one shape of model, from sample `start` of what the listener was given."""

    def __init__(
        self, stream: ScoreStream, rules: EventRules, rate: int, start: int, on_evidence: OnEvidence | None
    ) -> None:
        self.stream, self.start, self._on_evidence = stream, start, on_evidence
        self.events = EventMaker(rules, stream.window_seconds)
        self._witness = Witness(stream.step_seconds, stream.window_steps)
        self._resampler = Resampler(rate, stream.sample_rate)

    @cached_property
    def first_seconds(self) -> Seconds:
        """The audio after which its first decision is sure to have come."""
        return self.stream.first_seconds + self._resampler.most_lag()

    def push(self, samples: Floats, on_decision: OnDecision | None) -> list[Event]:
        return self._judge(self.stream.push(self._resampler.push(samples)), on_decision)

    def finish(self, on_decision: OnDecision | None) -> list[Event]:
        events = self._judge(self.stream.push(self._resampler.finish()), on_decision)
        return events + self._judge(self.stream.drain(), None, past_the_end=True) + self.events.finish()

    def _judge(
        self, decisions: list[Decision], on_decision: OnDecision | None, past_the_end: bool = False
    ) -> list[Event]:
        events = []
        for decision in decisions:
            if on_decision:
                on_decision(decision)
            evidence = self._witness.evidence(decision, past_the_end)
            if self._on_evidence:
                self._on_evidence(decision.labels, evidence)
            events += self.events.push(decision, evidence)
        self.stream.may_rest = self.events.is_idle
        return events


class Listener:
    """Takes blocks at `rate`. Each sound is reported twice: with `ongoing` at its alert, and then when it is over.

    A bundle of another shape hears one window beside the old one before it takes over, so no sound is cut in two.
    With a `pace`, the audio is live: the listener says there when it next needs some, and rests in a still room.
    """

    def __init__(
        self,
        watcher: Watcher | Frozen,
        rate: int,
        hop: Seconds,
        rules: EventRules,
        on_decision: OnDecision | None = None,
        domain_override: str | None = None,
        on_evidence: OnEvidence | None = None,
        pace: Pace | None = None,
    ) -> None:
        self.rate, self._pace = rate, pace
        self._watcher, self._hop, self._rules = watcher, hop, rules
        self._on_decision, self._on_evidence = on_decision, on_evidence
        self._samples = 0
        self._block: Block | None = None
        self._hearing = self._start(domain_override)
        self._successor: _Hearing | None = None
        self._successors_events: list[Event] = []
        self._reported_until: dict[str, Seconds] = {}
        # Of the sounds that have alerted and not ended, by label.
        self._alerts: dict[str, Event] = {}

    @property
    def stream(self) -> ScoreStream:
        return self._hearing.stream

    def sounding(self) -> list[str]:
        return list(self._alerts)

    def heard_until(self, label: str) -> Seconds:
        return self._zero() + self._hearing.events.heard_until(label)

    def follow(self, rules: EventRules, domain_override: str | None) -> None:
        for hearing in filter(None, (self._hearing, self._successor)):
            hearing.stream.domain_override = domain_override
            if rules is not self._rules:
                hearing.events.follow(rules)
        self._rules = rules

    def push(self, block: Block) -> list[Event]:
        samples, events = block.samples, []
        heard_before, self._block = self._samples, block
        self._samples += len(samples)
        if successor := self._successor:
            shared = successor.start + round(self.stream.window_seconds * self.rate) - heard_before
            self._successors_events += successor.push(samples[:shared], None)
            if shared <= len(samples):
                events = self._stamped(self._hearing.push(samples[:shared], self._on_decision)) + self.finish()
                self._reported_until = {event.label: event.end for event in events}
                self._hearing, self._successor, samples = successor, None, samples[shared:]
                events += self._stamped(self._successors_events)
                self._successors_events = []
        events += self._stamped(self._hearing.push(samples, self._on_decision))
        if self.stream.outdated and not self._successor:
            self._successor = self._start(self.stream.domain_override)
        if self._pace:
            self._pace.follow(self._zero() + self._hearing.first_seconds, self.stream.hop_seconds)
        return events

    def finish(self) -> list[Event]:
        return self._stamped(self._hearing.finish(self._on_decision))

    def _start(self, domain_override: str | None) -> _Hearing:
        stream = ScoreStream(self._watcher, self._hop, domain_override, rests=self._pace is not None)
        return _Hearing(stream, self._rules, self.rate, self._samples, self._on_evidence)

    def _zero(self) -> Seconds:
        """The hearing's start on the source's clock, which also counts audio that was dropped, or before a break."""
        return self._block.end - (self._samples - self._hearing.start) / self.rate if self._block else 0

    def _stamped(self, events: list[Event]) -> list[Event]:
        if not (events and (block := self._block)):
            return []
        zero = self._zero()
        stamped = []
        for event in events:
            moments = (event.start, event.end, event.alerted)
            start, end, alerted = (round(min(max(zero + x, 0), block.end), 3) for x in moments)
            if event.ongoing and start >= self._reported_until.get(event.label, 0):
                time, revision = clock_time(block.clock_at(start)), self.stream.active.revision
                self._alerts[event.label] = replace(
                    event, start=start, end=end, alerted=alerted, time=time, revision=revision
                )
                stamped.append(self._alerts[event.label])
            elif not event.ongoing and (alert := self._alerts.pop(event.label, None)):
                as_alerted = {name: getattr(alert, name) for name in ("start", "alerted", "time", "revision")}
                stamped.append(replace(event, end=max(end, alert.end), **as_alerted))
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
