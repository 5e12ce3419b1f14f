"""A bundle: what goes to the device."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from edgecil_core.formats import migrations, storage
from edgecil_core.formats.stored_model import Manifest, StoredModel, stored_fields
from edgecil_core.network.graph import Graph
from edgecil_core.types import Buffer, PathLike

FORMATS = ("onnx", "tflite")
# An int8 file takes graph.INPUT and gives OUTPUT. It also takes the contexts, and gives each one's update under its
# name + NEXT. ONNX has a context for each convolution, and TFLite has them all in STATE.
OUTPUT, NEXT, STATE = "taps", "_next", "state"
# An adapter holds the scales and biases, under their names in the ONNX file, and the self-test's output under this.
SELF_TEST = "self_test"
_Packed: Any = tuple[dict[str, Any], dict[str, memoryview]]
_FILE_NAME = re.compile(r"\w+\.\w+")


class BundleInfo(msgspec.Struct, frozen=True):
    backbone: str
    width: float
    graph: Graph
    # For each context that the ONNX file takes, the byte that stands for zero.
    context_zeros: dict[str, int]


@dataclass(frozen=True)
class Bundle(StoredModel):
    info: BundleInfo
    # For each format, what reads the int8 file. An engine needs only its own.
    backbones: Mapping[str, Callable[[], bytes]]
    # Whether it is the one inside the package.
    shipped: bool = False

    @property
    def backbone(self) -> str:
        return self.info.backbone

    def save(self, folder: PathLike) -> int:
        """Returns the size in bytes."""
        return storage.write_folder(folder, "bundle", *self._files())

    def pack(self) -> bytes:
        """The whole bundle as one block, for an update."""
        return msgspec.msgpack.encode(self._files())

    @staticmethod
    def manifest_of(data: Buffer) -> Manifest[BundleInfo]:
        """Of a packed bundle, without unpacking the rest."""
        fields, _ = msgspec.msgpack.decode(data, type=_Packed)
        return msgspec.convert(migrations.manifest(fields), Manifest[BundleInfo])

    @staticmethod
    def unpack(data: Buffer) -> "Bundle":
        _, files = msgspec.msgpack.decode(data, type=_Packed)
        if strange := [name for name in files if not _FILE_NAME.fullmatch(name)]:
            raise ValueError(f"{strange[0]!r} is not a name that edgecil writes")
        # The backbones are read later. As views, they would keep all of `data` in memory until then.
        files |= {name: bytes(view) for name, view in files.items() if name.startswith("backbone.")}
        return _bundle_of(Bundle.manifest_of(data), {name: partial(bytes, content) for name, content in files.items()})

    def _files(self) -> tuple[msgspec.Struct, dict[str, bytes]]:
        return self._stored(self.info, {f"backbone.{name}": read() for name, read in self.backbones.items()})


def open_bundle(folder: PathLike) -> Bundle:
    return _bundle_of(*storage.read_folder(folder, "bundle", Manifest[BundleInfo]))


def _bundle_of(manifest: Manifest[BundleInfo], files: storage.Readers) -> Bundle:
    backbones = {name: files[f"backbone.{name}"] for name in FORMATS if f"backbone.{name}" in files}
    return Bundle(**stored_fields(manifest, files), info=manifest.info, backbones=backbones)
