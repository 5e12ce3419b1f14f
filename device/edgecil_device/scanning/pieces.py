"""Work on an archive, a few minutes at a time: on every core, and only where the cache lacks the result."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import msgspec

from edgecil_core.audio.samples import at_rate
from edgecil_core.errors import AudioError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track_seconds
from edgecil_core.types import Excerpt, Floats, Seconds
from edgecil_device.scanning.archive import Archive, AudioFile, key_of

Result = TypeVar("Result")
SHORTEST_PIECE: Seconds = 300
# Seeking in an MP3 reads it from its start, so a very long file has longer pieces.
_LONGEST_PIECE: Seconds = 1_800
_PIECES_A_FILE = 24
# Read past a piece's end, for the resampler and the last frames.
_RUN_OUT: Seconds = 1
_MOST_FAULTS = 3


class Piece(NamedTuple):
    """It answers for the audio from `start` to `end`, and hears it from `heard_from`. They count a job's samples."""

    file: AudioFile
    heard_from: int
    start: int
    end: float


class Outcome(msgspec.Struct, array_like=True):
    data: memoryview
    # Where the audio that was read ends, or 0 if there was none.
    reached: Seconds
    faults: list[str]
    has_jumped: bool


Worker = Callable[[Piece, Iterator[Floats]], bytes]


@dataclass(frozen=True)
class Job:
    # Stands for all that its results depend on, besides the audio.
    key: str
    rate: int
    # A piece starts at a multiple of this many samples, so that its steps fall where the whole file's would.
    period: int
    run_up: Seconds
    # Called once in each process.
    make_worker: Callable[[], Worker]
    most_processes: int | None = None

    def pieces_of(self, file: AudioFile, whole: bool = False) -> list[Piece]:
        stated = 0 if whole else file.stated_seconds or 0
        length = self._in_periods(min(max(stated / _PIECES_A_FILE, SHORTEST_PIECE), _LONGEST_PIECE))
        starts = range(0, max(round(stated * self.rate / length), 1) * length, length)
        ends, run_up = (*starts[1:], math.inf), self._in_periods(self.run_up)
        return [Piece(file, max(start - run_up, 0), start, end) for start, end in zip(starts, ends, strict=True)]

    def _in_periods(self, seconds: Seconds) -> int:
        return math.ceil(seconds * self.rate / self.period) * self.period


def through(
    archive: Archive, job: Job, use: Callable[[Piece, memoryview], Result]
) -> Iterator[tuple[AudioFile, list[Result]]]:
    """Each file with what `use` makes of its pieces. One that cannot be read is noted among the archive's problems."""

    def used(pieces: list[Piece]) -> Iterator[_Used]:
        for piece, outcome in outcomes(archive, job, pieces):
            if isinstance(outcome, AudioError):
                archive.problems.setdefault(piece.file.path, str(outcome))
                piece.file.seconds = 0
            else:
                yield _Used(piece.file, use(piece, outcome.data), outcome.reached, outcome.faults, outcome.has_jumped)

    every = [piece for file in archive.files for piece in job.pieces_of(file)]
    for file, group in groupby(used(every), lambda x: x.file):
        parts = list(group)
        # Past a jump in its timestamps, a seek lands at another time than reading would.
        if len(parts) > 1 and any(part.has_jumped for part in parts):
            parts = list(used(job.pieces_of(file, whole=True)))
        file.seconds = max((part.reached for part in parts), default=0)
        _report_faults(archive, file, [fault for part in parts for fault in part.faults])
        yield file, [part.result for part in parts]


class _Used(NamedTuple):
    file: AudioFile
    result: Any
    reached: Seconds
    faults: list[str]
    has_jumped: bool


def outcomes(archive: Archive, job: Job, pieces: list[Piece]) -> Iterable[tuple[Piece, Outcome | AudioError]]:
    """In order."""
    cache, channel = archive.cache, archive.channel
    keys = [key_of(job.key, piece.file.key, channel, piece[1:]) for piece in pieces]
    cached = cache.claim(keys)
    missing = [piece for piece, key in zip(pieces, keys, strict=True) if key not in cached]

    def make_reader() -> Callable[[Piece], bytes | AudioError]:
        worker = job.make_worker()
        return lambda piece: _work_on(piece, job.rate, channel, worker)

    def results() -> Iterator[tuple[Piece, Outcome | AudioError]]:
        made = map_on_cores(make_reader, missing, job.most_processes, fewest=2, most_in_a_batch=1)
        for piece, key in zip(pieces, keys, strict=True):
            packed: bytes | memoryview | AudioError | None = cache.get(key) if key in cached else None
            if packed is None:
                packed = make_reader()(piece) if key in cached else next(made)
                if isinstance(packed, bytes):
                    cache.put(key, packed)
            yield piece, packed if isinstance(packed, AudioError) else msgspec.msgpack.decode(packed, type=Outcome)

    def seconds_of(piece: Piece) -> Seconds:
        return max(min(piece.end / job.rate, piece.file.seconds) - piece.start / job.rate, 0)

    if not (archive.progress and missing):
        return results()
    return track_seconds(results(), "scanning", lambda x: seconds_of(x[0]), sum(map(seconds_of, pieces)))


def _work_on(piece: Piece, rate: int, channel: int | None, worker: Worker) -> bytes | AudioError:
    from edgecil_core.audio.decoding import Faults, decode  # Late: a second search needs no decoder.

    part = Excerpt(piece.file.path, piece.heard_from / rate, piece.end / rate + _RUN_OUT, channel)
    faults: list[Faults] = []
    samples = 0

    def chunks() -> Iterator[Floats]:
        nonlocal samples
        for chunk in at_rate(decode(part, True, faults.append), rate):
            samples += len(chunk)
            yield chunk

    try:
        data = worker(piece, chunks())
    except AudioError as error:
        return error
    if not (samples or piece.start):
        return AudioError(f"There are no samples in {part.path}.", "Record or copy it again.")
    # A file may state a greater length than it has.
    if not samples:
        return msgspec.msgpack.encode(Outcome(memoryview(b""), 0, [], faults[0].has_jumped))
    reached = (piece.heard_from + samples) / rate
    return msgspec.msgpack.encode(Outcome(memoryview(data), reached, faults[0].of_the_file, faults[0].has_jumped))


def _report_faults(archive: Archive, file: AudioFile, faults: list[str]) -> None:
    if faults and file.path not in archive.warned_of:
        from edgecil_core.audio.decoding import warn_of

        archive.warned_of.add(file.path)
        distinct = list(dict.fromkeys(faults))
        warn_of(file.path, distinct[:_MOST_FAULTS] + ["has more such faults"] * (len(distinct) > _MOST_FAULTS))
