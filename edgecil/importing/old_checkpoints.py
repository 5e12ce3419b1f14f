"""The checkpoints that PyTorch wrote before 1.6, as PANNs' are. PyTorch itself reads them only by running their code.

The format is five pickles: a magic number, a version, the system, the content, and the order of its storages. Each
storage follows, after its length.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {"HalfStorage": "<f2", "FloatStorage": "<f4", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _Place(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unread:
    """Stands in for the NumPy arrays of a training's progress."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class _Unpickler(pickle.Unpickler):
    """It calls nothing that the file names, but only these stand-ins."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Place(*arguments[:4])
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module.partition(".")[0] in ("numpy", "_codecs"):
            return _Unread
        raise pickle.UnpicklingError(f"It names {module}.{name}.")

    def persistent_load(self, description: Any) -> str:
        _, storage_type, key, *_ = description
        self.storage_types[key] = storage_type
        return key


def read_old_checkpoint(path: Path) -> object:
    """Its dictionaries, with their tensors."""
    with path.open("rb") as file:
        if not file.peek(1).startswith(pickle.PROTO) or _Unpickler(file).load() != _MAGIC_NUMBER:
            raise ValueError("It lacks PyTorch's magic number.")
        _version, _system = _Unpickler(file).load(), _Unpickler(file).load()
        content = (unpickler := _Unpickler(file)).load()
        storages = {}
        for key in _Unpickler(file).load():
            count = int.from_bytes(file.read(8), "little")
            storages[key] = torch.from_numpy(np.fromfile(file, unpickler.storage_types[key], count))

    def with_tensors(value: object) -> object:
        if isinstance(value, _Place):
            return storages[value.storage].as_strided(value.shape, value.strides, value.offset)
        return {name: with_tensors(item) for name, item in value.items()} if isinstance(value, dict) else value

    return with_tensors(content)
