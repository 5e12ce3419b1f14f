"""A float graph to the integers and scales that a writer translates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgecil.core.backbone import fold_batch_norm
from edgecil.core.graph import INPUT, Add, Conv, Graph
from edgecil.core.units import Arrays, Floats, Integers

# x86 without VNNI adds pairs of uint8 * int8 products in 16 bits. With 7-bit weights that cannot saturate.
WEIGHT_LIMIT = 63


class Activation(NamedTuple):
    """A uint8 tensor, where `value = (byte - zero) * scale`."""

    scale: float
    zero: int


class QuantizedConv(NamedTuple):
    kernel: Integers  # int8 [out, in, time]
    scales: Floats  # [out]
    bias: Integers  # int32 [out]


@dataclass(frozen=True)
class QuantizedGraph:
    graph: Graph
    activations: dict[str, Activation]
    convolutions: dict[str, QuantizedConv]

    @property
    def context_zeros(self) -> dict[str, int]:
        return {conv.name: self.activations[conv.source].zero for conv in self.graph.convolutions if conv.context > 0}


def quantize(graph: Graph, weights: Arrays, peaks: Mapping[str, float]) -> QuantizedGraph:
    """`peaks` is the magnitude that each tensor must cover."""
    # Where zero is byte 0, saturation is the ReLU.
    rectified = {op.name for op in graph.operations if isinstance(op, Add) or op.relu}
    activations = {
        name: Activation(peaks[name] / 255, 0) if name in rectified else Activation(peaks[name] / 127, 128)
        for name in (INPUT, *(operation.name for operation in graph.operations))
    }
    convolutions = {conv.name: _quantize_conv(conv, weights, activations) for conv in graph.convolutions}
    return QuantizedGraph(graph, activations, convolutions)


def _quantize_conv(conv: Conv, weights: Arrays, activations: Mapping[str, Activation]) -> QuantizedConv:
    kernel, bias = fold_batch_norm(conv, weights)
    input_scale, output_scale = activations[conv.source].scale, activations[conv.name].scale
    # A tiny batch-norm gain would otherwise overflow the int32 bias, and the runtimes say nothing.
    smallest = np.maximum(np.abs(bias) / 2**30, output_scale / 2**31) / input_scale
    scales = np.maximum(np.abs(kernel).max((1, 2)) / WEIGHT_LIMIT, smallest).astype(np.float32)
    return QuantizedConv(
        np.round(kernel / scales[:, None, None]).astype(np.int8),
        scales,
        np.round(bias / (scales.astype(np.float64) * input_scale)).astype(np.int32),
    )
