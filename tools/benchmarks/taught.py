"""What taught sounds cost, and how soon they are told."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

import edgecil
import support
from edgecil.demos import sounds
from edgecil.importing.synthetic import random_sound
from edgecil_core.types import Floats
from support import parts
from tools.accuracy.scenes import read
from tools.benchmarks.timing import race, report

SOUNDS = 50
_TIMED = """import sys, time, edgecil
load, (model, state, *takes) = edgecil.load, sys.argv[1:]
started = time.perf_counter()
loaded = load(model, state)
if takes:
    started = time.perf_counter()
    loaded.teach("new", takes)
else:
    loaded.stream()
print(time.perf_counter() - started)"""


class TaughtBenchmarks:
    def __init__(self, folder: Path, data: Path, models: Mapping[str, Callable[[], str]]) -> None:
        self._folder, self._data, self._models = folder, data, models
        self._rng = np.random.default_rng(0)

    def taught(self) -> None:
        """Three takes of each. Teaching and loading are the first thing that a new process does."""
        made = [self._takes(0.2 * random_sound(self._rng, sounds.RATE)[: 2 * sounds.RATE]) for _ in range(SOUNDS + 1)]
        files = [str(sounds.write_wav(self._folder / f"take{i}.wav", take)) for i, take in enumerate(made.pop())]
        for name, model in ((name, get()) for name, get in self._models.items()):
            full = edgecil.load(model, state := self._new())
            for number, takes in enumerate(made):
                full.teach(str(number), takes)
            report(f"{name}: teaching", _in_a_new_process(model, self._new(), *files), "s", at_most=0.5)
            report(f"  loading {SOUNDS} sounds", _in_a_new_process(model, state), "s", at_most=0.3)
            streams = {"none": edgecil.load(model, self._new()).stream(), "all": full.stream()}
            hop = round(streams["none"].step_seconds * sounds.RATE)
            room = sounds.scene(["alarm", "knock"] * 4, self._rng)
            audio = list(room[: len(room) // hop * hop].reshape(-1, hop))
            for title, chunks, pause in (("a decision", audio, 0.0), ("the same, paced", audio[:8], hop / sounds.RATE)):
                pushes = {key: stream.push for key, stream in streams.items()}
                none, many = race(pushes, dict.fromkeys(streams, chunks), 5 if pause else 15, pause).values()
                report(f"  {title}, {many:.0f} against {none:.0f} µs with none", many / none, "x", at_most=1.2)
            report("  teaching beside them", _in_a_new_process(model, state, *files), "s", at_most=1)

    def alerting(self) -> None:
        """From a real sound's start at a PulseAudio source, as a second recorder sees it, to an MQTT subscriber."""
        model = edgecil.load(state=(state := self._new()))
        played = {x.name: read(min(x.iterdir())) for x in sorted((self._data / "home/test/taught").iterdir())}
        played = {name: _trimmed(samples) for name, samples in played.items()}
        for name, samples in played.items():
            model.teach(name, self._takes(samples))
        with (
            parts.SoundServer() as sound,
            parts.Mosquitto() as broker,
            parts.Subscriber(broker.start().port) as listener,
        ):
            os.environ.update(PULSE_SERVER=sound.environment["PULSE_SERVER"])
            sound.start().play(parts.room(400))
            lines = (
                "state = '.'",
                "labels = ['dog']",
                "[source]",
                "input = 'pulse'",
                "[mqtt]",
                f"broker = '{broker.address}'",
            )
            (config := Path(state, "device.toml")).write_text("\n".join(lines))
            with parts.Served(config) as device:
                parts.wait_until(lambda: device.get("/health")["healthy"])
                delays = []
                for name, samples in list(played.items()) * 3:
                    started = _onset_at_the_source(partial(sound.play, samples))
                    time.sleep(7.5 + self._rng.random() / 3)
                    events = [listener.events.get() for _ in range(listener.events.qsize())]
                    delays += [event["received"] - started for event in events if event["label"] == name][:1]
        report(
            f"from a sound's start to MQTT, median of {len(delays)} in {3 * len(played)}",
            float(np.median(delays)),
            "s",
            at_most=0.6,
        )
        report("  the slowest", max(delays), "s")

    def _takes(self, sound: Floats) -> list[Floats]:
        return [support.in_room(sound, seed=seed, before=1) for seed in range(3)]

    def _new(self) -> str:
        return tempfile.mkdtemp(dir=self._folder)


def _in_a_new_process(*arguments: str) -> float:
    return float(
        subprocess.check_output(
            [sys.executable, "-c", _TIMED, *arguments], env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        )
    )


def _trimmed(samples: Floats) -> Floats:
    first = int(np.argmax(np.abs(samples) > np.abs(samples).max() / 10))
    return samples[first:][: 4 * sounds.RATE] * np.float32(0.3 / np.abs(samples).max())


def _onset_at_the_source(play: Callable[[], object]) -> float:
    command = ["parec", "--raw", "--format=float32le", "--channels=1", "--rate=16000", "--latency-msec=10"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=0) as recorder:
        assert recorder.stdout
        recorder.stdout.read(640)
        play()
        while np.abs(np.frombuffer(recorder.stdout.read(640), np.float32)).max() < 0.02:
            pass
        onset = time.perf_counter()
        recorder.kill()
    return onset
