"""Files and folders that are either whole or as they were.

A folder is a manifest, and files named by their hashes. New files are written beside the old ones, and one
rename of the manifest switches over.
"""

import errno
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from edgecil_core.arrays import digest
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import migrations
from edgecil_core.types import PathLike

Kind: TypeAlias = Literal["run", "bundle"]
Readers: TypeAlias = Mapping[str, Callable[[], bytes]]
Content = TypeVar("Content")

FORMAT_VERSION = 3
# What has not changed since keeps its version, so that a device with an earlier release still takes it.
VERSION_WITHOUT_MODEL = 2
# Full CNN14 in both formats is 180 MB.
MAX_RECORD_BYTES = 250_000_000
_FORMAT_NAME_BYTES = 32
_KINDS: tuple[Kind, ...] = ("run", "bundle")
_STORED_NAME = re.compile(r"[a-z_0-9]+-[0-9a-f]{12}\.(safetensors|onnx|tflite)")


class _Versioned(msgspec.Struct):
    format: str
    version: int


class _Manifest(_Versioned):
    files: dict[str, str]  # name to SHA-256
    content: Any
    sha256: str = ""

    def checksum(self) -> str:
        return digest(msgspec.json.encode([self.files, self.content], order="sorted"))


class _Record(_Versioned):
    sha256: str
    body: memoryview


def kind_of(folder: PathLike) -> Kind | None:
    return next((kind for kind in _KINDS if Path(folder, f"{kind}.json").is_file()), None)


def require_room_in(folder: PathLike, kind: Kind) -> None:
    if (present := kind_of(folder)) not in (None, kind):
        raise EdgecilError(f"{folder} holds a {present}.", f"Choose another folder for the {kind}.")
    require_replaceable(Path(folder, f"{kind}.json"), f"edgecil-{kind}".encode(), 100)


def require_room_for_record(path: PathLike, format_name: str) -> None:
    require_replaceable(path, format_name.encode(), _FORMAT_NAME_BYTES)


def require_replaceable(path: PathLike, mark: bytes, within: int) -> None:
    """A file may give way only to another of its kind, which has `mark` in so many of its first bytes."""
    if Path(path).exists() and not (Path(path).is_file() and _is_empty_or_marked(Path(path), mark, within)):
        raise EdgecilError(f"{path} exists, and is not what this command writes.", "Name another, or remove it first.")


def prepare_folder(folder: PathLike, kind: Kind) -> Path:
    """Called before long work, so that a folder that cannot be used is refused at once."""
    require_room_in(folder, kind)
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgecilError(f"Cannot make the folder {folder}: {error.strerror}.", "Choose another.") from error
    return Path(folder)


def write_file(path: Path, data: bytes) -> None:
    """Replaces `path` in one step, durably."""
    unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with unfinished.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise EdgecilError(f"Cannot write {path}: {error.strerror}.", "Check the folder and the free space.") from error
    finally:
        unfinished.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is written. Windows has no way to ask for that."""
    with suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # Nor have some file systems.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)


def write_folder(folder: PathLike, kind: Kind, content: msgspec.Struct, files: dict[str, bytes]) -> int:
    """`files` maps names such as "weights.safetensors" to their bytes. Returns the size of the whole."""
    root = prepare_folder(folder, kind)
    hashes = {}
    for name, data in files.items():
        stored = Path(name).with_stem(f"{Path(name).stem}-{digest(data)[:12]}").name
        hashes[stored] = digest(data)
        write_file(root / stored, data)
    manifest = _Manifest(f"edgecil-{kind}", FORMAT_VERSION, hashes, msgspec.to_builtins(content))
    manifest.sha256 = manifest.checksum()
    write_file(root / f"{kind}.json", msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    for path in root.iterdir():
        if path.name not in hashes and _is_named_by_its_hash(path):
            path.unlink()
    return sum((root / name).stat().st_size for name in (f"{kind}.json", *hashes))


def read_folder(folder: PathLike, kind: Kind, content_type: type[Content]) -> tuple[Content, Readers]:
    """The content in today's format, and what reads each file, by its first name. Every hash is checked."""
    if (present := kind_of(folder)) != kind:
        found = f"{folder} holds a {present}, not a {kind}." if present else f"There is no {kind} at {folder}."
        raise EdgecilError(found, f"Give a folder made by `edgecil {'train' if kind == 'run' else 'export'}`.")
    root, subject = Path(folder).absolute(), f"The {kind} at {folder}"
    with _damage_to(subject):
        text = (root / f"{kind}.json").read_bytes()
        require_version(msgspec.json.decode(text, type=_Versioned).version, subject)
        manifest = msgspec.json.decode(text, type=_Manifest)
        if manifest.sha256 != manifest.checksum():
            raise ValueError(f"{kind}.json does not match its checksum")
        for name, sha256 in manifest.files.items():
            _check_file(root, name, sha256)
        readers = {re.sub("-[0-9a-f]+", "", name): partial(_read, root / name, subject) for name in manifest.files}
        return msgspec.convert(migrations.manifest(manifest.content), content_type), readers


def write_record(path: PathLike, format_name: str, content: msgspec.Struct, version: int = FORMAT_VERSION) -> int:
    """One MessagePack file with a version and a checksum. Returns its size."""
    require_room_for_record(path, format_name)
    body = msgspec.msgpack.encode(content)
    data = msgspec.msgpack.encode(_Record(format_name, version, digest(body), memoryview(body)))
    write_file(Path(path), data)
    return len(data)


def is_record(path: PathLike, format_name: str) -> bool:
    """By its first bytes alone."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return format_name.encode() in file.read(_FORMAT_NAME_BYTES)


def read_record(
    path: PathLike,
    format_name: str,
    decode: Callable[[memoryview], Content],
    made_by: str,
    most_bytes: int = MAX_RECORD_BYTES,
) -> Content:
    """The file is in memory once. What `decode` takes as a memoryview is not copied."""
    hint = f"Give a whole file made by {made_by}."
    try:
        if Path(path).stat().st_size > most_bytes:
            raise EdgecilError(f"{path} is larger than the limit of {most_bytes // 10**6} MB.", hint)
        record = msgspec.msgpack.decode(Path(path).read_bytes(), type=_Record)
        require_version(record.version, str(path))
        if record.format != format_name:
            raise EdgecilError(f"{path} is an {record.format} file.", hint)
        if record.sha256 != digest(record.body):
            raise ValueError("it does not match its checksum")
        return decode(record.body)
    except OSError as error:
        raise EdgecilError(f"Cannot read {path}: {error.strerror}.", hint) from error
    except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise EdgecilError(f"{path} is damaged, or not of this kind: {error}.", hint) from error


def require_version(version: int, subject: str) -> None:
    if version > FORMAT_VERSION:
        raise EdgecilError(
            f"{subject} has format version {version}, and this edgecil reads up to {FORMAT_VERSION}.",
            "Upgrade edgecil.",
        )


@contextmanager
def _damage_to(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise EdgecilError(f"{subject} is damaged: {error}.", "Copy it again, or make it again.") from error


def _check_file(folder: Path, name: str, sha256: str) -> None:
    if not _STORED_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a name that edgecil writes")
    if not (folder / name).is_file():
        raise ValueError(f"{name} is missing")
    if _digest_of(folder / name) != sha256:
        raise ValueError(f"{name} does not match its checksum")


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_named_by_its_hash(path: Path) -> bool:
    return bool(_STORED_NAME.fullmatch(path.name)) and path.stem.endswith(_digest_of(path)[:12])


def _is_empty_or_marked(path: Path, mark: bytes, within: int) -> bool:
    with path.open("rb") as file:
        return not (start := file.read(within)) or mark in start


def _read(path: Path, subject: str) -> bytes:
    with _damage_to(subject):
        return path.read_bytes()
