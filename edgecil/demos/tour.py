"""The starter at work, with no microphone and nothing but the plain install."""

import tempfile
from collections.abc import Callable

import numpy as np

from edgecil.demos import sounds
from edgecil_core.types import Audio
from edgecil_device.model import Model, load


def tour(say: Callable[[str], None] = print) -> None:
    rng = np.random.default_rng(2)
    room = sounds.scene(["alarm", "chime"], rng)
    with tempfile.TemporaryDirectory() as state, load(state=state) as model:
        say(f"1. The starter knows {len(model.labels)} sounds. It listens to a synthesized smoke alarm and a chime.")
        tell_events(model, room, say)
        model.teach("my doorbell", [sounds.scene(["chime"], rng, 3, 0.5) for _ in range(5)])
        say("2. Taught 'my doorbell' from five other chimes, it listens again.")
        tell_events(model, room, say)
    say("With a microphone: edgecil listen, and edgecil teach doorbell --record 3")


def tell_events(model: Model, room: Audio, say: Callable[[str], None]) -> None:
    for event in model.listen(room):
        say(f"   {event.start:4.1f} to {event.end:4.1f} s  {event.label} {event.score:.2f}")
