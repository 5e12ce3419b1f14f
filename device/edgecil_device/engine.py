"""What runs a model's backbone, and the self-test that every adapter must pass on this machine."""

from typing import Protocol

import numpy as np

from edgecil.core.backbone import BackboneStream
from edgecil.core.bundle import SELF_TEST, Bundle
from edgecil.core.domain import Domain
from edgecil.core.errors import EdgecilError
from edgecil.core.run import Run
from edgecil.core.units import Floats

# Engines and processors round differently. A broken kernel is near 0 dB.
SELF_TEST_DB = 15.0
_SELF_TEST_STEPS = 2


class Engine(Protocol):
    def stream(self, domain: Domain) -> BackboneStream: ...


def engine_for(model: Bundle | Run) -> Engine:
    """A bundle runs in int8, and a run in float."""
    if isinstance(model, Run):
        return model
    from edgecil_device.onnx_engine import OnnxEngine

    return OnnxEngine(model)


def self_test_output(stream: BackboneStream) -> Floats:
    """What a new stream makes of a fixed input. That is a formula, since random numbers may change between NumPys."""
    shape = _SELF_TEST_STEPS * stream.graph.stride, stream.graph.input_size
    return stream.run(np.sin(np.arange(shape[0] * shape[1]) ** 2).reshape(shape).astype(np.float32))[-1].copy()


def require_self_test(engine: Engine, domain: Domain) -> None:
    expected = domain.adapter.get(SELF_TEST)
    if expected is not None and not signal_to_noise(expected, self_test_output(engine.stream(domain))) >= SELF_TEST_DB:
        raise EdgecilError(
            f"The backbone fails its self-test in the domain {domain.info.name!r}.",
            "Install another version of the engine, or export it again.",
        )


def signal_to_noise(expected: Floats, actual: Floats) -> float:
    """In dB."""
    return float(10 * np.log10((np.sum(expected**2) + 1e-12) / (np.sum((expected - actual) ** 2) + 1e-12)))
