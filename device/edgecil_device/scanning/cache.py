"""What scans have worked out, so that the next one need not. Any of its files may be deleted at any time."""

import logging
import os
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from edgecil_core import defaults
from edgecil_core.errors import EdgecilError, require_range
from edgecil_core.types import PathLike

# The folder may be one with other files in it.
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.(scan|partial)")
_CHECKSUM_BYTES, _DISK_BLOCK = 4, 4_096
_RECENT_SECONDS = 3_600

logger = logging.getLogger("edgecil")


class CacheUse(NamedTuple):
    folder: str
    bytes: int


class Cache:
    """Keys are 32 hexadecimal digits. When it is full, what was not used for longest goes.

    What this scan uses never gives way, or a scan that is larger than the cache would push out all of itself.
    """

    def __init__(self, folder: PathLike | None = None, gigabytes: float = defaults.CACHE_GIGABYTES) -> None:
        require_range("cache's size", gigabytes, 0, 1e6)
        self.folder = os.path.abspath(platformdirs.user_cache_path("edgecil") / "scans" if folder is None else folder)
        self._most_bytes = gigabytes * 1e9
        self._in_use: set[str] = set()
        self._is_closed = not gigabytes
        # Known from the first write on: the bytes left, and each file's name and size, with the oldest last.
        self._room: float | None = None
        self._files: list[tuple[str, int]] = []

    def claim(self, keys: Iterable[str]) -> set[str]:
        """Marks them as in use, and returns those that it has."""
        present, recently = set(), time.time() - _RECENT_SECONDS
        for key in keys:
            self._in_use.add(f"{key}.scan")
            with suppress(OSError):
                # Writing a time for each of thousands of files would be a good part of a search.
                if os.stat(path := self._path_of(key)).st_mtime < recently:
                    os.utime(path)
                present.add(key)
        return present

    def get(self, key: str) -> memoryview | None:
        """None for one that is missing or damaged."""
        try:
            with open(self._path_of(key), "rb", 0) as file:
                data = memoryview(file.read())
        except OSError:
            return None
        body = data[_CHECKSUM_BYTES:]
        return body if body and data[:_CHECKSUM_BYTES] == _checksum(body) else None

    def put(self, key: str, data: bytes) -> None:
        """A scan goes on whether or not this works."""
        if self._is_closed:
            return
        try:
            if not self._make_room(_on_disk(_CHECKSUM_BYTES + len(data))):
                return self._close("It is full. Raise --cache-size, or free some of its disk.")
            unfinished = Path(self.folder, f"{uuid.uuid4().hex}.partial")
            unfinished.write_bytes(_checksum(data) + data)
            unfinished.replace(self._path_of(key))
        except OSError as error:
            self._close(f"{error.strerror}. Name another folder with --cache.")

    def use(self) -> CacheUse:
        return CacheUse(self.folder, sum(size for _, size in self._listed()))

    def clear(self) -> CacheUse:
        """Returns what it held."""
        before = self.use()
        try:
            for name, _ in self._listed():
                Path(self.folder, name).unlink(missing_ok=True)
        except OSError as error:
            raise EdgecilError(f"Cannot clear {self.folder}: {error.strerror}.", "Check its permissions.") from error
        return before

    def _make_room(self, needed: int) -> bool:
        if self._room is None:
            Path(self.folder).mkdir(0o700, parents=True, exist_ok=True)
            self._files = self._listed()
            used = sum(size for _, size in self._files)
            # A device's state may be on the same disk, which must not fill up.
            self._room = min(self._most_bytes, (used + shutil.disk_usage(self.folder).free) / 2) - used
        while self._room < needed and self._files:
            name, size = self._files.pop()
            if name not in self._in_use:
                Path(self.folder, name).unlink(missing_ok=True)
                self._room += size
        self._room -= needed
        return self._room >= 0

    def _listed(self) -> list[tuple[str, int]]:
        """The newest first."""
        found = []
        for path in Path(self.folder).glob("*"):
            # Another scan may have removed it since.
            with suppress(FileNotFoundError):
                if _OWN_NAME.fullmatch(path.name):
                    status = path.stat()
                    found.append((status.st_mtime_ns, path.name, _on_disk(status.st_size)))
        return [(name, size) for _, name, size in sorted(found, reverse=True)]

    def _close(self, cause: str) -> None:
        self._is_closed = True
        logger.warning(
            "The cache in %s takes no more, so the rest will be read again next time. %s", self.folder, cause
        )

    def _path_of(self, key: str) -> str:
        return f"{self.folder}{os.sep}{key}.scan"


def scan_cache(cache: PathLike | None = None, *, clear: bool = False) -> CacheUse:
    """Where the cache is, and how much it holds. With `clear`, that is then deleted."""
    return Cache(cache).clear() if clear else Cache(cache).use()


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK
