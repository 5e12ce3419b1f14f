"""Taught classes as one small file, for another device with the same backbone."""

from pathlib import Path

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.errors import EdgecilError
from edgecil.core.labels import clean_label
from edgecil.core.units import PathLike
from edgecil_device.changes import Examples, Teach

FORMAT = "edgecil-taught"
MAX_BYTES = 100_000_000


class _Envelope(msgspec.Struct):
    format: str
    version: int
    sha256: str
    body: bytes


class _Body(msgspec.Struct):
    space: str
    examples: tuple[Examples, ...]


def write_taught(path: PathLike, space: str, examples: list[Examples]) -> None:
    body = msgspec.msgpack.encode(_Body(space, tuple(examples)))
    envelope = _Envelope(FORMAT, storage.FORMAT_VERSION, storage.digest(body), body)
    storage.write_file(Path(path), msgspec.msgpack.encode(envelope))


def read_taught(path: PathLike, space: str, size: int) -> Teach:
    """`size` is the length of an embedding."""
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB")
        envelope = msgspec.msgpack.decode(Path(path).read_bytes(), type=_Envelope)
        storage.require_version(envelope.version, str(path))
        if (envelope.format, envelope.sha256) != (FORMAT, storage.digest(envelope.body)):
            raise ValueError("it does not match its checksum")
        body = msgspec.msgpack.decode(envelope.body, type=_Body)
        if body.space != space:
            raise EdgecilError(f"{path} was taught on another backbone.", "Use the same bundle on both devices.")
        if not body.examples or not all(_is_sound(examples, size) for examples in body.examples):
            raise ValueError("its examples are not embeddings")
    except (OSError, ValueError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise EdgecilError(f"Cannot read {path}: {cause}.", "Give a whole file made by `edgecil save`.") from error
    return Teach(body.examples)


def _is_sound(examples: Examples, size: int) -> bool:
    labelled = examples.label is None or clean_label(examples.label) == examples.label
    return labelled and set(map(len, examples.embeddings)) == {4 * size} and bool(np.abs(examples.array).max() < 1e4)
