"""What a search keeps of each 0.32 s: the direction of its view, and then that of what the starter makes of it.

A view tells one particular sound from all others. The starter's taps tell its kind, such as a dog's bark.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edgecil_core.audio.front_end import MelStream
from edgecil_core.audio.samples import in_blocks
from edgecil_core.detectors import spectrum
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE, TICK_SECONDS, TICK_SLICES, ViewStream
from edgecil_core.domains.domain import BASE
from edgecil_core.formats.bundle import Bundle
from edgecil_core.heads.step_detectors import pooled_roots
from edgecil_core.types import Floats, Seconds
from edgecil_device.engines.backbone import Backbone

RATE = 16_000
# One row is also one of the starter's steps.
_ROW_TICKS = 2
ROW_SECONDS: Seconds = _ROW_TICKS * TICK_SECONDS
ROW_SAMPLES = round(ROW_SECONDS * RATE)
ROW_SLICES = _ROW_TICKS * TICK_SLICES
ROW_FRAMES = ROW_SLICES * spectrum.SLICE_FRAMES
# All that a row depends on lies within this.
MEMORY: Seconds = 4
_POOLED_STEPS, _BLOCK_ROWS = 2, 16


class RowMaker:
    """Without a `starter`, a row is its view alone."""

    def __init__(self, starter: Bundle | None = None, engine: str | None = None) -> None:
        self._backbone = Backbone(starter, engine, 1) if starter else None
        self._table = self._backbone and self._backbone.stored.table
        self.size = SIZE + (self._table.whitening.shape[1] if self._table else 0)
        self.identity = everyday_bank().id, self._backbone and self._backbone.stored.model_id

    def rows_in(self, chunks: Iterable[Floats]) -> Iterator[Floats]:
        """Samples at `RATE` to blocks of [rows, size]."""

        def mel_blocks() -> Iterator[Floats]:
            stream = MelStream(spectrum.front_end_at(RATE), ROW_FRAMES)
            yield from map(stream.push, in_blocks(chunks, _BLOCK_ROWS * ROW_SAMPLES))
            yield stream.finish()

        return self.rows_of(mel_blocks())

    def rows_of(self, mel_blocks: Iterable[Floats]) -> Iterator[Floats]:
        """Each block holds the frames of whole rows."""
        views, whitening = ViewStream(), everyday_bank().whitening
        if self._backbone:
            self._backbone = self._backbone.in_this_process()
            (embedder := self._backbone.embedder(self._backbone.stored.domains[BASE])).reset()
        for mel in filter(len, mel_blocks):
            rows = whitening.directions(views.push(spectrum.slices_of(mel))[_ROW_TICKS - 1 :: _ROW_TICKS])
            if self._table:
                roots = [pooled_roots((_POOLED_STEPS,), x.taps, x.steps) for x in embedder.push(mel)]
                rows = np.hstack((rows, self._table.directions(np.concatenate(roots))))
            yield rows
