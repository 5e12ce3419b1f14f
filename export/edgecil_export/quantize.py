"""Float weights to integers. The kernels are quantized once; a domain's batch norms change only scales and biases.

A tensor is uint8, where `value = (byte - zero) * scale`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgecil_core.network.backbone import fold_batch_norm
from edgecil_core.network.graph import INPUT, Conv, Graph, Pool
from edgecil_core.types import Arrays, Floats, Integers


class Kernel(NamedTuple):
    integers: Integers  # int8 [out, in, frames, bands]
    scales: Floats  # [out], before batch norm


def quantize_kernels(graph: Graph, weights: Arrays) -> dict[str, Kernel]:
    kernels = {}
    for conv in graph.convolutions:
        kernel = weights[f"convs.{conv.name}.weight"]
        scales = np.maximum(np.abs(kernel).max((1, 2, 3)), 1e-12) / graph.weight_limit
        kernels[conv.name] = Kernel(np.round(kernel / scales[:, None, None, None]).astype(np.int8), scales)
    return kernels


def zero_points(graph: Graph) -> dict[str, int]:
    """Where zero is byte 0, saturation is the ReLU."""
    return {INPUT: 128} | {op.name: 128 if isinstance(op, Conv) and not op.relu else 0 for op in graph.operations}


def quantize_adapter(
    graph: Graph, kernels: Mapping[str, Kernel], weights: Arrays, peaks: Mapping[str, float]
) -> Arrays:
    """One domain's scales and biases. `peaks` is the magnitude that each tensor must cover."""
    peaks = {**peaks, **{conv.name: conv.ceiling for conv in graph.convolutions if conv.ceiling}}
    scales = {name: np.array(peaks[name] / (255 - zero), np.float32) for name, zero in zero_points(graph).items()}
    scales |= {op.name: scales[op.source] for op in graph.operations if isinstance(op, Pool)}
    adapter: Arrays = {f"{name}.scale": scale for name, scale in scales.items()}
    if graph.input_norm:
        adapter[f"{INPUT}.gain"], adapter[f"{INPUT}.offset"] = fold_batch_norm(INPUT, weights)
    for conv in graph.convolutions:
        gain, bias = fold_batch_norm(conv.name, weights)
        input_scale = float(scales[conv.source])
        output_scale = float(scales[conv.name])
        # A tiny gain would otherwise overflow the int32 bias, and the runtimes say nothing.
        smallest = np.maximum(np.abs(bias) / 2**30, output_scale / 2**31) / input_scale
        folded = np.copysign(np.maximum(np.abs(gain) * kernels[conv.name].scales, smallest), gain)
        adapter[f"{conv.name}.kernel_scales"] = folded.astype(np.float32)
        adapter[f"{conv.name}.bias"] = np.round(bias / (folded.astype(np.float64) * input_scale)).astype(np.int32)
    return adapter
