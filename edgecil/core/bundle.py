"""A bundle: what goes to the device."""

from dataclasses import dataclass

import msgspec

from edgecil.core.graph import Graph
from edgecil.core.parts import Parts, read_parts
from edgecil.core.units import PathLike

# The int8 file takes graph.INPUT and the contexts. It gives OUTPUT, and each context's update under its name + NEXT.
OUTPUT, NEXT = "taps", "_next"
# An adapter holds the file's scales and biases under their names there, and under this one the self-test's output.
SELF_TEST = "self_test"


class BundleInfo(msgspec.Struct, frozen=True):
    backbone: str
    width: float
    graph: Graph
    # For each context that the int8 file takes, the byte that stands for zero.
    context_zeros: dict[str, int]


@dataclass(frozen=True)
class Bundle(Parts):
    info: BundleInfo
    onnx: bytes

    def save(self, folder: PathLike) -> int:
        """Returns the size in bytes."""
        return self._write(folder, "bundle", self.info, {"backbone.onnx": self.onnx})


def open_bundle(folder: PathLike) -> Bundle:
    (front_end, domains, former), info, files = read_parts(folder, "bundle", BundleInfo)
    return Bundle(front_end, domains, former, info, files["backbone.onnx"])
