"""Runs a bundle's int8 backbone in ONNX Runtime."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from edgecil.core.bundle import NEXT, OUTPUT, Bundle, BundleInfo
from edgecil.core.errors import EdgecilError
from edgecil.core.graph import INPUT
from edgecil.core.units import Floats

# Processors round differently in the last bit. A broken kernel is near 0 dB.
SELF_TEST_DB = 20.0


class OnnxEngine:
    """One copy of the weights, shared by any number of streams."""

    def __init__(self, bundle: Bundle) -> None:
        options = onnxruntime.SessionOptions()
        # A step is over before a second thread would wake.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(bundle.onnx, options, ["CPUExecutionProvider"])
        self._info = bundle.info
        test = bundle.self_test
        if test and not signal_to_noise(test[OUTPUT], self.stream().run(test[INPUT])) >= SELF_TEST_DB:
            raise EdgecilError(
                f"The backbone fails its self-test in onnxruntime {onnxruntime.__version__}.",
                "Install another version of onnxruntime, or export the bundle again.",
            )

    def stream(self) -> "OnnxStream":
        return OnnxStream(self._session, self._info)


class OnnxStream:
    """Its buffers stay bound to the session and the contexts are updated in place, so a step copies almost nothing."""

    def __init__(self, session: onnxruntime.InferenceSession, info: BundleInfo) -> None:
        self.graph = info.graph
        self._session, self._binding = session, session.io_binding()
        self._features: Floats = np.empty(0, np.float32)
        self._taps = self._features
        self.contexts: dict[str, NDArray[Any]] = {}
        for port in session.get_inputs():
            if port.name != INPUT:
                context = self.contexts[port.name] = np.full(port.shape, info.context_zeros[port.name], np.uint8)
                self._bind(port.name, context, port.name + NEXT, context)

    def run(self, features: Floats) -> Floats:
        if len(features) != len(self._features):
            self._features = np.empty(features.shape, np.float32)
            self._taps = np.empty((len(features) // self.graph.stride, self.graph.output_channels), np.float32)
            self._bind(INPUT, self._features, OUTPUT, self._taps)
        self._features[:] = features
        self._session.run_with_iobinding(self._binding)
        return self._taps

    def _bind(self, input_name: str, source: NDArray[Any], output_name: str, target: NDArray[Any]) -> None:
        self._binding.bind_input(input_name, "cpu", 0, source.dtype, source.shape, source.ctypes.data)
        self._binding.bind_output(output_name, "cpu", 0, target.dtype, target.shape, target.ctypes.data)


def signal_to_noise(expected: Floats, actual: Floats) -> float:
    """In dB."""
    return float(10 * np.log10((np.sum(expected**2) + 1e-12) / (np.sum((expected - actual) ** 2) + 1e-12)))
