"""Checks that this machine can run a model on a microphone. Each failure says what to do."""

import os
import platform
import signal
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np

from edgecil_core.detectors.spectrum import front_end_at
from edgecil_core.errors import EdgecilError
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.starter import NAME, open_model
from edgecil_core.types import Floats, PathLike
from edgecil_device.active_model import ModelChoice
from edgecil_device.bandwidth import HINT, is_narrow, narrow_band_warning
from edgecil_device.diagnostics.bench import bench
from edgecil_device.diagnostics.timing_report import timing_report
from edgecil_device.engines.choosing import ENGINES, fastest_first, is_installed
from edgecil_device.results import save_text
from edgecil_device.sources.microphone import list_microphones
from edgecil_device.sources.opening import kind_of, open_source
from edgecil_device.sources.source import SourceOptions
from edgecil_device.state.store import Store
from edgecil_device.watcher import Watcher

_RATE, _SAMPLES = 16_000, 12_000
DEAD_DB = -90
MOST_CLIPPED = 0.001
# Leaves room for teaching, and for a processor that slows when it is hot.
MOST_CPU_SHARE = 0.7
_SELF_TEST_SECONDS = 120
_SELF_TEST = """import sys
from edgecil_core.errors import EdgecilError
from edgecil_device.model import load
try:
    load(sys.argv[1], sys.argv[2] or None, engine=sys.argv[3]).stream()
except EdgecilError as error:
    sys.exit(str(error))"""


class Check(msgspec.Struct, frozen=True):
    name: str
    # None where it was not tried, or where failing does no harm.
    passed: bool | None
    found: str
    hint: str = ""


def doctor(
    model: PathLike | None = None,
    state: PathLike | None = None,
    input: str | None = None,
    *,
    channel: int | None = None,
    ca_file: str | None = None,
    report: PathLike | None = None,
) -> Iterator[Check]:
    """Tries every microphone, or only `input`. `report` names a new file, for this machine's timings."""
    if report is not None and os.path.lexists(report):
        raise EdgecilError(f"{report} exists.", "Name a new file.")
    options = SourceOptions(channel=channel, ca_file=ca_file)
    yield _system()
    yield from _model(NAME if model is None else model, state, report)
    yield from _microphones(input, options, partial(_narrow_band_warning, model, state))


def _system() -> Check:
    bits = 8 * struct.calcsize("P")
    found = f"{platform.system()} on {platform.machine()}, {bits}-bit Python {platform.python_version()}."
    return Check(
        "system", bits == 64, found, "" if bits == 64 else "Install the 64-bit OS: no engine has a 32-bit build."
    )


def _model(model: PathLike, state: PathLike | None, report: PathLike | None) -> Iterator[Check]:
    try:
        if not isinstance(bundle := open_model(model), Bundle):
            raise EdgecilError(f"{model} is a run.", "Export it, and name the bundle.")
        engines = [_engine(name, model, state) for name in fastest_first(bundle.info.graph) if name in bundle.backbones]
        yield from engines
        if not (working := [check.name for check in engines if check.passed]):
            raise EdgecilError("No engine can run it.", "See above.")
        speed = bench(bundle, state, engine=working[0], seconds=1)
    except EdgecilError as error:
        yield Check("model", False, error.message, error.hint)
        return
    keeps_up = speed.cpu_share < MOST_CPU_SHARE * speed.threads
    found = f"In {working[0]}, a decision every {speed.hop:g} s takes {speed.cpu_share:.1%} of one core."
    yield Check("speed", keeps_up, found, "" if keeps_up else "Use a longer --hop, more --threads, or a smaller model.")
    if report is not None:
        save_text(timing_report(bundle, working), report)
        yield Check("report", True, f"The timings are in {report}.")


def _engine(name: str, model: PathLike, state: PathLike | None) -> Check:
    """In a process of its own, since an instruction that the processor lacks kills the process."""
    package = ENGINES[name].package
    if not is_installed(name):
        return Check(name, None, "It is not installed.", f"`pip install {package}` adds it.")
    command = [sys.executable, "-P", "-c", _SELF_TEST, os.fspath(model), os.fspath(state or ""), name]
    hint = f"Use the other engine with --engine, or install another version of {package}."
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_SELF_TEST_SECONDS)
    except subprocess.TimeoutExpired:
        return Check(name, False, "Its self-test does not end.", hint)
    if result.returncode < 0:
        return Check(name, False, f"It crashes: {signal.strsignal(-result.returncode)}.", hint)
    if result.returncode:
        return Check(name, False, result.stderr.strip().rpartition("\n")[2], hint)
    return Check(name, True, "It passes its self-test.")


def _narrow_band_warning(model: PathLike | None, state: PathLike | None) -> str | None:
    """What is wrong with the model has been said."""
    with suppress(EdgecilError):
        return narrow_band_warning(Watcher(ModelChoice(open_model(model)), Store(state)).active)
    return None


def _microphones(input: str | None, options: SourceOptions, if_narrow: Callable[[], str | None]) -> list[Check]:
    try:
        names = [input] if input else list_microphones()
    except EdgecilError as error:
        return [Check("microphone", False, error.message, error.hint)]
    checks = [check for name in names for check in _microphone(name, options, if_narrow, is_listed=not input)]
    # Machines list inputs that nobody uses. One good microphone is enough.
    if any(check.passed for check in checks):
        return [msgspec.structs.replace(check, passed=check.passed or None) for check in checks]
    return checks


def _microphone(name: str, options: SourceOptions, if_narrow: Callable[[], str | None], is_listed: bool) -> list[Check]:
    """What the user typed is repeated only once it has proved to be a microphone's name."""
    title = f"microphone {name}" if is_listed else kind_of(name)
    samples = np.zeros(0, np.float32)
    try:
        with open_source(name, _RATE, options) as source:
            title = f"microphone {name}" if kind_of(name) == "microphone" else source.name
            for chunk in source.at(_RATE):
                if len(samples := np.concatenate((samples, chunk))) >= _SAMPLES:
                    break
    except EdgecilError as error:
        return [Check(title, False, error.message, error.hint)]
    check, front_end = _judge(title, samples), front_end_at(_RATE)
    if check.passed and is_narrow(front_end.spectrogram(samples), front_end) and (warning := if_narrow()):
        return [check, Check(title, None, warning, HINT)]
    return [check]


def _judge(title: str, samples: Floats) -> Check:
    level = 10 * np.log10(samples.var() + 1e-12)
    clipped = np.mean(np.abs(samples) > 0.99)
    found = f"The level is {level:.0f} dB, and {clipped:.1%} of the samples clip."
    if level < DEAD_DB:
        return Check(title, False, found, "It is silent. Unmute it and raise its gain, as with `alsamixer`.")
    if clipped > MOST_CLIPPED:
        return Check(title, False, found, "Lower its gain, as with `alsamixer`.")
    return Check(title, True, found)
