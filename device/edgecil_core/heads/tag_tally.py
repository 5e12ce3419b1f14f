"""A whole file's tags."""

from collections.abc import Iterable, Iterator

import numpy as np

from edgecil_core.network.embedding import Embedder, Windows
from edgecil_core.network.tagger import Tagger
from edgecil_core.types import Floats

# PANNs tags a file in pieces of this many frames. The last piece may be half as long again.
PIECE_FRAMES = 1_024


class TagTally:
    """As their publishers compute them: the mean over patches, or over long pieces.

    With `from_steps`, the embedder runs those patches anyway, and hands them to `add_steps`.
    """

    def __init__(self, embedder: Embedder, tagger: Tagger, from_steps: bool) -> None:
        self._embedder, self._graph, self._from_steps = embedder, embedder.graph, from_steps
        self._tagger = tagger
        self._total, self._weight = np.zeros(1), 0
        self._frames = self._steps = 0

    def through(self, mel_chunks: Iterable[Floats]) -> Iterator[Floats]:
        held, graph = self._embedder.silence(0), self._graph
        # What must be left for the last piece or patch.
        (size, hop), spare = (
            ((PIECE_FRAMES,) * 2, PIECE_FRAMES // 2) if graph.has_peak else ((graph.call_frames, graph.stride), 0)
        )
        for mel in mel_chunks:
            self._frames += len(mel)
            if not self._from_steps:
                held = np.concatenate((held, mel))
                if (count := -((size + spare - len(held)) // hop)) > 0:
                    self._add(self._embedder.patch_taps(held[: size + (count - 1) * hop], size, hop), size)
                    held = held[count * hop :]
            yield mel
        if not self._from_steps:
            last = max(len(held), graph.period(graph.taps[-1])) if graph.has_peak else size
            self._add(self._embedder.patch_taps(np.pad(held, ((0, last - len(held)), (0, 0))), last, last), last)

    def add_steps(self, block: Windows) -> None:
        """Leaves out the patches that start before the audio, and those that only pad a short clip."""
        steps, first = self._steps + np.arange(block.steps), self._graph.memory
        self._steps += block.steps
        if self._from_steps:
            counted = (steps == first) | (steps > first) & (steps * self._graph.stride < self._frames)
            self._add(block.taps[-block.steps :][counted], 1)

    def mean(self) -> Floats:
        return np.minimum(self._total / self._weight, 1)

    def _add(self, taps: Floats, weight: int) -> None:
        tags = self._tagger.scores(taps)
        self._total = self._total + weight * tags.sum(0)
        self._weight = self._weight + weight * len(tags)
