"""A bundle: what goes to the device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from edgecil.core.graph import Graph
from edgecil.core.parts import Parts, read_parts
from edgecil.core.units import PathLike

FORMATS = ("onnx", "tflite")
# An int8 file takes graph.INPUT and gives OUTPUT. It also takes the contexts, and gives each one's update under its
# name + NEXT. ONNX has a context for each convolution, and TFLite has them all in STATE.
OUTPUT, NEXT, STATE = "taps", "_next", "state"
# An adapter holds the scales and biases, under their names in the ONNX file, and the self-test's output under this.
SELF_TEST = "self_test"


class BundleInfo(msgspec.Struct, frozen=True):
    backbone: str
    width: float
    graph: Graph
    # For each context that the ONNX file takes, the byte that stands for zero.
    context_zeros: dict[str, int]


@dataclass(frozen=True)
class Bundle(Parts):
    info: BundleInfo
    # For each format, what reads the int8 file. An engine needs only its own.
    backbones: Mapping[str, Callable[[], bytes]]

    def save(self, folder: PathLike) -> int:
        """Returns the size in bytes."""
        return self._write(folder, "bundle", self.info, {f"backbone.{x}": read() for x, read in self.backbones.items()})


def open_bundle(folder: PathLike) -> Bundle:
    parts, info, files = read_parts(folder, "bundle", BundleInfo)
    backbones = {name: files[f"backbone.{name}"] for name in FORMATS if f"backbone.{name}" in files}
    return Bundle(**parts, info=info, backbones=backbones)
