"""One recording through the listening path."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgecil_core.audio.files import long_file
from edgecil_core.datasets.recordings import Recording, Sound
from edgecil_core.evaluation.events import Heard, Spans
from edgecil_core.progress import track_seconds
from edgecil_core.types import Integers, Seconds
from edgecil_device.active_model import ActiveModel
from edgecil_device.evaluating.sweep import Sweep
from edgecil_device.event import Event
from edgecil_device.listening.listener import Listener
from edgecil_device.listening.rules import EventRules
from edgecil_device.sources.opening import open_source
from edgecil_device.sources.source import Block, SourceOptions
from edgecil_device.watcher import Frozen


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

    def hear(self, recording: Recording, progress: bool) -> Hearing:
        backbone, labels = self.active.backbone, self.active.labels
        sweep = Sweep(labels, self.rules, backbone.window_seconds) if self.sweeps else None
        rate, events, seconds = backbone.front_end.settings.sample_rate, list[Heard](), 0.0
        listener = Listener(Frozen(self.active), rate, self.hop, self.rules, on_evidence=sweep.add if sweep else None)
        with open_source(Path(recording.path), rate, SourceOptions(channel=recording.channel)) as source:
            for block in _with_bar(source.blocks(), recording.path) if progress else source.blocks():
                events += _ended(listener.push(block))
                seconds = block.end
        events += _ended(listener.finish())
        sounds = [sound for sound in recording.sounds if sound.start <= seconds]
        numbers = {label: number for number, label in enumerate(labels)}
        spans = Spans.of((sound for sound in sounds if sound.label in numbers), numbers)
        return Hearing(seconds, events, sounds, sweep.counts(spans) if sweep else None)


def _ended(events: list[Event]) -> list[Heard]:
    return [Heard(x.label, x.start, x.end, x.alerted, x.score) for x in events if not x.ongoing]


def _with_bar(blocks: Iterable[Block], path: str) -> Iterable[Block]:
    from edgecil_core.audio.decoding import duration

    if not (long := long_file(path)):
        return blocks
    return track_seconds(blocks, "listening", lambda block: block.end - block.start, duration(long))
