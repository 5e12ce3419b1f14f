"""How fast a model decides on this machine, from samples to scores."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from edgecil_core import defaults
from edgecil_core.errors import require_range
from edgecil_core.types import Floats, PathLike, Seconds
from edgecil_device.model import ModelLike, load

_WARM_UP_DECISIONS = 20


class Speed(msgspec.Struct, frozen=True):
    engine: str
    threads: int
    classes: int
    hop: Seconds
    load_ms: float
    # CPU time for each decision: back to back, and with a sleep between decisions, which lets the caches go cold.
    decision_us: float
    paced_decision_us: float
    # Of one core, when paced.
    cpu_share: float


def bench(
    model: ModelLike = None,
    state: PathLike | None = None,
    *,
    hop: Seconds = defaults.HOP,
    seconds: Seconds = defaults.BENCH_SECONDS,
    **options: Any,
) -> Speed:
    """The paced part takes `seconds`. Other keywords go to `load`."""
    require_range("duration", seconds, 0.1, 3_600)
    started = time.perf_counter()
    loaded = load(model, state, **options)
    stream = loaded.stream(hop)
    load_ms = 1e3 * (time.perf_counter() - started)
    hop = stream.hop_steps * stream.step_seconds
    noise = 0.05 * np.random.default_rng(0).standard_normal(
        (_WARM_UP_DECISIONS, round(hop * stream.sample_rate)), np.float32
    )
    warm_up = cpu_microseconds(stream.push, list(noise))
    back_to_back = cpu_microseconds(stream.push, list(noise) * math.ceil(2e5 / warm_up / len(noise)))
    paced = cpu_microseconds(stream.push, [noise[0]] * max(round(seconds / hop), 1), hop)
    return Speed(
        loaded.engine,
        loaded.threads,
        len(loaded.labels),
        round(hop, 3),
        load_ms,
        back_to_back,
        paced,
        paced / 1e6 / hop,
    )


def cpu_microseconds(decide: Callable[[Floats], object], chunks: Sequence[Floats], pause: Seconds = 0) -> float:
    """The mean for each chunk, over every thread of the process. The cost of the pause itself is left out."""
    total = 0.0
    for chunk in chunks:
        if pause:
            time.sleep(pause)
        started = time.process_time()
        decide(chunk)
        total += time.process_time() - started
    return 1e6 * total / len(chunks)
