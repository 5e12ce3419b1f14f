"""What a search keeps of a recording: the direction of every other view. No model is involved."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from edgecil_core.audio.front_end import MelStream
from edgecil_core.audio.samples import in_blocks
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE, TICK_SECONDS, TICK_SLICES, VIEW_SLICES, ViewStream
from edgecil_core.errors import AudioError
from edgecil_core.types import Floats, Seconds
from edgecil_device.scanning.archive import Archive, AudioFile, key_of
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.pieces import Job, Piece, outcomes, through

Result = TypeVar("Result")
Items = TypeVar("Items", list[Any], NDArray[Any])
# [rows, SIZE]: directions, each times `STEPS`.
Rows = NDArray[np.int8]
RATE = 16_000
STEPS = 160
_ROW_TICKS = 2
ROW_SECONDS: Seconds = _ROW_TICKS * TICK_SECONDS
_ROW_SAMPLES = round(ROW_SECONDS * RATE)
_SAMPLED_PIECES, _BLOCK_ROWS = 32, 16
# Of one stretch, in each piece.
_MOST_ROWS = 64


class Index:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        run_up = VIEW_SLICES * spectrum.SLICE_SECONDS + 1
        self._job = Job(key_of("index", everyday_bank().id), RATE, _ROW_SAMPLES, run_up, lambda: _rows_in)

    def each_file(self, use: Callable[[Rows], Result]) -> Iterator[tuple[AudioFile, list[Result]]]:
        """With what `use` makes of its rows, a piece at a time."""
        return through(self._archive, self._job, lambda data: use(_unpacked(data)))

    def sample(self, count: int) -> Floats:
        """At most that many directions, from all over the archive."""
        every = [piece for file in self._archive.files for piece in self._job.pieces_of(file)]
        pieces = evenly(every, _SAMPLED_PIECES)
        samples = (evenly(rows, count // len(pieces)) for _, rows in self._rows_of(pieces))
        return np.concatenate([np.zeros((0, SIZE), np.float32), *map(directions_of, samples)])

    def directions_at(self, hits: Sequence[Hit]) -> list[Floats]:
        """For each, the directions that hold it."""
        by_file: dict[str, list[Hit]] = {}
        for hit in hits:
            by_file.setdefault(hit.file, []).append(hit)
        found: dict[Hit, Floats] = {}
        for file in (x for x in self._archive.files if x.path in by_file):
            found.update(zip(own := by_file[file.path], self._directions_in(file, own), strict=True))
        return [found[hit] for hit in hits]

    def _directions_in(self, file: AudioFile, hits: list[Hit]) -> list[Floats]:
        bounds = [(int(hit.start / ROW_SECONDS), int(hit.end / ROW_SECONDS) + 2) for hit in hits]
        needed = [
            piece
            for piece in self._job.pieces_of(file)
            if any(first * _ROW_SAMPLES < piece.end and end * _ROW_SAMPLES > piece.start for first, end in bounds)
        ]
        found: list[list[Floats]] = [[np.zeros((0, SIZE), np.float32)] for _ in hits]
        for piece, rows in self._rows_of(needed):
            zero = piece.start // _ROW_SAMPLES
            for parts, (first, end) in zip(found, bounds, strict=True):
                if len(own := rows[max(first - zero, 0) : max(end - zero, 0)]):
                    parts.append(directions_of(evenly(own, _MOST_ROWS)))
        return list(map(np.concatenate, found))

    def _rows_of(self, pieces: list[Piece]) -> Iterator[tuple[Piece, Rows]]:
        for piece, outcome in outcomes(self._archive, self._job, pieces):
            if not isinstance(outcome, AudioError):
                yield piece, _unpacked(outcome.data)


def directions_of(rows: Rows) -> Floats:
    return rows * np.float32(1 / STEPS)


def evenly(items: Items, most: int) -> Items:
    return items[:: max(math.ceil(len(items) / most), 1)]


def _rows_in(piece: Piece, chunks: Iterator[Floats]) -> bytes:
    mel = MelStream(spectrum.front_end_at(RATE), _ROW_TICKS * TICK_SLICES * spectrum.SLICE_FRAMES)
    views, whitening = ViewStream(), everyday_bank().whitening

    def rows_of(frames: Floats) -> Rows:
        directions = whitening.directions(views.push(spectrum.slices_of(frames))[_ROW_TICKS - 1 :: _ROW_TICKS])
        return np.rint(directions * STEPS).clip(-127, 127).astype(np.int8)

    parts = [rows_of(mel.push(block)) for block in in_blocks(chunks, _BLOCK_ROWS * _ROW_SAMPLES)]
    rows = np.concatenate([*parts, rows_of(mel.finish())])
    first, end = (min((x - piece.heard_from) / _ROW_SAMPLES, len(rows)) for x in (piece.start, piece.end))
    return rows[int(first) : int(end)].tobytes()


def _unpacked(data: memoryview) -> Rows:
    return np.frombuffer(data, np.int8).reshape(-1, SIZE)
