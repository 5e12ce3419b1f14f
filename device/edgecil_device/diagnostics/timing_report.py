"""How fast edgecil is on this machine, as a text to publish. It names no host, path, microphone or taught sound."""

import os
import platform
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

import numpy as np

from edgecil_core.formats.bundle import Bundle
from edgecil_device.diagnostics.bench import bench
from edgecil_device.engines.choosing import ENGINES, PROCESSOR_INFO
from edgecil_device.model import load

_PACED_SECONDS = 4
_HEADINGS = ("engine", "loading", "a decision", "in real time", "share of a core", "teaching three takes")


def timing_report(bundle: Bundle, engines: Sequence[str]) -> str:
    """In Markdown. It measures on an empty state, so that reports can be compared."""
    system = f"{_system_name()} on {platform.machine()}, Python {platform.python_version()}"
    model = "the starter" if bundle.shipped else f"{bundle.backbone} of {bundle.info.graph.weight_count:,} weights"
    rows = [_HEADINGS, ["---"] * len(_HEADINGS), *(_timings(bundle, engine) for engine in engines)]
    lines = [
        f"# edgecil {version('edgecil')} on {_board()}",
        "",
        f"- System: {system}, {os.cpu_count()} cores",
        f"- Model: {model}",
        "",
        *(f"| {' | '.join(row)} |" for row in rows),
        "",
        "A decision is timed from samples to scores, in CPU time and without resting: first back to back, then in real",
        "time. Capturing the audio is not included.",
    ]
    return "\n".join(lines) + "\n"


def _timings(bundle: Bundle, engine: str) -> list[str]:
    # The thread that watches the state may look at it once more.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        speed = bench(bundle, state, engine=engine, seconds=_PACED_SECONDS)
        model = load(bundle, state, engine=engine)
        seconds = np.arange(3 * model.sample_rate) / model.sample_rate
        beep = 0.1 * np.sin(2 * np.pi * 1_000 * seconds) * (abs(seconds - 1.5) < 0.4)
        takes = list(beep + np.random.default_rng(0).normal(0, 0.001, (3, len(beep))))
        started = time.perf_counter()
        model.teach("a beep for the report", takes)
        teaching = time.perf_counter() - started
    return [
        f"{ENGINES[engine].package} {version(ENGINES[engine].package)}",
        f"{speed.load_ms:.0f} ms",
        f"{speed.decision_us / 1e3:.2f} ms",
        f"{speed.paced_decision_us / 1e3:.2f} ms, every {speed.hop:g} s",
        f"{speed.cpu_share:.2%}",
        f"{teaching:.2f} s",
    ]


def _board() -> str:
    """A Raspberry Pi states its model, and a PC its processor's."""
    with suppress(OSError):
        fields = (line.partition(":") for line in PROCESSOR_INFO.read_text().splitlines())
        stated = {name.strip(): value.strip() for name, _, value in fields}
        return stated.get("Model") or stated.get("model name") or platform.machine()
    return platform.processor() or platform.machine()


def _system_name() -> str:
    with suppress(OSError):
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    return platform.system()
