"""A quantized graph as a streaming ONNX file of standard operators.

Tensors are [1, frames, channels]. The transposes around each convolution cancel in ONNX Runtime, whose int8 kernels
want the channels last.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from edgecil.core.bundle import NEXT, OUTPUT
from edgecil.core.graph import INPUT, Add, Conv
from edgecil_export.quantize import QuantizedGraph

OPSET, IR_VERSION = 17, 8
_TO_THE_END = 2**31 - 1


def write_onnx(quantized: QuantizedGraph) -> bytes:
    return _Writer(quantized).model().SerializeToString()


class _Writer:
    def __init__(self, quantized: QuantizedGraph) -> None:
        self._quantized, self._graph = quantized, quantized.graph
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs = [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["frames", self._graph.input_channels])]
        self._outputs = [
            helper.make_tensor_value_info(OUTPUT, TensorProto.FLOAT, ["steps", self._graph.output_channels])
        ]

    def model(self) -> onnx.ModelProto:
        batch = self._node("Unsqueeze", INPUT, np.array([0]))
        tensors = {INPUT: self._node("QuantizeLinear", batch, *self._scale(INPUT))}
        for op in self._graph.operations:
            tensors[op.name] = self._add(op, tensors) if isinstance(op, Add) else self._conv(op, tensors[op.source])
        self._node("Concat", *(self._step_mean(tap, tensors[tap]) for tap in self._graph.taps), axis=1, output=OUTPUT)
        graph = helper.make_graph(self._nodes, "backbone", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, producer_name="edgecil", opset_imports=opsets, ir_version=IR_VERSION)

    def _conv(self, conv: Conv, source: str) -> str:
        if conv.context > 0:
            shape = [1, conv.context, self._graph.channels(conv.source)]
            self._inputs.append(helper.make_tensor_value_info(conv.name, TensorProto.UINT8, shape))
            self._outputs.append(helper.make_tensor_value_info(conv.name + NEXT, TensorProto.UINT8, shape))
            source = self._node("Concat", conv.name, source, axis=1)
            self._frames_from(source, -conv.context, output=conv.name + NEXT)
        elif conv.context < 0:
            source = self._frames_from(source, -conv.context)
        kernel, scales, bias = self._quantized.convolutions[conv.name]
        result = self._node(
            "QLinearConv",
            self._node("Transpose", source, perm=[0, 2, 1]),
            *self._scale(conv.source),
            *(kernel, scales, np.zeros(conv.channels, np.int8)),
            *self._scale(conv.name),
            bias,
            strides=[conv.stride],
        )
        return self._node("Transpose", result, perm=[0, 2, 1])

    def _add(self, add: Add, tensors: dict[str, str]) -> str:
        terms = [self._node("DequantizeLinear", tensors[x], *self._scale(x)) for x in (add.source, add.shortcut)]
        return self._node("QuantizeLinear", self._node("Add", *terms), *self._scale(add.name))

    def _step_mean(self, tap: str, tensor: str) -> str:
        shape = np.array([-1, self._graph.frames_per_step(tap), self._graph.channels(tap)])
        steps = self._node("DequantizeLinear", self._node("Reshape", tensor, shape), *self._scale(tap))
        return self._node("ReduceMean", steps, axes=[1], keepdims=0)

    def _frames_from(self, tensor: str, start: int, output: str = "") -> str:
        return self._node("Slice", tensor, np.array([start]), np.array([_TO_THE_END]), np.array([1]), output=output)

    def _scale(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        scale, zero = self._quantized.activations[name]
        return np.array(scale, np.float32), np.array(zero, np.uint8)

    def _node(self, operator: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any) -> str:
        """Arrays among the inputs become constants. Returns the output's name."""
        output = output or f"t{len(self._nodes)}"
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name
