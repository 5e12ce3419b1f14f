"""What a file's header says and FFmpeg does not tell: whether the file is as long as it claims."""

import os
import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from edgecil_core.errors import AudioError
from edgecil_core.types import Seconds

_CHUNK = struct.Struct("<4sI")
_CAF_CHUNK = struct.Struct(">4sq")
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_TAG_STARTS = (b"LIST", b"id3 ", b"ID3", b"TAG", b"APETAGEX")
_MOST_CHUNKS = 1_000
_MOST_NOTE_BYTES = 65_536
# What a program writes as the length where it cannot go back to correct it, as into a pipe.
_OPEN_LENGTHS = (range(0x7FFF_0000, 0x8000_0001), range(0xFFFF_FF00, 0x1_0000_0000))
_LARGEST_OGG_PAGE = 65_307
# Its flags, its stream's number, and the size of the table of lengths that follows.
_OGG_PAGE = struct.Struct("<5xB8xI8xB")
_ENDS_STREAM = 4


class Header(NamedTuple):
    is_wav: bool = False
    # Of a WAV: the length that it states, where the file ends sooner.
    promised: Seconds | None = None
    # Of a WAV: the samples go on past the length that it states.
    is_stale: bool = False
    # Of a WAV: another one follows, whose samples cannot be read as this one's.
    has_unread_part: bool = False
    # Of an Ogg: several streams follow each other, and the time starts anew with each.
    is_chained: bool = False
    # It ends inside its samples, or without the page that ends an Ogg.
    is_unfinished: bool = False


def read_header(path: Path, name: str) -> Header:
    if path.is_dir():
        raise AudioError(f"Cannot read {name}: it is a folder.", "`edgecil scan` finds the events in a folder.")
    # A pipe's first bytes can be read only once.
    if path.is_fifo():
        return Header()
    with path.open("rb") as file:
        start, size = file.read(12), os.fstat(file.fileno()).st_size
        if not start:
            raise ValueError("the file is empty")
        if start.startswith(b"RIFX"):
            # FFmpeg refuses some of these, and reads the others with their bytes the wrong way round.
            raise AudioError(
                f"Cannot read {name}: it is a big-endian WAV file.", "Convert it, as with `sox IN -L OUT`."
            )
        if start.startswith(b"OggS"):
            return _ogg_header(file, size)
        if start.startswith(b"riff"):
            # Wave64 states the whole file's size.
            return Header(is_unfinished=int.from_bytes(_read(file, 16, 8), "little") in range(size + 8, 2**62))
        if start.startswith(b"caff"):
            return Header(is_unfinished=_caf_end(file, size) > size)
        return _wav_header(file, size) if start.endswith(b"WAVE") else Header()


def wav_notes(path: Path, *names: bytes) -> dict[bytes, bytes]:
    """The start of each chunk of those names. Recorders write theirs before the samples or after them."""
    with path.open("rb") as file:
        if not file.read(12).endswith(b"WAVE"):
            return {}
        size = os.fstat(file.fileno()).st_size
        chunks = _chunks_from(file, 12, size)
        start, length = chunks.get(b"data", (size, 0))
        chunks |= _chunks_from(file, start + length + length % 2, size)
        return {x: _read(file, chunks[x][0], min(chunks[x][1], _MOST_NOTE_BYTES)) for x in names if x in chunks}


def _wav_header(file: BinaryIO, size: int) -> Header:
    chunks = _chunks_from(file, 12, size)
    if b"data" not in chunks or b"fmt " not in chunks:
        return Header(is_wav=True)
    form = _read(file, chunks[b"fmt "][0], 16).ljust(16)
    bytes_per_second, block_bytes = struct.unpack_from("<IH", form, 8)
    start, length = chunks[b"data"]
    if b"ds64" in chunks:
        length = int.from_bytes(_read(file, chunks[b"ds64"][0] + 8, 8), "little")
    if any(length in lengths for lengths in _OPEN_LENGTHS) and start + length > size:
        return Header(is_wav=True)
    if start + length > size + block_bytes:
        return Header(is_wav=True, promised=length / max(bytes_per_second, 1))
    end = start + length + length % 2
    if _read(file, end, 4) == b"RIFF":
        joined = _chunks_from(file, end + 12, size)
        alike = b"fmt " in joined and _read(file, joined[b"fmt "][0], 16) == form
        in_step = b"data" in joined and (joined[b"data"][0] - start) % max(block_bytes, 1) == 0
        return Header(is_wav=True, is_stale=alike and in_step, has_unread_part=not (alike and in_step))
    # Some writers leave out the byte that pads a chunk to an even length.
    return Header(is_wav=True, is_stale=not any(_is_metadata(file, at, size) for at in {end, start + length}))


def _chunks_from(file: BinaryIO, position: int, size: int) -> dict[bytes, tuple[int, int]]:
    """The start and length of each, up to the samples."""
    chunks: dict[bytes, tuple[int, int]] = {}
    while b"data" not in chunks and position + _CHUNK.size <= size and len(chunks) < _MOST_CHUNKS:
        name, length = _CHUNK.unpack(_read(file, position, _CHUNK.size))
        if not _CHUNK_NAME.fullmatch(name):
            break
        chunks[name] = position + _CHUNK.size, length
        position += _CHUNK.size + length + length % 2
    return chunks


def _is_metadata(file: BinaryIO, position: int, size: int) -> bool:
    """Whether chunks or tags fill the file from here on. Samples may pass for one chunk, but not end where it does."""
    for _ in range(_MOST_CHUNKS):
        head = _read(file, position, _CHUNK.size)
        if len(head) < _CHUNK.size or head.startswith(_TAG_STARTS):
            return position <= size + 1
        name, length = _CHUNK.unpack(head)
        if not _CHUNK_NAME.fullmatch(name):
            return False
        position += _CHUNK.size + length + length % 2
    return False


def _caf_end(file: BinaryIO, size: int) -> int:
    """Where its last chunk says that it ends. A length of -1 stands for the rest of the file."""
    position, length = 8, 0
    while length >= 0 and position + _CAF_CHUNK.size <= size:
        name, length = _CAF_CHUNK.unpack(_read(file, position, _CAF_CHUNK.size))
        position += _CAF_CHUNK.size + length
        if name == b"data":
            break
    return position


def _ogg_header(file: BinaryIO, size: int) -> Header:
    tail = _read(file, max(size - _LARGEST_OGG_PAGE, 0), _LARGEST_OGG_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < _OGG_PAGE.size:
        return Header(is_unfinished=True)
    flags, stream, table_size = _OGG_PAGE.unpack_from(page)
    length = _OGG_PAGE.size + table_size + sum(page[_OGG_PAGE.size :][:table_size])
    _, first_stream, _ = _OGG_PAGE.unpack(_read(file, 0, _OGG_PAGE.size))
    return Header(is_chained=stream != first_stream, is_unfinished=len(page) < length or not flags & _ENDS_STREAM)


def _read(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)
