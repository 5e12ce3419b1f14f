"""Work on an archive, a few minutes at a time: on every core, and only where the cache lacks the result."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from edgecil_core.audio.samples import at_rate
from edgecil_core.errors import AudioError
from edgecil_core.parallel import map_on_cores
from edgecil_core.progress import track_seconds
from edgecil_core.types import Buffer, Excerpt, Floats, Seconds
from edgecil_device.scanning.archive import Archive, AudioFile, key_of

Result = TypeVar("Result")
SHORTEST_PIECE: Seconds = 300
# Seeking in an MP3 reads it from its start, so a very long file has longer pieces.
_LONGEST_PIECE: Seconds = 1_800
_PIECES_A_FILE = 24
# Read past a piece's end, for the resampler and the last frames.
_RUN_OUT: Seconds = 1
_MOST_FAULTS = 3
# From so many on, even reading them from the cache is worth more processes.
_MANY_PIECES = 300


class Piece(NamedTuple):
    """It answers for the audio from `start` to `end`, and hears it from `heard_from`. They count a job's samples."""

    file: AudioFile
    heard_from: int
    start: int
    end: float


class _Notes(msgspec.Struct, array_like=True):
    """See `Reading`."""

    has_jumped: bool
    # Where the audio that was read ends, or 0 if there was none.
    reached: Seconds = 0
    faults: list[str] = []
    positions: tuple[int, int] | None = None


class _Outcome(msgspec.Struct, array_like=True):
    data: memoryview
    notes: _Notes


@dataclass
class Used(Generic[Result]):
    piece: Piece
    notes: _Notes | AudioError
    # What was made of it: one result, or after an error none.
    results: Sequence[Result] = ()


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

    def pieces_of(self, file: AudioFile) -> list[Piece]:
        stated = file.stated_seconds or 0
        length = self._in_periods(min(max(stated / _PIECES_A_FILE, SHORTEST_PIECE), _LONGEST_PIECE))
        starts = range(0, max(round(stated * self.rate / length), 1) * length, length)
        ends, run_up = (*starts[1:], math.inf), self._in_periods(self.run_up)
        return [Piece(file, max(start - run_up, 0), start, end) for start, end in zip(starts, ends, strict=True)]

    def _in_periods(self, seconds: Seconds) -> int:
        return math.ceil(seconds * self.rate / self.period) * self.period


def through(
    archive: Archive, job: Job, use: Callable[[memoryview], Result]
) -> Iterator[tuple[AudioFile, list[Result]]]:
    """Each file with what `use` makes of its pieces. One that cannot be read goes to the archive's problems instead."""

    every = [piece for file in archive.files for piece in job.pieces_of(file)]
    for file, group in groupby(use_pieces(archive, job, every, use), lambda part: part.piece.file):
        parts = list(group)
        if not all(_follow_on(*pair, job.rate) for pair in pairwise(parts)):
            file.stated_seconds = None
            parts = list(use_pieces(archive, job, job.pieces_of(file), use))
        notes = [part.notes for part in parts if isinstance(part.notes, _Notes)]
        file.seconds = max((own.reached for own in notes), default=0)
        if notes:
            _report_faults(archive, file, [fault for own in notes for fault in own.faults])
            yield file, [result for part in parts for result in part.results]
        else:
            archive.problems[file.path] = str(parts[0].notes)


def _follow_on(first: Used[Any], second: Used[Any], rate: int) -> bool:
    """Whether a seek has landed where reading on would. In recordings that were joined, a timestamp comes twice."""
    before, after = first.notes, second.notes
    if isinstance(before, AudioError) or isinstance(after, AudioError) or before.has_jumped or after.has_jumped:
        return False
    if not after.reached:
        return before.reached * rate <= first.piece.end
    if before.positions and after.positions:
        return before.positions[0] <= after.positions[0] <= before.positions[1]
    return bool(before.reached)


def use_pieces(
    archive: Archive, job: Job, pieces: list[Piece], use: Callable[[memoryview], Result]
) -> Iterable[Used[Result]]:
    """In order."""
    cache, channel = archive.cache, archive.channel
    keys = [key_of(job.key, piece.file.key, channel, piece[1:]) for piece in pieces]
    cached = cache.claim(keys)
    missing = [piece for piece, key in zip(pieces, keys, strict=True) if key not in cached]

    def make_reader() -> Callable[[Piece], bytes | AudioError]:
        worker = job.make_worker()
        return lambda piece: _work_on(piece, job.rate, channel, worker)

    def opened(packed: Buffer) -> tuple[_Notes, list[Result]]:
        outcome = msgspec.msgpack.decode(packed, type=_Outcome)
        return outcome.notes, [use(outcome.data)]

    def recall(key: str) -> tuple[_Notes, list[Result]] | None:
        return opened(packed) if key in cached and (packed := cache.get(key)) else None

    def results() -> Iterator[Used[Result]]:
        # Only one of the two has the cores.
        made = map_on_cores(make_reader, missing, job.most_processes, fewest=2, most_in_a_batch=1)
        recalled = map(recall, keys) if missing else map_on_cores(lambda: recall, keys, fewest=_MANY_PIECES)
        for known, piece, key in zip(recalled, pieces, keys, strict=True):
            if known:
                yield Used(piece, *known)
            elif isinstance(packed := make_reader()(piece) if key in cached else next(made), AudioError):
                yield Used(piece, packed)
            else:
                cache.put(key, packed)
                yield Used(piece, *opened(packed))

    def seconds_of(piece: Piece) -> Seconds:
        return max(min(piece.end / job.rate, piece.file.seconds) - piece.start / job.rate, 0)

    if not (archive.progress and missing):
        return results()
    return track_seconds(results(), "scanning", lambda x: seconds_of(x.piece), sum(map(seconds_of, pieces)))


def _work_on(piece: Piece, rate: int, channel: int | None, worker: Worker) -> bytes | AudioError:
    from edgecil_core.audio.decoding import Reading, decode_as_in_whole  # Late: a second search needs no decoder.

    part = Excerpt(piece.file.path, piece.heard_from / rate, piece.end / rate + _RUN_OUT, channel)
    readings: list[Reading] = []
    samples = 0

    def chunks() -> Iterator[Floats]:
        nonlocal samples
        for chunk in at_rate(decode_as_in_whole(part, readings.append), rate):
            samples += len(chunk)
            yield chunk

    try:
        data = worker(piece, chunks())
    except AudioError as error:
        return error
    if not (samples or piece.start):
        return AudioError(f"There are no samples in {part.path}.", "Record or copy it again.")
    faults, _, has_jumped, positions = readings[0]
    # A file may state a greater length than it has.
    if not samples:
        return msgspec.msgpack.encode(_Outcome(memoryview(b""), _Notes(has_jumped)))
    notes = _Notes(has_jumped, (piece.heard_from + samples) / rate, faults, positions)
    return msgspec.msgpack.encode(_Outcome(memoryview(data), notes))


def _report_faults(archive: Archive, file: AudioFile, faults: list[str]) -> None:
    if faults and file.path not in archive.warned_of:
        from edgecil_core.audio.decoding import warn_of

        archive.warned_of.add(file.path)
        distinct = list(dict.fromkeys(faults))
        warn_of(file.path, distinct[:_MOST_FAULTS] + ["has more such faults"] * (len(distinct) > _MOST_FAULTS))
