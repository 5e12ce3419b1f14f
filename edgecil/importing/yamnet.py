"""Reads Google's YAMNet from its int8 TFLite file."""

import hashlib
import io
import zipfile
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecil.importing.published import Published, published_front_end
from edgecil_core.errors import EdgecilError
from edgecil_core.network.architectures import YAMNET_MEL, yamnet_graph
from edgecil_core.network.graph import BATCH_NORM_EPSILON
from edgecil_core.network.tagger import Tagger
from edgecil_core.types import Arrays, Floats

URL = (
    "https://raw.githubusercontent.com/tensorflow/tflite-support/dd3362ea685bb7ab1f7268c81ec567d3b720ae57/"
    "tensorflow_lite_support/cc/test/testdata/task/audio/yamnet_audio_classifier_with_metadata.tflite"
)
SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"
MAX_BYTES = 10_000_000
_TYPES = {schema.TensorType.FLOAT32: np.float32, schema.TensorType.INT32: np.int32, schema.TensorType.INT8: np.int8}
_LAYERS = (schema.Conv2DOptionsT, schema.DepthwiseConv2DOptionsT, schema.FullyConnectedOptionsT)


def read_yamnet(data: bytes, source: str) -> Published:
    """Only the one published file is taken, so nothing in it needs checking."""
    if hashlib.sha256(data).hexdigest() != SHA256:
        raise EdgecilError(
            f"{source} is not the published YAMNet file: its SHA-256 is not {SHA256}.", f"The file is {URL}"
        )
    model, graph = schema.ModelT.InitFromPackedBuf(data), yamnet_graph()
    (filters, _), *convolutions, (matrix, offset) = (
        [_values(model, index) for index in operator.inputs[1:]]
        for operator in model.subgraphs[0].operators
        if isinstance(operator.builtinOptions, _LAYERS)
    )
    weights: Arrays = {}
    for conv, (kernel, bias) in zip(graph.convolutions, convolutions, strict=True):
        weights[f"convs.{conv.name}.weight"] = kernel.transpose((3, 0, 1, 2) if conv.depthwise else (0, 3, 1, 2))
        # Its batch norms are folded already, so ours only add the bias.
        ones = np.ones_like(bias)
        norm = {"weight": ones, "bias": bias, "running_mean": 0 * ones, "running_var": ones - BATCH_NORM_EPSILON}
        weights |= {f"norms.{conv.name}.{name}": x for name, x in (norm | {"num_batches_tracked": np.array(0)}).items()}
    labels = zipfile.ZipFile(io.BytesIO(data)).read("yamnet_label_list.txt").decode().splitlines()
    tagger = Tagger(tuple(labels), {"weight": np.ascontiguousarray(matrix.T), "bias": offset})
    return Published("yamnet", published_front_end(YAMNET_MEL, filters.T, per_neper=0.5), graph, weights, tagger)


def _values(model: Any, index: int) -> Floats:
    tensor = model.subgraphs[0].tensors[index]
    values = model.buffers[tensor.buffer].data.view(_TYPES[tensor.type]).reshape(tensor.shape).astype(np.float32)
    if tensor.type == schema.TensorType.FLOAT32:
        return values
    axis = tensor.quantization.quantizedDimension if values.ndim > 1 else 0
    return (values.swapaxes(axis, -1) * tensor.quantization.scale).swapaxes(axis, -1)
