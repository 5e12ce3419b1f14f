"""Taught classes as one small file, for another device with the same backbone."""

from typing import TYPE_CHECKING

import msgspec
import numpy as np

from edgecil_core.domains.domain import BASE
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import storage
from edgecil_core.formats.update import Update, make_update
from edgecil_core.labels import clean_label
from edgecil_core.types import Buffer, PathLike
from edgecil_device.active_model import ActiveModel
from edgecil_device.limits import MAX_TAUGHT_FILE_BYTES, require_few_examples
from edgecil_device.state.history import Examples, Teach

if TYPE_CHECKING:
    from nacl.signing import SigningKey

FORMAT = "edgecil-taught"


def write_taught(path: PathLike, examples: list[Examples]) -> None:
    storage.write_record(path, FORMAT, Teach(tuple(examples)), storage.VERSION_WITHOUT_MODEL)


def read_taught(path: PathLike) -> Teach:
    return storage.read_record(path, FORMAT, unpack_taught, "`edgecil save`", MAX_TAUGHT_FILE_BYTES)


def unpack_taught(data: Buffer) -> Teach:
    change = msgspec.msgpack.decode(data, type=Teach)
    require_few_examples(sum(len(examples.embeddings) for examples in change.examples))
    return change


def require_usable(change: Teach, active: ActiveModel, name: str) -> None:
    if any(examples.embedding_id not in active.domains.to_base for examples in change.examples):
        raise EdgecilError(f"{name} was taught on another backbone or adapter.", "Give both devices the same ones.")
    size = len(active.domains.by_name[BASE].room.shift)
    if not change.examples or not all(_is_sound(examples, size) for examples in change.examples):
        raise EdgecilError(f"{name} holds no usable examples.", "Save it again.")


def as_update(change: Teach, key: "SigningKey | None", revision: int | None = None) -> Update:
    subject = ", ".join(dict.fromkeys(examples.label or "the background" for examples in change.examples))
    return make_update("classes", subject, "", msgspec.msgpack.encode(change), key, revision)


def _is_sound(examples: Examples, size: int) -> bool:
    labelled = examples.label is None or clean_label(examples.label) == examples.label
    return (
        labelled
        and all(take.is_whole for take in examples.takes)
        and set(map(len, examples.embeddings)) == {4 * size}
        and bool(np.abs(examples.array).max() < 1e4)
    )
