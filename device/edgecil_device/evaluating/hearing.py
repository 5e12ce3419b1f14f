"""One recording through the listening path."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgecil_core.audio.files import long_file
from edgecil_core.datasets.recordings import Recording, Sound
from edgecil_core.evaluation.events import Heard, Spans
from edgecil_core.progress import track_seconds
from edgecil_core.types import Floats, Integers, Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.evaluating import spool
from edgecil_device.evaluating.sweep import Shape, Sweep
from edgecil_device.listening.detector import Vote
from edgecil_device.listening.listener import Listener
from edgecil_device.listening.rules import EventRules
from edgecil_device.sources.opening import open_source
from edgecil_device.sources.source import Block, SourceOptions
from edgecil_device.watcher import Frozen

_VOTES_AT_ONCE = 256


class Hearing(NamedTuple):
    seconds: Seconds
    events: list[Heard]
    # Those of the recording's that start within it.
    sounds: list[Sound]
    # As `Sweep.counts` gives them.
    sweep: Integers | None


@dataclass(frozen=True)
class Ear:
    active: ActiveModel
    rules: EventRules
    hop: Seconds
    sweeps: bool

    @property
    def shape(self) -> Shape:
        graph, settings = self.active.backbone.graph, self.active.backbone.front_end.settings
        step_seconds = graph.stride * settings.frame_hop / settings.sample_rate
        return Shape(self.active.labels, step_seconds, graph.window, self.active.stored.rule.overlapping)

    def hear(self, recording: Recording, spool_path: Path | None, progress: bool) -> Hearing:
        """With a sweep, the scores can be kept at `spool_path`."""
        votes = _Votes(self.shape, self.rules, spool_path) if self.sweeps else None
        rate = self.active.backbone.front_end.settings.sample_rate
        listener = Listener(Frozen(self.active), rate, self.hop, self.rules, on_vote=votes.add if votes else None)
        events, seconds = [], 0.0
        with open_source(Path(recording.path), rate, SourceOptions(channel=recording.channel)) as source:
            for block in _with_bar(source.blocks(), recording.path) if progress else source.blocks():
                events += [Heard(x.label, x.start, x.end, x.alerted, x.score) for x in listener.push(block)]
                seconds = block.end
        events += [Heard(x.label, x.start, x.end, x.alerted, x.score) for x in listener.finish()]
        sounds = [sound for sound in recording.sounds if sound.start <= seconds]
        return Hearing(seconds, events, sounds, votes.finish(sounds) if votes else None)


class _Votes:
    """Hands the detector's votes on in blocks."""

    def __init__(self, shape: Shape, rules: EventRules, spool_path: Path | None) -> None:
        self._sweep, self._spool_path = Sweep(shape, rules), spool_path
        self._numbers = {label: number for number, label in enumerate(shape.labels)}
        self._waiting: list[Vote] = []

    def add(self, vote: Vote) -> None:
        waiting = self._waiting
        if waiting and (len(waiting) == _VOTES_AT_ONCE or vote.decision.labels is not waiting[0].decision.labels):
            self._hand_on()
        self._waiting.append(vote)

    def finish(self, sounds: list[Sound]) -> Integers:
        self._hand_on()
        return self._sweep.counts(Spans.of((x for x in sounds if x.label in self._numbers), self._numbers))

    def _hand_on(self) -> None:
        votes, self._waiting = self._waiting, []
        # A domain may lack some labels.
        scores: Floats = np.zeros((len(votes), len(self._numbers)), np.float32)
        scores[:, [self._numbers[label] for label in votes[0].decision.labels]] = [x.decision.scores for x in votes]
        self._sweep.add(votes, scores)
        if self._spool_path:
            spool.append(self._spool_path, votes, scores)


def _with_bar(blocks: Iterable[Block], path: str) -> Iterable[Block]:
    from edgecil_core.audio.decoding import duration

    if not (long := long_file(path)):
        return blocks
    return track_seconds(blocks, "listening", lambda block: block.end - block.start, duration(long))
