"""Named arrays as bytes, and the hash that names bytes."""

import hashlib

import numpy as np
import safetensors.numpy

from edgecil_core.types import Arrays, Buffer


def digest(data: Buffer) -> str:
    return hashlib.sha256(data).hexdigest()


def pack(arrays: Arrays, metadata: dict[str, str] | None = None) -> bytes:
    # safetensors stores an array that is not contiguous wrongly, and says nothing.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def unpack(data: Buffer) -> Arrays:
    return safetensors.numpy.load(bytes(data))


def pack_groups(groups: dict[str, Arrays]) -> bytes:
    return pack({f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()})


def unpack_groups(data: Buffer) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {}
    for key, array in unpack(data).items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups
