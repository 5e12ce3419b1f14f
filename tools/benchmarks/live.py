"""The headline: whole processes on a real microphone, in real time, beside a script on the stock YAMNet file."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import edgecil
import support
from edgecil.demos import sounds
from edgecil_core.audio.files import find_audio
from edgecil_core.types import Floats, Seconds
from support import parts
from tools.accuracy import scenes
from tools.benchmarks.timing import report

SETTLING: Seconds = 12
MEASURED: Seconds = 40
SCRIPT = "the script"
# Starts a listener on the sound server that the environment names, and gives its process.
Rival = Callable[[], AbstractContextManager[int]]


class Usage(NamedTuple):
    """Of a process and all its children."""

    cpu: Seconds
    wakings: int
    # Resident. A library that two of them share counts twice.
    megabytes: float


def usage_of(process: int) -> Usage:
    own, cpu, wakings = Path(f"/proc/{process}"), 0.0, 0
    megabytes = int(re.findall(r"VmRSS:\s*(\d+)", (own / "status").read_text())[0]) * 1_024 / 1e6
    for thread in (own / "task").iterdir():
        nanoseconds, _, slices = map(int, (thread / "schedstat").read_text().split())
        cpu, wakings = cpu + nanoseconds / 1e9, wakings + slices
    children = map(usage_of, parts.children_of(process))
    return Usage(*map(sum, zip((cpu, wakings, megabytes), *children, strict=True)))


class LiveBenchmarks:
    def __init__(self, folder: Path, data: Path) -> None:
        self._folder, self._data, self._rng = folder, data, np.random.default_rng(0)

    def live(self) -> None:
        """All hear the same audio at the same time, each from a 48 kHz sound server of its own."""
        with parts.Mosquitto() as broker:
            rivals: dict[str, Rival] = {
                SCRIPT: self._script,
                "serve": self._served,
                "with a taught sound, MQTT, a page once": partial(self._served, broker=broker.start().address),
                "through arecord": partial(self._served, through_alsa=True),
                "through PortAudio": partial(self._served, through_alsa=True, has_arecord=False),
            }
            for room, audio, most in (("quiet", self._quiet(), 1), ("busy", self._busy(), 1.5)):
                usages = _race(rivals, audio)
                for name, (own, of_server) in usages.items():
                    report(f"a {room} room: {name}", 100 * own.cpu / MEASURED, "% of a core")
                    if name != SCRIPT:
                        report("  against the script", own.cpu / usages[SCRIPT][0].cpu, "x", at_most=most)
                    report("  its sound server", 100 * of_server.cpu / MEASURED, "% of a core")
                    report("  wakings", own.wakings / MEASURED, "a second")
                    report("  memory", own.megabytes, "MB", at_most=None if name == SCRIPT else 80)

    def _quiet(self) -> Floats:
        """A room's noise, with the hum of a fridge."""
        length = round((SETTLING + MEASURED + 20) * sounds.RATE)
        hum = 0.001 * np.sin(2 * np.pi * 100 / sounds.RATE * np.arange(length), dtype=np.float32)
        return scenes.noise(length, -1, -60, self._rng) + hum

    def _busy(self) -> Floats:
        """Talk, music and chores at once, without a pause."""
        samples = self._quiet()
        for kind in ("talk", "music", "other"):
            paths = self._rng.permutation(np.array(find_audio(self._data / "home" / "test" / kind)))[:12]
            recordings = [scenes.read(path)[: 10 * sounds.RATE] for path in paths]
            samples += np.resize(np.concatenate([0.02 * x / x.std() for x in recordings]), len(samples))
        return samples

    @contextmanager
    def _script(self) -> Iterator[int]:
        script, model = Path(__file__).with_name("yamnet_script.py"), self._data / "yamnet/yamnet.tflite"
        quiet = subprocess.DEVNULL
        with subprocess.Popen([sys.executable, script, model], stdout=quiet, stderr=quiet) as process:
            try:
                yield process.pid
            finally:
                process.kill()

    @contextmanager
    def _served(self, broker: str | None = None, through_alsa: bool = False, has_arecord: bool = True) -> Iterator[int]:
        config = Path(tempfile.mkdtemp(dir=self._folder), "device.toml")
        config.write_text("state = '.'\n" + (f"[mqtt]\nbroker = '{broker}'" if broker else ""))
        if broker:
            edgecil.load(state=config.parent).teach("chime", support.clips("chime", 3))
        if through_alsa:
            Path.home().joinpath(".asoundrc").touch()
        environment = dict(os.environ)
        if not has_arecord:
            (config.parent / "arecord").symlink_to("/bin/false")
            environment["PATH"] = f"{config.parent}:{environment['PATH']}"
        with parts.Served(config, "-i", "pulse", env=environment) as device:
            if broker:
                device.get("/api/status")
            yield device.process.pid
            health = device.get("/health")
            if not health["healthy"] or health["sources"]["microphone"]["dropped_seconds"]:
                raise SystemExit(f"The service did not keep up: {health}")


def _race(rivals: dict[str, Rival], audio: Floats) -> dict[str, list[Usage]]:
    """What each uses while it is measured, and what its sound server does."""
    with ExitStack() as stack:
        stack.callback(os.environ.update, HOME=os.environ["HOME"])
        running = {}
        for name, start in rivals.items():
            server = stack.enter_context(parts.SoundServer())
            os.environ.update(server.environment)
            server.start().play(audio)
            running[name] = stack.enter_context(start()), server.process.pid
        time.sleep(SETTLING)
        before = {process: usage_of(process) for own in running.values() for process in own}
        time.sleep(MEASURED)

        def since_before(process: int) -> Usage:
            now = usage_of(process)
            return Usage(now.cpu - before[process].cpu, now.wakings - before[process].wakings, now.megabytes)

        return {name: list(map(since_before, own)) for name, own in running.items()}
