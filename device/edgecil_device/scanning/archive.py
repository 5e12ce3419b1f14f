"""The recordings to scan, each with its length, its start time, and a key that changes whenever it does."""

import functools
import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from edgecil_core import defaults
from edgecil_core.arrays import digest
from edgecil_core.audio.channels import require_channel
from edgecil_core.audio.files import expand_folders, listed
from edgecil_core.datasets.recordings import Paths
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track
from edgecil_core.types import PathLike, Seconds
from edgecil_device.scanning import clock
from edgecil_device.scanning.cache import Cache

# Another release may work things out otherwise.
_VERSION = version("edgecil")
_SAMPLED_BYTES = 2_048


@dataclass(eq=False)
class AudioFile:
    path: str
    key: str
    # As the file states it, until it has been read.
    seconds: Seconds
    # Only a file that can be split has one.
    stated_seconds: Seconds | None
    start: datetime | None

    def time_at(self, moment: Seconds) -> str | None:
        return clock.later(self.start, moment).isoformat(timespec="milliseconds") if self.start else None


class _Facts(msgspec.Struct, array_like=True):
    seconds: Seconds | None
    can_seek: bool
    start: str | None


class Archive:
    """`paths` are files and folders. A file that is reached in two ways counts once.

    `start` is the clock time at which one recording begins. `timezone` is the zone of times that state none, and the
    zone in which all are shown. `cache` is a folder, and `cache_size` its cap in GB.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        start: datetime | str | None = None,
        timezone: str | None = None,
        channel: int | None = None,
        cache: PathLike | None = None,
        cache_size: float = defaults.CACHE_GIGABYTES,
        progress: bool = False,
    ) -> None:
        require_channel(channel)
        self.channel, self.progress, self.cache = channel, progress, Cache(cache, cache_size)
        # What is wrong with each path that could not be used in full, and what is amiss in the others.
        self.problems: dict[str, str] = {}
        self.warned_of: set[str] = set()
        zone = None if timezone is None else clock.zone_named(timezone)
        given = None if start is None else clock.time_given(start)
        keys = self._keys_of(paths)
        if given and len(keys) > 1:
            raise EdgecilError(
                f"One start time cannot be right for {len(keys)} recordings.",
                "Scan them one by one, or put the time in their names, as in 20270131_220000.wav.",
            )
        self.files: list[AudioFile] = []
        for path, facts in self._facts_of(keys).items():
            began = given or (datetime.fromisoformat(facts.start) if facts.start else None)
            stated = facts.seconds if facts.can_seek else None
            self.files.append(AudioFile(path, keys[path], facts.seconds or 0, stated, clock.in_zone(began, zone)))

    def _keys_of(self, paths: Paths) -> dict[str, str]:
        keys, seen, real_folder_of = {}, set(), functools.cache(os.path.realpath)
        for path in self._files_in(listed(paths)):
            try:
                folder, name = os.path.split(path)
                real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder_of(folder), name)
                if real not in seen:
                    seen.add(real)
                    keys[path] = _key_of(path, real)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                self.problems[path] = str(AudioError(f"Cannot read {path}: {cause}.", "Give a file or a folder."))
        return keys

    def _files_in(self, paths: Iterable[object]) -> Iterable[str]:
        for path in map(str, paths):
            try:
                yield from map(str, expand_folders(path))
            except AudioError as error:
                self.problems[path] = str(error)

    def _facts_of(self, keys: dict[str, str]) -> dict[str, _Facts]:
        self.cache.claim(keys.values())
        packed = {path: self.cache.get(key) for path, key in keys.items()}
        new = [path for path, data in packed.items() if not data]
        read = track(map_on_cores(lambda: _read_facts, new), "opening", self.progress and bool(new), len(new))
        for facts, path in zip(read, new, strict=True):
            if isinstance(facts, AudioError):
                self.problems[path] = str(facts)
            else:
                self.cache.put(keys[path], facts)
                packed[path] = memoryview(facts)
        return {path: msgspec.msgpack.decode(data, type=_Facts) for path, data in packed.items() if data}


def key_of(*parts: object) -> str:
    return digest(msgspec.msgpack.encode((_VERSION, parts)))[:32]


def _key_of(path: str, real: str) -> str:
    """Two recorders on one schedule give files of the same name, size and date. So some of the content counts too."""
    if not stat.S_ISREG((status := os.stat(real)).st_mode):
        raise ValueError("it is not a plain file")
    samples = []
    with open(real, "rb", 0) as file:
        for position in (0, status.st_size // 2, max(status.st_size - _SAMPLED_BYTES, 0)):
            file.seek(position)
            samples.append(file.read(_SAMPLED_BYTES))
    names = os.fsencode(real), os.fsencode(os.path.basename(path))
    return key_of(names, status.st_size, status.st_mtime_ns, status.st_ctime_ns, samples)


def _read_facts(path: str) -> bytes | AudioError:
    from edgecil_core.audio.decoding import facts_of  # Late: a second search needs no decoder.
    from edgecil_core.audio.start_times import start_time_of

    try:
        facts = facts_of(path)
    except AudioError as error:
        return error
    start = start_time_of(Path(path), facts)
    return msgspec.msgpack.encode(_Facts(facts.duration, facts.can_seek, start.isoformat() if start else None))
