"""Every label's score: the head's, an imported network's own, and only those that the user wants."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgecil.core.embedding import Embedder, Windows
from edgecil.core.head import Head
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Floats

# PANNs tags a file in pieces of this many frames. The last piece may be half as long again.
PIECE_FRAMES = 1_024
# Stands for taught background. No label can have a control character.
_MUTED = "\0"


class Scorer:
    """`tags` names each of the tagger's outputs, or is None for one that is ignored.

    Where a sound belongs to one of the table's classes, or to background that was taught, the tags give way. The
    table's first `stored` prototypes were not taught.
    """

    def __init__(
        self,
        table: PrototypeTable,
        tags: Sequence[str | None] = (),
        stored: int | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        if tags and stored is not None:
            table = replace(table, labels=(*table.labels[:stored], *(x or _MUTED for x in table.labels[stored:])))
        self._head, self.multi_label = Head(table), table.multi_label
        sources = [*self._head.labels, *tags]
        self.labels = sorted({x for x in sources if x and x != _MUTED and (only is None or x in only)})
        self._plain, self._exclusive = self.labels == sources, only is not None and not table.multi_label
        # A label takes the higher of its prototypes' score and its tag's. The last source is a zero.
        own = {label: column for column, label in enumerate(self._head.labels)}
        tagged = {label: column for column, label in enumerate(tags, len(own))}
        self._own = np.array([own.get(x, -1) for x in self.labels], int)
        self._tagged = np.array([tagged.get(x, -1) for x in self.labels], int)

    def scores(self, windows: Windows) -> Floats:
        """[windows, labels]."""
        if self._head.labels or windows.tags is None:
            return self._combine(self._head.scores(windows.embeddings), windows.tags)
        return windows.tags.take(self._tagged, 1)

    def clip_scores(self, embedder: Embedder, mel_chunks: Iterable[Floats]) -> Floats:
        if not embedder.tagger:
            return self._combine(self._head.clip_scores(embedder.clip_windows(mel_chunks))[None], None)[0]
        tally = _TagTally(embedder)
        chunks = tally.through(mel_chunks)
        if self._head.labels or not embedder.graph.has_peak:
            own = self._head.clip_scores(embedder.clip_windows(chunks, tally.add_steps))
        else:
            deque(chunks, maxlen=0)
            own = np.zeros(0)
        return self._combine(own[None], tally.mean()[None])[0]

    def _combine(self, own: Floats, tags: Floats | None) -> Floats:
        if self._plain and tags is None:
            return own
        left = own[:, :0] if tags is None else tags * np.square(1 - own.sum(1, keepdims=True))
        if self._exclusive:
            # A class that loses to an unwanted one is not what was heard.
            own = own * (own >= own.max(1, keepdims=True, initial=0))
        sources = np.concatenate((own, left, np.zeros((len(own), 1), np.float32)), 1)
        return np.maximum(sources.take(self._own, 1), sources.take(self._tagged, 1))


class _TagTally:
    """A file's tags, as their publishers compute them: the mean over patches, or over long pieces."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._graph = embedder, embedder.graph
        self._total, self._weight = np.zeros(1), 0
        self._frames = self._steps = 0

    def through(self, mel_chunks: Iterable[Floats]) -> Iterator[Floats]:
        piece = self._embedder.silence(0)
        for mel in mel_chunks:
            self._frames += len(mel)
            if self._graph.has_peak:
                piece = np.concatenate((piece, mel))
                while len(piece) > 1.5 * PIECE_FRAMES:
                    self._add_piece(piece[:PIECE_FRAMES])
                    piece = piece[PIECE_FRAMES:]
            yield mel
        if self._graph.has_peak:
            shortest = self._graph.period(self._graph.taps[-1])
            self._add_piece(np.pad(piece, ((0, max(shortest - len(piece), 0)), (0, 0))))

    def add_steps(self, tags: Floats) -> None:
        """Leaves out the patches that start before the audio, and those that only pad a short clip."""
        steps, first = self._steps + np.arange(len(tags)), self._graph.memory
        self._steps += len(tags)
        if not self._graph.has_peak:
            inside = (steps == first) | (steps > first) & (steps * self._graph.stride < self._frames)
            self._total, self._weight = self._total + tags[inside].sum(0), self._weight + int(inside.sum())

    def mean(self) -> Floats:
        return np.minimum(self._total / self._weight, 1)

    def _add_piece(self, mel: Floats) -> None:
        self._total, self._weight = self._total + len(mel) * self._embedder.tag_whole(mel), self._weight + len(mel)
