"""A quantized graph as a streaming TFLite file, written straight to the flatbuffer.

All contexts travel as one float vector, since passing a tensor through Python costs more than a small convolution.
Every scale and bias is a placeholder until `apply_adapter` fills it in, which is also how a device changes domain.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from edgecil_core.formats.bundle import NEXT, OUTPUT, STATE
from edgecil_core.network.graph import INPUT, Add, Conv, Graph, Pool
from edgecil_core.types import Arrays
from edgecil_device.engines.tflite_adapter import SCALED_AS, apply_adapter
from edgecil_export.quantize import Kernel, zero_points

# XNNPACK takes no concatenation of more tensors.
_MOST_JOINED = 4
_TYPES = {"float32": schema.TensorType.FLOAT32, "int8": schema.TensorType.INT8, "int32": schema.TensorType.INT32}
# The version in which each operator learned int8. The others have version 1.
_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3} | dict.fromkeys(("CONCATENATION", "DEQUANTIZE", "PAD", "ADD"), 2)
_VERSIONS |= {"STRIDED_SLICE": 2, "QUANTIZE": 2}


def write_tflite(graph: Graph, kernels: Mapping[str, Kernel], adapter: Arrays) -> bytes:
    builder = flatbuffers.Builder(graph.weight_count + 2**20)
    builder.Finish(_Writer(graph, kernels).model().Pack(builder), file_identifier=b"TFL3")
    apply_adapter(data := bytearray(builder.Output()), graph, adapter)
    return bytes(data)


class _Writer:
    def __init__(self, graph: Graph, kernels: Mapping[str, Kernel]) -> None:
        self._graph = graph
        self._kernels = kernels
        self._zeros = zero_points(graph)
        self._subgraph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[], name="backbone")
        self._buffers = [schema.BufferT()]
        self._operators: list[str] = []
        self._states = [self._tensor([graph.context_size], STATE)] if graph.stateful else []
        self._state_used = 0
        self._next_contexts: list[int] = []

    def model(self) -> Any:
        graph, subgraph = self._graph, self._subgraph
        tensors = {INPUT: self._input()}
        for op in graph.operations:
            if isinstance(op, Add):
                terms = [tensors[op.source], tensors[op.shortcut]]
                tensors[op.name] = self._op("ADD", terms, self._activation(op.name), schema.AddOptionsT())
            elif isinstance(op, Pool):
                tensors[op.name] = self._pool(op, tensors[op.source])
            else:
                tensors[op.name] = self._conv(op, tensors[op.source])
        means = [self._step_mean(tap, tensors[tap]) for tap in graph.taps]
        if graph.has_peak:
            means.append(
                self._reduce("REDUCE_MAX", self._reduce("MEAN", self._dequantize(tensors[graph.taps[-1]]), 2), 1)
            )
        subgraph.outputs = [self._join(means, self._tensor([1, graph.output_channels], OUTPUT), axis=1)]
        if graph.stateful:
            next_state = self._tensor([graph.context_size], STATE + NEXT)
            subgraph.outputs.append(self._join(self._next_contexts, next_state, axis=0))
        numbers = [(getattr(schema.BuiltinOperator, name), _VERSIONS.get(name, 1)) for name in self._operators]
        codes = [schema.OperatorCodeT(number, None, version, number) for number, version in numbers]
        return schema.ModelT(3, codes, [subgraph], "edgecil", self._buffers)

    def _input(self) -> int:
        graph = self._graph
        shape = [graph.call_frames, graph.input_size]
        self._subgraph.inputs = [features := self._tensor(shape, INPUT), *self._states]
        steps = ("MUL", "gain", schema.MulOptionsT()), ("ADD", "offset", schema.AddOptionsT())
        for operator, name, options in steps if graph.input_norm else ():
            operand = self._constant(np.zeros(graph.input_size, np.float32), f"{INPUT}.{name}")
            features = self._op(operator, [features, operand], self._tensor(shape), options)
        shaped = self._reshape(features, [1, -1, graph.input_bands, graph.input_channels])
        return self._op("QUANTIZE", [shaped], self._activation(INPUT))

    def _conv(self, conv: Conv, source: int) -> int:
        padding = schema.Padding.SAME if self._graph.patch else schema.Padding.VALID
        source = source if self._graph.patch else self._with_context(conv, source)
        integers = self._kernels[conv.name].integers.transpose((1, 2, 3, 0) if conv.depthwise else (0, 2, 3, 1))
        kernel = self._constant(integers, f"{conv.name}.kernel")
        bias = self._constant(np.zeros(conv.channels, np.int32), f"{conv.name}.bias")
        self._quantize(kernel, [1.0] * conv.channels, 0, axis=3 if conv.depthwise else 0)
        self._quantize(bias, [1.0] * conv.channels, 0)
        inputs, output = [source, kernel, bias], self._activation(conv.name)
        if conv.depthwise:
            options = schema.DepthwiseConv2DOptionsT(padding, conv.band_stride, conv.stride, depthMultiplier=1)
            return self._op("DEPTHWISE_CONV_2D", inputs, output, options)
        return self._op("CONV_2D", inputs, output, schema.Conv2DOptionsT(padding, conv.band_stride, conv.stride))

    def _with_context(self, conv: Conv, source: int) -> int:
        """The frames that a causal convolution reads, with their bands padded."""
        frames = self._graph.stride // self._graph.period(conv.source) + conv.context
        if conv.context > 0:
            source = self._join([self._context(conv), source], self._activation(conv.source, frames), axis=1)
            kept = self._frames_from(source, -conv.context, self._activation(conv.source, conv.context))
            size = math.prod(self._graph.context_shape(conv))
            self._next_contexts.append(self._reshape(self._dequantize(kept), [size]))
        elif conv.context < 0:
            source = self._frames_from(source, -conv.context, self._activation(conv.source, frames))
        if not any(margins := self._graph.padding(conv)[1]):
            return source
        padding = self._constant(np.array([[0, 0], [0, 0], margins, [0, 0]], np.int32))
        return self._op("PAD", [source, padding], self._activation(conv.source, frames, sum(margins)))

    def _context(self, conv: Conv) -> int:
        size = math.prod(shape := [1, *self._graph.context_shape(conv)])
        span = [self._constant(np.array([x], np.int32)) for x in (self._state_used, size)]
        self._state_used += size
        values = self._reshape(self._op("SLICE", [*self._states, *span], self._tensor([size])), shape)
        return self._op("QUANTIZE", [values], self._activation(conv.source, conv.context))

    def _pool(self, pool: Pool, source: int) -> int:
        # XNNPACK has no int8 average pool, but it has this convolution.
        channels, stride = self._graph.channels(pool.name), pool.stride
        ones = self._quantize(self._constant(np.ones((1, stride, stride, channels), np.int8)), [1 / stride**2], 0)
        bias = self._quantize(self._constant(np.zeros(channels, np.int32), f"{pool.name}.bias"), [1.0], 0)
        options = schema.DepthwiseConv2DOptionsT(schema.Padding.VALID, stride, stride, depthMultiplier=1)
        return self._op("DEPTHWISE_CONV_2D", [source, ones, bias], self._activation(pool.name), options)

    def _step_mean(self, tap: str, tensor: int) -> int:
        values = self._dequantize(tensor)
        if self._graph.patch:
            return self._reduce("MEAN", values, 1, 2)
        steps = self._reshape(values, [-1, self._graph.cells_per_step(tap), self._graph.channels(tap)])
        return self._reduce("MEAN", steps, 1)

    def _reduce(self, operator: str, tensor: int, *axes: int) -> int:
        output = self._tensor(np.delete(self._subgraph.tensors[tensor].shape, axes).tolist())
        return self._op(operator, [tensor, self._constant(np.array(axes, np.int32))], output, schema.ReducerOptionsT())

    def _dequantize(self, tensor: int) -> int:
        return self._op("DEQUANTIZE", [tensor], self._tensor(self._subgraph.tensors[tensor].shape))

    def _join(self, tensors: list[int], output: int, axis: int) -> int:
        while len(tensors) > _MOST_JOINED:
            shapes = np.array([self._subgraph.tensors[tensor].shape for tensor in tensors[:_MOST_JOINED]])
            shapes[0, axis] = shapes[:, axis].sum()
            tensors = [self._join(tensors[:_MOST_JOINED], self._tensor(shapes[0]), axis), *tensors[_MOST_JOINED:]]
        return self._op("CONCATENATION", tensors, output, schema.ConcatenationOptionsT(axis=axis))

    def _frames_from(self, tensor: int, start: int, output: int) -> int:
        limits = [self._constant(np.array(x, np.int32)) for x in ([0, start, 0, 0], [0] * 4, [1] * 4)]
        return self._op("STRIDED_SLICE", [tensor, *limits], output, schema.StridedSliceOptionsT(endMask=0b1111))

    def _reshape(self, tensor: int, shape: list[int]) -> int:
        output = self._tensor(np.empty(self._subgraph.tensors[tensor].shape, bool).reshape(shape).shape)
        return self._op("RESHAPE", [tensor, self._constant(np.array(shape, np.int32))], output)

    def _activation(self, like: str, frames: int | None = None, more_bands: int = 0) -> int:
        """An int8 tensor with the scale of the graph's tensor `like`, and by default its shape in one step."""
        graph = self._graph
        shape = [
            1,
            frames or graph.call_frames // graph.period(like),
            graph.bands(like) + more_bands,
            graph.channels(like),
        ]
        name = f"{len(self._subgraph.tensors)}{SCALED_AS}{like}"
        return self._quantize(self._tensor(shape, name, "int8"), [1.0], self._zeros[like] - 128)

    def _quantize(self, tensor: int, scales: list[float], zero: int, axis: int = 0) -> int:
        parameters = schema.QuantizationParametersT(
            scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis
        )
        self._subgraph.tensors[tensor].quantization = parameters
        return tensor

    def _constant(self, array: NDArray[Any], name: str = "") -> int:
        self._buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        return self._tensor(array.shape, name, array.dtype.name, len(self._buffers) - 1)

    def _tensor(self, shape: Sequence[int], name: str = "", dtype: str = "float32", buffer: int = 0) -> int:
        tensors = self._subgraph.tensors
        tensors.append(schema.TensorT(list(shape), _TYPES[dtype], buffer, name or str(len(tensors))))
        return len(tensors) - 1

    def _op(self, operator: str, inputs: list[int], output: int, options: object = None) -> int:
        if operator not in self._operators:
            self._operators.append(operator)
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
        self._subgraph.operators.append(
            schema.OperatorT(self._operators.index(operator), inputs, [output], kind, options)
        )
        return output
