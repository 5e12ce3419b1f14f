"""Helpers that several test files share."""

import json
import os
import queue
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from scipy import signal

from edgecil.demos import sounds
from edgecil_core.formats.run import Run
from edgecil_core.formats.starter import open_model

ROOT = Path(__file__).parents[2]
TRAINED = ["alarm", "buzzer", "knock", "siren"]
COMMAND = [sys.executable, "-m", "edgecil"]


def need(present, reason):
    """Skips on a developer's machine. CI sets everything up, so there a missing part is a failure."""
    if not present:
        (pytest.fail if os.environ.get("EDGECIL_TEST_ALL") else pytest.skip)(reason)


def rng(seed=0):
    return np.random.default_rng(seed)


def clip(name, seed=100):
    return sounds.scene([name], rng(seed), 3, 0.5)


def clips(name, count=5, seed=200):
    return [clip(name, seed + index) for index in range(count)]


def muffled(samples, seed=0):
    """As heard through a wall, in a room with a hum."""
    hum = signal.lfilter(*signal.butter(1, 300, fs=sounds.RATE), rng(seed).normal(0, 0.05, len(samples)))
    return (signal.lfilter(*signal.butter(2, 500, fs=sounds.RATE), samples) + hum).astype(np.float32)


def write_muffled(folder, names, count, seed=300):
    for name in names:
        for index in range(count):
            sounds.write_wav(folder / name / f"{index}.wav", muffled(clip(name, seed + index), seed + index))
    return folder


def write_scene(path, names, hear=lambda samples: samples, seed=0):
    """A sound every 9 s, and a label track with its first second."""
    sounds.write_wav(path, hear(sounds.scene(names, rng(seed), 9)))
    path.with_suffix(".txt").write_text("".join(f"{2 + 9 * i}\t{3 + 9 * i}\t{x}\n" for i, x in enumerate(names)))
    return path


def scores_of(model, samples):
    return np.array(list(model.classify(samples).scores.values()))


def cli(*arguments, code=0, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, timeout=300, **options)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert "Traceback" not in result.stderr and "leaked" not in result.stderr
    assert result.returncode == code, result.stderr
    return result


def json_lines(*arguments, **options):
    return [json.loads(line) for line in cli(*arguments, "--json", **options).stdout.splitlines()]


class Running:
    """A command that is left running, with its output read line by line."""

    def __init__(self, *arguments, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=pipe, stderr=pipe, **options)
        self._out, self._errors = self._follow(self.process.stdout), self._follow(self.process.stderr)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def next_json(self):
        return json.loads(self._out.get(timeout=40))

    def wait_for(self, text):
        while text not in (line := self._errors.get(timeout=40)):
            assert line, f"it ended before printing {text!r}"
        return line

    @staticmethod
    def _follow(pipe):
        lines = queue.Queue()

        def read():
            with pipe:
                for line in pipe:
                    lines.put(line.decode())
            lines.put("")

        threading.Thread(target=read, daemon=True).start()
        return lines


def beeps(hertz, on, off, seconds=3):
    time = np.arange(round(seconds * sounds.RATE)) / sounds.RATE
    return (0.05 * np.sin(2 * np.pi * hertz * time) * (time % (on + off) < on)).astype(np.float32)


def in_room(*together, seed=0, before=2):
    """They start at once, in a quiet room."""
    start = round(before * sounds.RATE)
    samples = sounds.ROOM_LEVEL * rng(seed).standard_normal(2 * start + max(map(len, together)), np.float32)
    for sound in together:
        samples[start : start + len(sound)] += sound
    return samples


def labels(model, samples, among=None, **rules):
    return [x.label for x in model.listen(samples, **rules) if among is None or x.label in among]


def over(programme, sound, starts, below=0):
    """`below` is in dB. Gives the audio, with that sound at each of those seconds."""
    samples = programme * sound[np.abs(sound) > 1e-4].std() / 10 ** (below / 20)
    for start in starts:
        samples[start * 16_000 :][: len(sound)] += sound
    return samples.astype(np.float32)


def without_detectors(model):
    """A run or a bundle as `--no-detectors` makes it. What is added to such a run takes far less time."""
    model = open_model(model)
    model = replace(model, domains={name: domain.with_detectors(None) for name, domain in model.domains.items()})
    if not isinstance(model, Run):
        return model
    recipe = msgspec.structs.replace(model.info.recipe, detectors=False)
    return replace(model, info=msgspec.structs.replace(model.info, recipe=recipe))
