"""The test that every adapter must pass on this machine."""

import numpy as np

from edgecil_core.domains.domain import Domain
from edgecil_core.errors import EdgecilError
from edgecil_core.formats.bundle import SELF_TEST
from edgecil_core.network.backbone import BackboneStream
from edgecil_core.network.graph import Graph
from edgecil_core.types import Floats

# Engines and processors round differently. A broken kernel is near 0 dB.
SELF_TEST_DB = 15.0
_SELF_TEST_STEPS = 2


def probe_input(frames: int, graph: Graph) -> Floats:
    """A formula, since random numbers may change between NumPys."""
    return np.sin(np.arange(frames * graph.input_size) ** 2).reshape(frames, -1).astype(np.float32)


def self_test_output(stream: BackboneStream) -> Floats:
    """What a new stream makes of a fixed input."""
    return stream.run(probe_input(_SELF_TEST_STEPS * stream.graph.stride, stream.graph))[-1].copy()


def require_self_test(stream: BackboneStream, domain: Domain) -> None:
    if (expected := domain.adapter.get(SELF_TEST)) is None:
        return
    actual = self_test_output(stream)
    # An output of zeros has no ratio.
    if not (np.array_equal(expected, actual) or signal_to_noise(expected, actual) >= SELF_TEST_DB):
        raise EdgecilError(
            f"The backbone fails its self-test in the domain {domain.info.name!r}.",
            "Try the other engine with --engine, or export it again.",
        )


def signal_to_noise(expected: Floats, actual: Floats) -> float:
    """In dB."""
    return float(10 * np.log10((np.sum(expected**2) + 1e-12) / (np.sum((expected - actual) ** 2) + 1e-12)))
