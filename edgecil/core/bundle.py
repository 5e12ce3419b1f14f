"""A bundle: what goes to the device."""

from dataclasses import dataclass

import msgspec

from edgecil.core import storage
from edgecil.core.frontend import FrontEnd, FrontEndSettings
from edgecil.core.graph import Graph
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Arrays, PathLike

# The int8 file takes graph.INPUT and the contexts. It gives OUTPUT, and each context's update under its name + NEXT.
OUTPUT, NEXT = "taps", "_next"


class BundleInfo(msgspec.Struct, frozen=True):
    backbone: str
    width: float
    space: str
    graph: Graph
    # For each context that the int8 file takes, the byte that stands for zero.
    context_zeros: dict[str, int]


class _Manifest(msgspec.Struct):
    info: BundleInfo
    front_end: FrontEndSettings
    prototypes: tuple[str | None, ...]


@dataclass(frozen=True)
class Bundle:
    info: BundleInfo
    front_end: FrontEnd
    table: PrototypeTable
    onnx: bytes
    # An input and the output that the backbone gave at export, under the int8 file's names for them.
    self_test: Arrays

    @property
    def space(self) -> str:
        return self.info.space

    def save(self, folder: PathLike) -> int:
        """Returns the size in bytes."""
        parts = {"front_end": self.front_end.arrays(), "table": self.table.arrays(), "self_test": self.self_test}
        files = {f"{name}.safetensors": storage.pack(arrays) for name, arrays in parts.items()}
        manifest = _Manifest(self.info, self.front_end.settings, self.table.labels)
        return storage.write_folder(folder, "bundle", manifest, files | {"backbone.onnx": self.onnx})


def open_bundle(folder: PathLike) -> Bundle:
    manifest, files = storage.read_folder(folder, "bundle", _Manifest)
    return Bundle(
        manifest.info,
        FrontEnd(manifest.front_end, **storage.unpack(files["front_end.safetensors"])),
        PrototypeTable.from_arrays(manifest.prototypes, storage.unpack(files["table.safetensors"])),
        files["backbone.onnx"],
        storage.unpack(files["self_test.safetensors"]),
    )
