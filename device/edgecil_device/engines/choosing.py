"""What runs a model's backbone, and the self-test that every adapter must pass on this machine."""

import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Protocol

from edgecil_core.domains.domain import Domain
from edgecil_core.errors import EdgecilError, require_choice, require_range
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_core.network.backbone import BackboneStream
from edgecil_core.network.graph import Graph


class Engine(Protocol):
    def stream(self, domain: Domain) -> BackboneStream: ...


class _Runtime(NamedTuple):
    package: str
    module: str


# The one that is usually faster comes first.
ENGINES = {"tflite": _Runtime("ai-edge-litert", "ai_edge_litert"), "onnx": _Runtime("onnxruntime", "onnxruntime")}
PROCESSOR_INFO = Path("/proc/cpuinfo")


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
    possible = [engine] if engine else [name for name in fastest_first(model.info.graph) if name in model.backbones]
    if not (installed := next(filter(is_installed, possible), None)):
        raise EdgecilError(
            f"The {possible[0]} engine is not installed.", f"Run `pip install {ENGINES[possible[0]].package}`."
        )
    return installed


def fastest_first(graph: Graph) -> list[str]:
    """On x86 without VNNI, LiteRT takes nearly twice as long. Only a large backbone repays ONNX Runtime's start."""
    return ["onnx", "tflite"] if graph.is_large and _is_x86_without_vnni() else list(ENGINES)


def _is_x86_without_vnni() -> bool:
    with suppress(OSError):
        features = PROCESSOR_INFO.read_bytes()
        return b" sse2" in features and b"_vnni" not in features
    return False


def choose_threads(graph: Graph, threads: int | None) -> int:
    """A small backbone's step is over before a second thread would wake. A large one leaves half the cores free."""
    if threads is not None:
        require_range("number of threads", threads, 1, 256)
        return threads
    return min(max((os.cpu_count() or 1) // 2, 1), 4) if graph.is_large else 1


def engine_for(model: Bundle | Run, engine: str | None = None, threads: int | None = None) -> Engine:
    """A bundle runs in int8, and a run in float."""
    name = choose_engine(model, engine)
    threads = choose_threads(model.info.graph, threads)
    if isinstance(model, Run):
        return model
    if name == "tflite":
        from edgecil_device.engines.tflite_engine import TfliteEngine

        return TfliteEngine(model, threads)
    from edgecil_device.engines.onnx_engine import OnnxEngine

    return OnnxEngine(model, threads)
