"""Puts a domain's scales and biases into a TFLite file."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgecil_core.network.graph import INPUT, Graph, Pool
from edgecil_core.types import Arrays

# An int8 tensor's name ends in this, and then the name of the graph's tensor whose scale it has.
SCALED_AS = ":"


def apply_adapter(file: bytearray, graph: Graph, adapter: Arrays, present: Arrays | None = None) -> None:
    """`present` is the adapter that `file` holds now, if it holds one."""
    model = schema.Model.GetRootAs(file)
    subgraph = model.Subgraphs(0)
    tensors = {(tensor := subgraph.Tensors(i)).Name().decode(): tensor for i in range(subgraph.TensorsLength())}

    def scales(name: str) -> np.ndarray:
        return tensors[name].Quantization().ScaleAsNumpy()

    def values(name: str, dtype: type) -> np.ndarray:
        return model.Buffers(tensors[name].Buffer()).DataAsNumpy().view(dtype)

    for name in (name for name in tensors if SCALED_AS in name):
        scales(name)[:] = adapter[f"{name.partition(SCALED_AS)[2]}.scale"]
    for name in (f"{INPUT}.gain", f"{INPUT}.offset") if graph.input_norm else ():
        values(name, np.float32)[:] = adapter[name]
    for pool in (op for op in graph.operations if isinstance(op, Pool)):
        scales(f"{pool.name}.bias")[:] = adapter[f"{pool.source}.scale"] / pool.stride**2
    for conv in graph.convolutions:
        signed = adapter[f"{conv.name}.kernel_scales"]
        # XNNPACK refuses a negative scale, so that channel's kernel and bias change sign instead.
        flipped = present[f"{conv.name}.kernel_scales"] < 0 if present else False
        kernel = values(f"{conv.name}.kernel", np.int8)
        kernel.reshape(conv.channels, -1, order="F" if conv.depthwise else "C")[(signed < 0) != flipped] *= -1
        scales(f"{conv.name}.kernel")[:] = np.abs(signed)
        scales(f"{conv.name}.bias")[:] = np.abs(signed) * adapter[f"{conv.source}.scale"]
        values(f"{conv.name}.bias", np.int32)[:] = np.where(signed < 0, -1, 1) * adapter[f"{conv.name}.bias"]
