"""What resting in a still room costs: faint and slowly rising sounds, heard with and without it.

python -m tools.accuracy.resting SHARED train|test

SHARED holds scenes.py and data/. Settings are chosen on `train`.
"""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, pairwise
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from edgecil.cli.output import table
from edgecil.demos.sounds import RATE
from edgecil_core import defaults
from edgecil_core.audio.samples import in_blocks
from edgecil_core.types import Decibels, Floats, Seconds
from edgecil_device.listening.listener import Listener, events_in
from edgecil_device.listening.rules import EventRules
from edgecil_device.listening.stream import Decision
from edgecil_device.model import Model
from edgecil_device.sources.source import Pace, Source
from tools.accuracy import scenes
from tools.accuracy.taught import Home

ROOM: Decibels = -55
ONSET: Seconds = 8
RISE: Seconds = 40
_EACH = 8
_STEP = 5_120


def hear(model: Model, samples: Floats, rests: bool) -> tuple[dict[str, Seconds], float]:
    """Each label's first alert, and the share of the steps that were skipped."""
    decisions: list[Decision] = []
    rules = EventRules(defaults.THRESHOLD, defaults.HOLD, defaults.COOLDOWN)
    listener = Listener(model.watcher, RATE, defaults.HOP, rules, decisions.append, pace=Pace() if rests else None)
    events = list(events_in(Source("", in_blocks([samples], _STEP), RATE).blocks(), listener))
    skipped = np.mean([a.embedding is b.embedding for a, b in pairwise(decisions)])
    return {event.label: event.alerted for event in reversed(events)}, float(skipped)


def trials(home: Home, above: Decibels | None) -> Iterator[tuple[str, Floats]]:
    """A sound this far above the room's noise. With None it repeats, and rises from 25 dB under it to 15 dB over."""
    known, slopes = home.by_folder("known"), cycle((-2, -1, 0))
    played = [(label, own[i % len(own)]) for label, own in known.items() for i in range(_EACH)]
    played += [(label, home.later(label)) for label in home.sounds for _ in range(_EACH // 2)]
    for label, sound in played:
        sound = home.maker.at_level(home.maker.in_the_room(sound, home.rng), ROOM + (above or 0))
        if above is None:
            sound = np.resize(sound, length := round(RISE * RATE)) * 10 ** (np.linspace(-25, 15, length) / 20)
        start = round((ONSET + home.rng.random()) * RATE)
        samples = scenes.noise(start + len(sound) + 2 * RATE, next(slopes), ROOM, home.rng)
        samples[start : start + len(sound)] += sound
        yield label, samples


def main(shared: Path, half: str) -> None:
    logging.getLogger("edgecil").setLevel(logging.ERROR)
    lines = [["above the room's noise", "trials", "found awake", "resting", "sooner", "later", "mean delay added"]]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        home = Home(shared, half, scratch)
        model = home.device(list(home.sounds))
        for above in (15, 5, 0, -5, -10, None):
            pairs = [
                [hear(model, x, rests)[0].get(label) for rests in (False, True)] for label, x in trials(home, above)
            ]
            added = np.array([resting - awake for awake, resting in pairs if awake and resting])
            found = (sum(x is not None for x in column) for column in zip(*pairs, strict=True))
            counts = len(pairs), *found, sum(added < 0), sum(added > 0)
            lines.append(["rising" if above is None else f"{above} dB", *map(str, counts), f"{added.mean():.3f} s"])
        print(table(lines))
        rooms = {f"noise of slope {x}": scenes.noise(300 * RATE, x, ROOM, home.rng) for x in (0, -1, -2)}
        for name, samples in rooms.items():
            print(f"{name}: {hear(model, samples, True)[1]:.0%} of the steps are skipped")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
