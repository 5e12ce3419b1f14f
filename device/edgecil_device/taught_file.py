"""Taught classes as one small file, for another device with the same backbone."""

import msgspec
import numpy as np
from nacl.signing import SigningKey

from edgecil.core import storage
from edgecil.core.domain import BASE
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label
from edgecil.core.units import PathLike
from edgecil.core.update import Update, make_update
from edgecil_device.changes import Examples, Teach
from edgecil_device.snapshot import Snapshot

FORMAT = "edgecil-taught"


def write_taught(path: PathLike, examples: list[Examples]) -> None:
    storage.write_record(path, FORMAT, Teach(tuple(examples)))


def read_taught(path: PathLike) -> Teach:
    return storage.read_record(path, FORMAT, Teach, "`edgecil save`")


def require_usable(change: Teach, snapshot: Snapshot, name: str) -> None:
    if any(examples.space not in snapshot.spaces for examples in change.examples):
        raise EdgecilError(f"{name} was taught on another backbone or adapter.", "Give both devices the same ones.")
    size = len(snapshot.domains[BASE].room.shift)
    if not change.examples or not all(_is_sound(examples, size) for examples in change.examples):
        raise EdgecilError(f"{name} holds no usable examples.", "Save it again.")


def as_update(change: Teach, key: SigningKey | None, revision: int | None = None) -> Update:
    subject = ", ".join(dict.fromkeys(examples.label or "the background" for examples in change.examples))
    return make_update("classes", subject, "", msgspec.msgpack.encode(change), key, revision)


def _is_sound(examples: Examples, size: int) -> bool:
    labelled = examples.label is None or clean_label(examples.label) == examples.label
    return labelled and set(map(len, examples.embeddings)) == {4 * size} and bool(np.abs(examples.array).max() < 1e4)
