"""Taught classes as one small file, for another device with the same backbone."""

from collections.abc import Collection

import numpy as np

from edgecil.core import storage
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label
from edgecil.core.units import PathLike
from edgecil_device.changes import Examples, Teach

FORMAT = "edgecil-taught"


def write_taught(path: PathLike, examples: list[Examples]) -> None:
    storage.write_record(path, FORMAT, Teach(tuple(examples)))


def read_taught(path: PathLike, spaces: Collection[str], size: int) -> Teach:
    """`spaces` are those that the model can use, and `size` is the length of an embedding."""
    change = storage.read_record(path, FORMAT, Teach, "`edgecil save`")
    if any(examples.space not in spaces for examples in change.examples):
        raise EdgecilError(f"{path} was taught on another backbone or adapter.", "Give both devices the same ones.")
    if not change.examples or not all(_is_sound(examples, size) for examples in change.examples):
        raise EdgecilError(f"{path} holds no usable examples.", "Save it again.")
    return change


def _is_sound(examples: Examples, size: int) -> bool:
    labelled = examples.label is None or clean_label(examples.label) == examples.label
    return labelled and set(map(len, examples.embeddings)) == {4 * size} and bool(np.abs(examples.array).max() < 1e4)
