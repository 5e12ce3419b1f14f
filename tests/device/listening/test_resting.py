"""A live stream skips the backbone while the room is still, and its microphone wakes it once a decision."""

import os
import threading
import time
from itertools import pairwise

import numpy as np
import pytest
import soxr

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.channels import Mixer
from edgecil_device.listening.listener import Listener, events_in
from edgecil_device.listening.rules import EventRules
from edgecil_device.sources.source import Block, Pace, Source, read_pcm
from support import beeps, in_room, rng
from support.parts import room

RULES = EventRules(0.4, 0, 2)


@pytest.fixture(params=["starter", "bundle"])
def device(request, state):
    model = edgecil.load(request.getfixturevalue("bundle") if request.param == "bundle" else None, state)
    model.teach("timer", [in_room(beeps(1_000, 0.5, 0.5), seed=seed) for seed in range(3)])
    return model


def hear(model, samples, pace):
    """The timer's alerts, and the share of the decisions that the backbone was spared."""
    decisions = []
    listener = Listener(model.watcher, 16_000, 0.1, RULES, decisions.append, pace=pace)
    chunks = np.array_split(samples, len(samples) // 1_600)
    events = list(events_in(Source("", iter(chunks), 16_000).blocks(), listener))
    alerts = [event.alerted for event in events if event.ongoing and event.label == "timer"]
    return alerts, np.mean([a.embedding is b.embedding for a, b in pairwise(decisions)])


def test_a_faint_sound_and_one_that_rises_slowly_are_heard_as_soon_as_without_resting(device):
    unit = beeps(1_000, 0.5, 0.5, seconds=40) * (sounds.ROOM_LEVEL / 0.05)
    for sound in (unit[:48_000], unit * np.geomspace(0.02, 4, len(unit), dtype=np.float32)):
        samples = room(62)
        samples[20 * 16_000 :][: len(sound)] += sound
        # Which beep is the first to be heard also depends on where the detector's ticks fall, which resting may shift.
        awake = [hear(device, samples[1_600 * shift :], None)[0][0] + shift / 10 for shift in (0, 1)]
        alerts, skipped = hear(device, samples, Pace())
        assert 20 < alerts[0] < max(awake) + 0.33 and skipped > 0.15


def test_a_sound_that_is_taught_while_it_drones_on_wakes_the_stream(state):
    decisions, model, hum = [], edgecil.load(state=state), beeps(700, 1, 0, seconds=3)
    listener = Listener(model.watcher, 16_000, 0.1, EventRules({"*": 1}, 0, 2), decisions.append, pace=Pace())
    blocks = Source("", iter(np.split(np.tile(hum, 16) + room(48), 150)), 16_000).blocks()
    for _ in range(100):
        listener.push(next(blocks))
    assert decisions[-1].embedding is decisions[-2].embedding
    model.teach("fan", [in_room(hum, seed=seed) for seed in range(3)])
    listener.follow(RULES, None)
    assert "fan" in [event.label for event in events_in(blocks, listener)]


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_the_audio_that_a_pace_asks_for_completes_one_decision(rate):
    decisions, pace, given = [], Pace(), 0
    listener = Listener(edgecil.load().watcher, rate, 0.1, RULES, decisions.append, pace=pace)
    samples, counts = soxr.resample(rng().normal(0, 0.1, 480_000).astype(np.float32), 16_000, rate), []
    while given < 25 * rate:
        count = max(round(pace.missing(given / rate) * rate), 1) + int(rng(given).integers(rate // 20))
        listener.push(Block(samples[given : given + count], rate, given / rate, 0))
        given += count
        counts.append(len(decisions))
        assert given / rate - 0.32 * len(decisions) < 0.1
    assert counts == list(range(len(counts)))


def test_a_paced_pipe_loses_nothing_and_comes_in_whole_steps():
    samples, (reading, writing), pace = room(1.25), os.pipe(), Pace()
    pace.follow(0.3, 0.3)

    def speak():
        for piece in np.split(samples, 25):
            os.write(writing, piece.tobytes())
            time.sleep(0.05)
        os.close(writing)

    threading.Thread(target=speak).start()
    chunks = list(read_pcm(reading, np.float32, 1, Mixer("it", 16_000, centred=False), 30, pace))
    os.close(reading)
    assert np.array_equal(np.concatenate(chunks), samples) and len(chunks) <= 6
