"""How the benchmarks measure and report."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from edgecil_core.types import Floats
from edgecil_device.diagnostics.bench import cpu_microseconds

Decide = Callable[[Floats], object]
EDGECIL = "runpy.run_module('edgecil')"
PEER = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import peers; "


def report(name: str, value: float, unit: str, at_least: float | None = None, at_most: float | None = None) -> None:
    target = at_least or at_most
    met = (at_least or 0) <= value <= (at_most or np.inf)
    verdict = f"  target {'≥' if at_least else '≤'} {target:g}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{name:58}{value:10.2f} {unit}{verdict}", flush=True)


def race(
    deciders: Mapping[str, Decide], chunks: Mapping[str, list[Floats]], rounds: int, pause: float = 0
) -> dict[str, float]:
    """The median CPU time in µs. They take turns, so a busy machine slows all alike."""
    times = [[cpu_microseconds(x, chunks[name], pause) for name, x in deciders.items()] for _ in range(rounds + 1)]
    return dict(zip(deciders, np.median(times[1:], 0).tolist(), strict=True))


def peak_megabytes(arguments: list[str], stdin: object = None) -> float:
    """Of a new Python. It reports for itself, since a child's rusage starts from its parent's."""
    code = "import atexit, runpy; atexit.register(lambda: print(open('/proc/self/status').read())); " + arguments[0]
    output = subprocess.run([sys.executable, "-c", code, *arguments[1:]], stdin=stdin, capture_output=True, check=True)  # type: ignore[call-overload]
    return int(output.stdout.rpartition(b"VmHWM:")[2].split()[0]) / 1024


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started
