"""What runs a model's backbone, and the self-test that every adapter must pass on this machine."""

import os
from importlib.util import find_spec
from typing import NamedTuple, Protocol

import numpy as np

from edgecil.core.backbone import BackboneStream
from edgecil.core.bundle import SELF_TEST, Bundle
from edgecil.core.domain import Domain
from edgecil.core.errors import EdgecilError, require_choice, require_range
from edgecil.core.graph import Graph
from edgecil.core.run import Run
from edgecil.core.units import Floats

# Engines and processors round differently. A broken kernel is near 0 dB.
SELF_TEST_DB = 15.0
_SELF_TEST_STEPS = 2


class Engine(Protocol):
    def stream(self, domain: Domain) -> BackboneStream: ...


class _Runtime(NamedTuple):
    package: str
    module: str


# The faster first.
ENGINES = {"tflite": _Runtime("ai-edge-litert", "ai_edge_litert"), "onnx": _Runtime("onnxruntime", "onnxruntime")}


def is_installed(engine: str) -> bool:
    return find_spec(ENGINES[engine].module) is not None


def choose_engine(model: Bundle | Run, engine: str | None) -> str:
    if isinstance(model, Run):
        if engine:
            raise EdgecilError(f"A run has no {engine} file.", "Export it, and name the bundle.")
        return "float"
    if engine is not None:
        require_choice("engine", engine, ENGINES)
        if engine not in model.backbones:
            raise EdgecilError(f"The bundle has no {engine} file.", f"Export it with --format {engine}.")
    possible = [engine] if engine else [name for name in ENGINES if name in model.backbones]
    if not (installed := next(filter(is_installed, possible), None)):
        raise EdgecilError(
            f"The {possible[0]} engine is not installed.", f"Run `pip install {ENGINES[possible[0]].package}`."
        )
    return installed


def choose_threads(graph: Graph, threads: int | None) -> int:
    """A small backbone's step is over before a second thread would wake. A large one leaves half the cores free."""
    if threads is not None:
        require_range("number of threads", threads, 1, 256)
        return threads
    return min(max((os.cpu_count() or 1) // 2, 1), 4) if graph.is_large else 1


def engine_for(model: Bundle | Run, engine: str | None = None, threads: int | None = None) -> Engine:
    """A bundle runs in int8, and a run in float."""
    name, threads = choose_engine(model, engine), choose_threads(model.info.graph, threads)
    if isinstance(model, Run):
        return model
    if name == "tflite":
        from edgecil_device.tflite_engine import TfliteEngine

        return TfliteEngine(model, threads)
    from edgecil_device.onnx_engine import OnnxEngine

    return OnnxEngine(model, threads)


def probe_input(frames: int, graph: Graph) -> Floats:
    """A formula, since random numbers may change between NumPys."""
    return np.sin(np.arange(frames * graph.input_size) ** 2).reshape(frames, -1).astype(np.float32)


def self_test_output(stream: BackboneStream) -> Floats:
    """What a new stream makes of a fixed input."""
    return stream.run(probe_input(_SELF_TEST_STEPS * stream.graph.stride, stream.graph))[-1].copy()


def require_self_test(engine: Engine, domain: Domain) -> None:
    expected = domain.adapter.get(SELF_TEST)
    if expected is not None and not signal_to_noise(expected, self_test_output(engine.stream(domain))) >= SELF_TEST_DB:
        raise EdgecilError(
            f"The backbone fails its self-test in the domain {domain.info.name!r}.",
            "Try the other engine with --engine, or export it again.",
        )


def signal_to_noise(expected: Floats, actual: Floats) -> float:
    """In dB."""
    return float(10 * np.log10((np.sum(expected**2) + 1e-12) / (np.sum((expected - actual) ** 2) + 1e-12)))
