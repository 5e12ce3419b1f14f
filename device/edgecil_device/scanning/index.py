"""The rows of a whole archive, as bytes in the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from edgecil_core.sampling import evenly
from edgecil_core.types import Buffer, Floats
from edgecil_device.scanning.archive import Archive, AudioFile, key_of
from edgecil_device.scanning.hits import Hit
from edgecil_device.scanning.pieces import Job, Piece, through, use_pieces
from edgecil_device.scanning.rows import MEMORY, RATE, ROW_SAMPLES, ROW_SECONDS, RowMaker

Result = TypeVar("Result")
# [rows, size], each times `STEPS`.
Rows = NDArray[np.int8]
STEPS = 160
_SAMPLED_PIECES, _SAMPLED_ROWS = 32, 1_200
# Of one stretch, in each piece.
_MOST_ROWS = 64


class Index:
    def __init__(self, archive: Archive, maker: RowMaker) -> None:
        self._archive, self._maker = archive, maker
        self._job = Job(key_of("index", maker.identity), RATE, ROW_SAMPLES, MEMORY, lambda: self._packed_rows)
        self._no_rows = np.zeros((0, maker.size), np.float32)

    def each_file(self, use: Callable[[Rows], Result]) -> Iterator[tuple[AudioFile, list[Result]]]:
        """With what `use` makes of its rows, a piece at a time."""
        return through(self._archive, self._job, lambda data: use(self._unpacked(data)))

    def sample(self) -> Rows:
        """Some minutes from each of several places in the archive. Of a few hours, that is all of it."""
        every = [piece for file in self._archive.files for piece in self._job.pieces_of(file)]
        parts = [rows[:_SAMPLED_ROWS].tobytes() for _, rows in self._rows_of(evenly(every, _SAMPLED_PIECES))]
        return self._unpacked(b"".join(parts))

    def rows_at(self, hits: Sequence[Hit]) -> list[Floats]:
        """For each, the rows that hold it."""
        by_file: dict[str, list[Hit]] = {}
        for hit in hits:
            by_file.setdefault(hit.file, []).append(hit)
        found: dict[Hit, Floats] = {}
        for file in (x for x in self._archive.files if x.path in by_file):
            found.update(zip(own := by_file[file.path], self._rows_in(file, own), strict=True))
        return [found[hit] for hit in hits]

    def _rows_in(self, file: AudioFile, hits: list[Hit]) -> list[Floats]:
        bounds = [(int(hit.start / ROW_SECONDS), int(hit.end / ROW_SECONDS) + 2) for hit in hits]
        needed = [
            piece
            for piece in self._job.pieces_of(file)
            if any(first * ROW_SAMPLES < piece.end and end * ROW_SAMPLES > piece.start for first, end in bounds)
        ]
        found: list[list[Floats]] = [[self._no_rows] for _ in hits]
        for piece, rows in self._rows_of(needed):
            zero = piece.start // ROW_SAMPLES
            for parts, (first, end) in zip(found, bounds, strict=True):
                if len(own := rows[max(first - zero, 0) : max(end - zero, 0)]):
                    parts.append(as_floats(evenly(own, _MOST_ROWS)))
        return list(map(np.concatenate, found))

    def _rows_of(self, pieces: list[Piece]) -> Iterator[tuple[Piece, Rows]]:
        for used in use_pieces(self._archive, self._job, pieces, self._unpacked):
            yield from ((used.piece, rows) for rows in used.results)

    def _packed_rows(self, piece: Piece, chunks: Iterator[Floats]) -> bytes:
        blocks = (np.rint(rows * STEPS).clip(-127, 127).astype(np.int8) for rows in self._maker.rows_in(chunks))
        data = b"".join(block.tobytes() for block in blocks)
        first, end = ((x - piece.heard_from) / ROW_SAMPLES * self._maker.size for x in (piece.start, piece.end))
        return data[int(first) : int(min(end, len(data)))]

    def _unpacked(self, data: Buffer) -> Rows:
        return np.frombuffer(data, np.int8).reshape(-1, self._maker.size)


def as_floats(rows: Rows) -> Floats:
    return rows * np.float32(1 / STEPS)
