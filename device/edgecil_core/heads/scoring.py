"""Every label's score: the head's, an imported network's own, and only those that the user wants."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgecil_core.heads.discriminant import head_for
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.network.embedding import Embedder, Windows
from edgecil_core.types import Floats

# PANNs tags a file in pieces of this many frames. The last piece may be half as long again.
PIECE_FRAMES = 1_024
# Stands for taught background. No label can have a control character.
_MUTED = "\0"


class Scorer:
    """`tags` names each of the tagger's outputs, or is None for one that is ignored.

    Where a sound belongs to one of the table's classes, or to background that was taught, the tags give way. The
    table's first `stored` prototypes were not taught. For `corrected`, see `Head`.
    """

    def __init__(
        self,
        table: PrototypeTable,
        tags: Sequence[str | None] = (),
        stored: int | None = None,
        only: Collection[str] | None = None,
        corrected: Mapping[str, Floats] = {},
    ) -> None:
        if tags and stored is not None:
            table = replace(table, labels=(*table.labels[:stored], *(x or _MUTED for x in table.labels[stored:])))
        sources = [*table.classes, *tags]
        self.labels = sorted({x for x in sources if x and x != _MUTED and (only is None or x in only)})
        corrected = {label: corrected[label] for label in self.labels if label in corrected}
        self._head, self.rule = head_for(table, corrected), table.rule
        self._corrected = np.flatnonzero([label in corrected for label in self.labels])
        self._plain = self.labels == sources and not corrected
        self._exclusive = only is not None and not self.rule.overlapping
        # A label takes the higher of its prototypes' score and its tag's. The last source is a zero.
        own = {label: column for column, label in enumerate(self._head.labels)}
        tagged = {label: column for column, label in enumerate(tags, len(own))}
        self._own = np.array([own.get(x, -1) for x in self.labels], int)
        self._tagged = np.array([tagged.get(x, -1) for x in self.labels], int)

    def scores(self, windows: Windows) -> Floats:
        """[windows, labels]."""
        if self._head.columns or windows.tags is None:
            return self._combine(self._head.scores(windows.embeddings), windows.tags)
        return windows.tags.take(self._tagged, 1)

    def clip_scores(self, embedder: Embedder, mel_chunks: Iterable[Floats]) -> Floats:
        if not embedder.tagger:
            return self._combine(self._head.clip_scores(embedder.clip_windows(mel_chunks))[None], None)[0]
        tally = _TagTally(embedder, from_steps=bool(self._head.columns) and not embedder.graph.has_peak)
        if self._head.columns:
            own = self._head.clip_scores(embedder.clip_windows(tally.through(mel_chunks), tally.add_steps))
        else:
            deque(tally.through(mel_chunks), maxlen=0)
            own = np.zeros(0)
        return self._combine(own[None], tally.mean()[None])[0]

    def _combine(self, columns: Floats, tags: Floats | None) -> Floats:
        if self._plain and tags is None:
            return columns
        own, mistaken = columns[:, : len(self._head.labels)], columns[:, len(self._head.labels) :]
        left = own[:, :0] if tags is None else tags * np.square(1 - own.sum(1, keepdims=True))
        if self._exclusive:
            # A class that loses to an unwanted one is not what was heard.
            own = own * (own >= own.max(1, keepdims=True, initial=0))
        sources = np.concatenate((own, left, np.zeros((len(own), 1), np.float32)), 1)
        scores = np.maximum(sources.take(self._own, 1), sources.take(self._tagged, 1))
        if len(self._corrected):
            scores[:, self._corrected] *= np.square(1 - mistaken)
        return scores


class _TagTally:
    """A file's tags, as their publishers compute them: the mean over patches, or over long pieces.

    With `from_steps`, the embedder runs those patches anyway, and hands their tags to `add_steps`.
    """

    def __init__(self, embedder: Embedder, from_steps: bool) -> None:
        self._embedder, self._graph, self._from_steps = embedder, embedder.graph, from_steps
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
                    self._add(self._embedder.tag_patches(held[: size + (count - 1) * hop], size, hop), size)
                    held = held[count * hop :]
            yield mel
        if not self._from_steps:
            last = max(len(held), graph.period(graph.taps[-1])) if graph.has_peak else size
            self._add(self._embedder.tag_patches(np.pad(held, ((0, last - len(held)), (0, 0))), last, last), last)

    def add_steps(self, tags: Floats) -> None:
        """Leaves out the patches that start before the audio, and those that only pad a short clip."""
        steps, first = self._steps + np.arange(len(tags)), self._graph.memory
        self._steps += len(tags)
        if self._from_steps:
            self._add(tags[(steps == first) | (steps > first) & (steps * self._graph.stride < self._frames)], 1)

    def mean(self) -> Floats:
        return np.minimum(self._total / self._weight, 1)

    def _add(self, tags: Floats, weight: int) -> None:
        self._total = self._total + weight * tags.sum(0)
        self._weight = self._weight + weight * len(tags)
