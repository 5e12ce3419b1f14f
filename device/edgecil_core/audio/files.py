"""Finding recordings, and naming them."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from edgecil_core.errors import AudioError
from edgecil_core.types import Audio, Excerpt, PathLike

_SUFFIXES = "3gp aac aif aifc aiff amr au avi caf flac m4a m4v mka mkv mov mp3 mp4 oga ogg opus w64 wav webm wma wv"
AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in (*_SUFFIXES.split(), "wave"))
_LONG_FILE_BYTES = 5_000_000


def find_audio(folder: Path) -> list[Path]:
    """Every audio file under `folder`, in name order. Hidden files and folders are passed over."""
    found: list[Path] = []
    visited: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [f for f in folders if not is_hidden(f) and os.path.realpath(Path(parent, f)) not in visited]
        found += [Path(parent, n) for n in names if not is_hidden(n) and is_audio(n)]
    # The same order as the paths' own, in a fifth of the time.
    return sorted(found, key=lambda path: path.parts)


def is_audio(path: PathLike) -> bool:
    return os.path.splitext(path)[1].lower() in AUDIO_SUFFIXES  # noqa: PTH122


def long_file(audio: object) -> Path | None:
    """Its path, if it is a whole file that takes long enough for a process, or a progress bar, of its own."""
    if isinstance(audio, Excerpt) and math.isinf(audio.end):
        audio = audio.path
    if isinstance(audio, str | os.PathLike) and Path(audio).is_file() and Path(audio).stat().st_size > _LONG_FILE_BYTES:
        return Path(audio)
    return None


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def describe(audio: Audio) -> str:
    if isinstance(audio, Excerpt):
        return audio.path if math.isinf(audio.end) else f"{audio.path} from {audio.start:g} to {audio.end:g} s"
    return "the audio" if isinstance(audio, np.ndarray) else os.fspath(audio)


def listed(audio: Audio | Iterable[Audio]) -> Iterable[Audio]:
    return [audio] if isinstance(audio, str | os.PathLike | Excerpt | np.ndarray) else audio


def expand_folders(paths: Audio | Iterable[Audio]) -> Iterator[Audio]:
    """Files and arrays as they were given, and each folder's audio files."""
    for path in listed(paths):
        if isinstance(path, Excerpt | np.ndarray) or not Path(path).is_dir():
            yield path
        elif files := find_audio(Path(path)):
            yield from files
        else:
            raise AudioError(f"There are no audio files in {path}.", "Check the folder's name.")
