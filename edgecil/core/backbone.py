"""What a running backbone looks like, and the float one in NumPy that int8 engines are held to."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgecil.core.frontend import FrontEnd
from edgecil.core.graph import BATCH_NORM_EPSILON, INPUT, Add, Conv, Graph
from edgecil.core.units import Arrays, Floats


class BackboneStream(Protocol):
    """One audio stream's pass through a backbone. Each convolution keeps its context and sees new frames only."""

    graph: Graph
    # All that the stream remembers. Callers may copy these, and write them back in place.
    contexts: dict[str, NDArray[Any]]

    def run(self, features: Floats) -> Floats:
        """[steps * stride, input channels] to [steps, output channels]. The result is valid until the next call."""


def fold_batch_norm(conv: Conv, weights: Arrays) -> tuple[Floats, Floats]:
    """A convolution and its batch norm as one kernel [out, in, time] and one bias [out]."""
    norm = f"norms.{conv.name}"
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
    kernel = weights[f"convs.{conv.name}.weight"] * gain[:, None, None]
    return kernel, weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]


class FloatStream:
    def __init__(self, graph: Graph, weights: Arrays) -> None:
        self.graph = graph
        self.contexts: dict[str, NDArray[Any]] = {}
        self._folded: dict[str, tuple[Floats, Floats]] = {}
        for conv in graph.convolutions:
            kernel, bias = fold_batch_norm(conv, weights)
            self._folded[conv.name] = kernel.transpose(2, 1, 0).reshape(-1, conv.channels), bias
            if conv.context > 0:
                self.contexts[conv.name] = np.zeros((conv.context, kernel.shape[1]), np.float32)
        self._tap_means = {tap: np.full(n := graph.frames_per_step(tap), 1 / n, np.float32) for tap in graph.taps}

    def run(self, features: Floats) -> Floats:
        tensors = self.activations(features)
        return np.hstack(
            [mean @ tensors[tap].reshape(-1, len(mean), tensors[tap].shape[1]) for tap, mean in self._tap_means.items()]
        )

    def activations(self, features: Floats) -> dict[str, Floats]:
        """Every tensor of the graph, each [frames, channels]."""
        tensors = {INPUT: features}
        result: Floats
        for operation in self.graph.operations:
            source = tensors[operation.source]
            if isinstance(operation, Add):
                result = source + tensors[operation.shortcut]
            else:
                result = self._convolve(operation, source)
            tensors[operation.name] = np.maximum(result, 0) if isinstance(operation, Add) or operation.relu else result
        return tensors

    def peaks(
        self, front_end: FrontEnd, crops: Iterable[Floats], at_least: Mapping[str, float] = {}
    ) -> dict[str, float]:
        """The magnitude that each tensor stays under on nearly all `crops` of mel power: what int8 must cover."""
        inputs = (front_end.features(crop)[:, : self.graph.input_channels] for crop in crops)
        seen = [{name: np.abs(tensor).max() for name, tensor in self.activations(x).items()} for x in inputs]
        found = {name: float(np.quantile([peaks[name] for peaks in seen], 0.99)) for name in seen[0]}
        return {name: max(peak, at_least.get(name, 1e-3)) for name, peak in found.items()}

    def _convolve(self, conv: Conv, source: Floats) -> Floats:
        frames = len(source) // conv.stride
        if conv.context > 0:
            source = np.concatenate((self.contexts[conv.name], source))
            self.contexts[conv.name][:] = source[-conv.context :]
        else:
            source = np.ascontiguousarray(source[-conv.context :])
        kernel, bias = self._folded[conv.name]
        patches = np.ndarray((frames, len(kernel)), np.float32, source, 0, (conv.stride * source.strides[0], 4))
        return np.ascontiguousarray(patches) @ kernel + bias
