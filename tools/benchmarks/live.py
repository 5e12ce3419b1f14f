"""The headline: whole processes on a real microphone, in real time, beside a script on the stock YAMNet file."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import edgecil
from edgecil.demos import sounds
from edgecil_core.audio.files import find_audio
from edgecil_core.types import Floats, Seconds
from tools.accuracy import scenes
from tools.benchmarks.timing import report

sys.path.append(str(Path(__file__).parents[2] / "tests"))
import support
from support import parts

SETTLING: Seconds = 12
MEASURED: Seconds = 40


class Usage(NamedTuple):
    """Of a process and all its children."""

    cpu: Seconds
    wakings: int
    megabytes: float


def usage_of(process: int) -> Usage:
    own, cpu, wakings = Path(f"/proc/{process}"), 0.0, 0
    megabytes = int(re.findall(r"VmRSS:\s*(\d+)", (own / "status").read_text())[0]) * 1_024 / 1e6
    children: list[Usage] = []
    for thread in (own / "task").iterdir():
        nanoseconds, _, slices = map(int, (thread / "schedstat").read_text().split())
        cpu, wakings = cpu + nanoseconds / 1e9, wakings + slices
        children += map(usage_of, map(int, (thread / "children").read_text().split()))
    return Usage(*map(sum, zip((cpu, wakings, megabytes), *children, strict=True)))


class LiveBenchmarks:
    def __init__(self, folder: Path, data: Path) -> None:
        self._folder, self._data, self._rng = folder, data, np.random.default_rng(0)

    def live(self) -> None:
        """All hear the same audio at the same time, each from a 48 kHz sound server of its own."""
        for room, audio, most in (("quiet", self._quiet(), 1), ("busy", self._busy(), 1.5)):
            with parts.Mosquitto() as broker, ExitStack() as stack:
                mqtt = f"[mqtt]\nbroker = '{broker.start().address}'"
                rivals: dict[str, Any] = {
                    "the script": self._script,
                    "serve": partial(self._served, settings=""),
                    "serve, with a taught sound and MQTT": partial(self._served, settings=mqtt, taught=True),
                }
                running = {}
                for name, start in rivals.items():
                    server = stack.enter_context(parts.SoundServer())
                    os.environ.update(server.environment)
                    server.start().play(audio)
                    running[name] = stack.enter_context(start(dict(os.environ))), server.process.pid
                time.sleep(SETTLING)
                before = {name: list(map(usage_of, own)) for name, own in running.items()}
                time.sleep(MEASURED)
                after = {name: list(map(usage_of, own)) for name, own in running.items()}
            shares = {
                x: [100 * (b.cpu - a.cpu) / MEASURED for a, b in zip(before[x], after[x], strict=True)] for x in rivals
            }
            for name, (own, of_server) in shares.items():
                is_ours = name != "the script"
                report(f"a {room} room: {name}", own, "% of a core")
                if is_ours:
                    report("  against the script", own / shares["the script"][0], "x", at_most=most)
                report("  its sound server", of_server, "% of a core")
                report("  wakings", (after[name][0].wakings - before[name][0].wakings) / MEASURED, "a second")
                report("  memory", after[name][0].megabytes, "MB", at_most=80 if is_ours else None)

    def _quiet(self) -> Floats:
        """A room's noise, with the hum of a fridge."""
        hum = 0.001 * np.sin(2 * np.pi * 100 / sounds.RATE * np.arange(self._length), dtype=np.float32)
        return scenes.noise(self._length, -1, -60, self._rng) + hum

    def _busy(self) -> Floats:
        """Talk, music and chores at once, without a pause."""
        samples = self._quiet()
        for kind in ("talk", "music", "other"):
            paths = self._rng.permutation(np.array(find_audio(self._data / "home" / "test" / kind)))[:12]
            parts_of_it = [scenes.read(path)[: 10 * sounds.RATE] for path in paths]
            samples += np.resize(np.concatenate([0.02 * x / x.std() for x in parts_of_it]), self._length)
        return samples

    @property
    def _length(self) -> int:
        return round((SETTLING + MEASURED + 20) * sounds.RATE)

    @contextmanager
    def _script(self, env: dict[str, str]) -> Iterator[int]:
        command = [sys.executable, Path(__file__).with_name("yamnet_script.py"), self._data / "yamnet/yamnet.tflite"]
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:  # type: ignore[arg-type]
            yield process.pid
            process.kill()

    @contextmanager
    def _served(self, env: dict[str, Any], settings: str, taught: bool = False) -> Iterator[int]:
        (config := Path(tempfile.mkdtemp(dir=self._folder), "device.toml")).write_text(f"state = '.'\n{settings}")
        if taught:
            edgecil.load(state=config.parent).teach("chime", support.clips("chime", 3))
        with parts.Served(config, "-i", "pulse", env=env) as device:
            yield device.process.pid
            health = device.get("/health")
            if not health["healthy"] or health["sources"]["microphone"]["dropped_seconds"]:
                raise SystemExit(f"The service did not keep up: {health}")
