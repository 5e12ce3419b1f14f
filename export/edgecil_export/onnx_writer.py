"""A quantized graph as a streaming ONNX file of standard operators.

Tensors are [1, frames, bands, channels]. The transposes around each operator cancel in ONNX Runtime, whose int8
kernels want the channels last.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from edgecil_core.formats.bundle import NEXT, OUTPUT
from edgecil_core.network.graph import INPUT, Add, Conv, Graph, Pool
from edgecil_core.types import Arrays
from edgecil_export.quantize import Kernel, zero_points

OPSET, IR_VERSION = 17, 8
_TO_THE_END = 2**31 - 1
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def write_onnx(graph: Graph, kernels: Mapping[str, Kernel], adapter: Arrays) -> bytes:
    """The file runs in `adapter`'s domain, until those initializers are replaced."""
    return _Writer(graph, kernels, adapter).model().SerializeToString()


class _Writer:
    def __init__(self, graph: Graph, kernels: Mapping[str, Kernel], adapter: Arrays) -> None:
        self._graph = graph
        self._kernels = kernels
        self._adapter = adapter
        self._zeros = zero_points(graph)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._inputs = [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["frames", graph.input_size])]
        self._outputs = [helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["steps", graph.output_channels])]

    def model(self) -> onnx.ModelProto:
        tensors = {INPUT: self._input()}
        for op in self._graph.operations:
            if isinstance(op, Add):
                tensors[op.name] = self._add(op, tensors)
            elif isinstance(op, Pool):
                tensors[op.name] = self._pool(op, tensors[op.source])
            else:
                tensors[op.name] = self._conv(op, tensors[op.source])
        mean = self._patch_mean if self._graph.patch else self._step_mean
        taps = self._graph.taps
        peak = [self._patch_mean(taps[-1], tensors[taps[-1]], "ReduceMax")] if self._graph.has_peak else []
        self._node("Concat", *(mean(tap, tensors[tap]) for tap in taps), *peak, axis=1, output=OUTPUT)
        if self._graph.is_large:
            # As inputs they are a little slower, but then one copy of the kernels serves every domain.
            replaceable = (x for name, x in self._constants.items() if name in self._adapter)
            self._inputs += [helper.make_tensor_value_info(x.name, x.data_type, list(x.dims)) for x in replaceable]
        graph = helper.make_graph(self._nodes, "backbone", self._inputs, self._outputs, list(self._constants.values()))
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, producer_name="edgecil", opset_imports=opsets, ir_version=IR_VERSION)

    def _input(self) -> str:
        features, graph = INPUT, self._graph
        if graph.input_norm:
            features = self._node("Add", self._node("Mul", features, f"{INPUT}.gain"), f"{INPUT}.offset")
        shaped = self._node("Reshape", features, np.array([1, -1, graph.input_bands, graph.input_channels]))
        return self._node("QuantizeLinear", shaped, *self._scale(INPUT))

    def _conv(self, conv: Conv, source: str) -> str:
        context = self._graph.context(conv)
        (in_time, in_bands) = self._graph.padding(conv)
        if context > 0:
            shape = [1, *self._graph.context_shape(conv)]
            self._inputs.append(helper.make_tensor_value_info(conv.name, TensorProto.UINT8, shape))
            self._outputs.append(helper.make_tensor_value_info(conv.name + NEXT, TensorProto.UINT8, shape))
            source = self._node("Concat", conv.name, source, axis=1)
            limits = (np.array([limit]) for limit in (-context, _TO_THE_END, 1))
            self._node("Slice", source, *limits, output=conv.name + NEXT)
        # Frames to skip meet zeros in the kernel, which is quicker than slicing them off.
        kernel = np.pad(self._kernels[conv.name].integers, ((0, 0), (0, 0), (max(-context, 0), 0), (0, 0)))
        result = self._node(
            "QLinearConv",
            self._node("Transpose", source, perm=_CHANNELS_FIRST),
            *self._scale(conv.source),
            *(kernel, f"{conv.name}.kernel_scales", np.zeros(conv.channels, np.int8)),
            *self._scale(conv.name),
            f"{conv.name}.bias",
            strides=[conv.stride, conv.band_stride],
            pads=[in_time[0], in_bands[0], in_time[1], in_bands[1]],
            group=conv.channels if conv.depthwise else 1,
        )
        return self._node("Transpose", result, perm=_CHANNELS_LAST)

    def _add(self, add: Add, tensors: dict[str, str]) -> str:
        terms = [self._node("DequantizeLinear", tensors[x], *self._scale(x)) for x in (add.source, add.shortcut)]
        return self._node("QuantizeLinear", self._node("Add", *terms), *self._scale(add.name))

    def _pool(self, pool: Pool, source: str) -> str:
        # It keeps its input's scale, so it can average the bytes themselves.
        as_bytes = (np.array(1, np.float32), np.array(0, np.uint8))
        square = [pool.stride] * 2
        values = self._node("DequantizeLinear", self._node("Transpose", source, perm=_CHANNELS_FIRST), *as_bytes)
        means = self._node("AveragePool", values, kernel_shape=square, strides=square)
        return self._node("Transpose", self._node("QuantizeLinear", means, *as_bytes), perm=_CHANNELS_LAST)

    def _step_mean(self, tap: str, tensor: str) -> str:
        cells = self._graph.cells_per_step(tap)
        channels = self._graph.channels(tap)
        shape = np.array([-1, cells, channels] if cells > 1 else [-1, channels])
        steps = self._node("DequantizeLinear", self._node("Reshape", tensor, shape), *self._scale(tap))
        return self._node("ReduceMean", steps, axes=[1], keepdims=0) if cells > 1 else steps

    def _patch_mean(self, tap: str, tensor: str, over_time: str = "ReduceMean") -> str:
        values = self._node("DequantizeLinear", tensor, *self._scale(tap))
        return self._node(over_time, self._node("ReduceMean", values, axes=[2], keepdims=0), axes=[1], keepdims=0)

    def _scale(self, name: str) -> tuple[str, NDArray[Any]]:
        return f"{name}.scale", np.array(self._zeros[name], np.uint8)

    def _node(self, operator: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any) -> str:
        """An input is a tensor's name, the name of one of the adapter's arrays, or an array. Returns the output's."""
        output = output or f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._name_of, inputs)), [output], **attributes))
        return output

    def _name_of(self, given: str | NDArray[Any]) -> str:
        name, array = (
            (given, self._adapter.get(given)) if isinstance(given, str) else (f"c{len(self._constants)}", given)
        )
        if array is not None:
            self._constants[name] = numpy_helper.from_array(array, name)
        return name
