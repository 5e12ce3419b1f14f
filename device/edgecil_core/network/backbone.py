"""What a running backbone looks like, and the float one in NumPy that int8 engines are held to."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.graph import BATCH_NORM_EPSILON, INPUT, Add, Conv, Graph, Pool
from edgecil_core.types import Arrays, Floats


class BackboneStream(Protocol):
    """One audio stream's pass through a backbone. Each convolution keeps its context and sees new frames only."""

    graph: Graph
    # All that the stream remembers. Callers may copy these, and write them back in place.
    contexts: dict[str, NDArray[Any]]

    def run(self, features: Floats) -> Floats:
        """[steps * stride, input size] to [steps, output channels]. The result is valid until the next call.

        A graph with patches takes all the frames as one patch, and gives one row.
        """


class PatchStream:
    """Makes a stream of a backbone that takes patches."""

    def __init__(self, backbone: BackboneStream) -> None:
        self.graph, self._backbone = backbone.graph, backbone
        self._frames, self._hop = self.graph.call_frames, self.graph.stride
        self._overlap = np.zeros((self._frames - self._hop, self.graph.input_size), np.float32)
        self.contexts: dict[str, NDArray[Any]] = {INPUT: self._overlap}

    def run(self, features: Floats) -> Floats:
        joined = np.concatenate((self._overlap, features))
        self._overlap[:] = joined[len(features) :]
        if len(joined) == self._frames:
            return self._backbone.run(joined)
        return run_patches(self._backbone, joined, self._frames, self._hop)


def run_patches(backbone: BackboneStream, features: Floats, frames: int, hop: int) -> Floats:
    rows = np.empty(((len(features) - frames) // hop + 1, backbone.graph.output_channels), np.float32)
    last = b""
    for step in range(len(rows)):
        patch = np.ascontiguousarray(features[step * hop :][:frames])
        # Silence, such as pads a short clip, gives the same patch again and again.
        content = patch.tobytes()
        rows[step] = rows[step - 1] if content == last else backbone.run(patch)
        last = content
    return rows


def fold_batch_norm(name: str, weights: Arrays) -> tuple[Floats, Floats]:
    """A batch norm as a gain and a bias for each channel."""
    gain = weights[f"norms.{name}.weight"] / np.sqrt(weights[f"norms.{name}.running_var"] + BATCH_NORM_EPSILON)
    return gain, weights[f"norms.{name}.bias"] - gain * weights[f"norms.{name}.running_mean"]


class FloatStream:
    def __init__(self, graph: Graph, weights: Arrays) -> None:
        self.graph = graph
        self.contexts: dict[str, NDArray[Any]] = {
            conv.name: np.zeros(graph.context_shape(conv), np.float32) for conv in graph.stateful
        }
        self._input_norm = fold_batch_norm(INPUT, weights) if graph.input_norm else None
        self._folded: dict[str, tuple[Floats, Floats]] = {}
        for conv in graph.convolutions:
            gain, bias = fold_batch_norm(conv.name, weights)
            kernel = weights[f"convs.{conv.name}.weight"].transpose(2, 3, 1, 0).reshape(-1, conv.channels)
            self._folded[conv.name] = kernel * gain, bias
        self._tap_means = {tap: np.full(n := graph.cells_per_step(tap), 1 / n, np.float32) for tap in graph.taps}

    def run(self, features: Floats) -> Floats:
        tensors = self.activations(features)
        if self.graph.patch:
            peak = [tensors[self.graph.taps[-1]].mean(1).max(0)] if self.graph.has_peak else []
            return np.hstack([tensors[tap].mean((0, 1)) for tap in self.graph.taps] + peak)[None]
        return np.hstack(
            [mean @ tensors[tap].reshape(-1, len(mean), tensors[tap].shape[2]) for tap, mean in self._tap_means.items()]
        )

    def activations(self, features: Floats) -> dict[str, Floats]:
        """Every tensor of the graph."""
        if self._input_norm:
            features = features * self._input_norm[0] + self._input_norm[1]
        tensors = {INPUT: features.reshape(len(features), self.graph.input_bands, -1)}
        for op in self.graph.operations:
            source = tensors[op.source]
            if isinstance(op, Add):
                tensors[op.name] = np.maximum(source + tensors[op.shortcut], 0)
            elif isinstance(op, Pool):
                corners = np.ndindex(op.stride, op.stride)
                source = source[: len(source) // op.stride * op.stride]
                tensors[op.name] = np.mean([source[i :: op.stride, j :: op.stride] for i, j in corners], 0)
            else:
                tensors[op.name] = self._convolve(op, source)
        return tensors

    def peaks(
        self, front_end: FrontEnd, crops: Iterable[Floats], at_least: Mapping[str, float] = {}
    ) -> dict[str, float]:
        """The magnitude that each tensor stays under on nearly all `crops` of mel power: what int8 must cover."""
        inputs = (front_end.features(crop)[:, : self.graph.input_size] for crop in crops)
        seen = [{name: np.abs(tensor).max() for name, tensor in self.activations(x).items()} for x in inputs]
        found = {name: float(np.quantile([peaks[name] for peaks in seen], 0.99)) for name in seen[0]}
        return {name: max(peak, at_least.get(name, 1e-3)) for name, peak in found.items()}

    def _convolve(self, conv: Conv, source: Floats) -> Floats:
        frames = len(source) // conv.stride
        bands = source.shape[1] // conv.band_stride
        channels = source.shape[2]
        if (context := self.graph.context(conv)) > 0:
            source = np.concatenate((self.contexts[conv.name], source))
            self.contexts[conv.name][:] = source[-context:]
        else:
            source = np.ascontiguousarray(source[-context:])
        if conv.band_kernel > 1:
            source = np.pad(source, (*self.graph.padding(conv), (0, 0)))
        frame, band, value = source.strides
        shape = frames, bands, conv.kernel, conv.band_kernel, channels
        strides = conv.stride * frame, conv.band_stride * band, frame, band, value
        patches = np.ndarray(shape, np.float32, source, 0, strides)
        kernel, bias = self._folded[conv.name]
        if conv.depthwise:
            result = np.einsum("tbijc,ijc->tbc", patches, kernel.reshape(shape[2:]))
        else:
            result = np.ascontiguousarray(patches).reshape(-1, len(kernel)) @ kernel
        result += bias
        if conv.ceiling:
            np.minimum(result, conv.ceiling, out=result)
        return (np.maximum(result, 0, out=result) if conv.relu else result).reshape(-1, bands, conv.channels)
