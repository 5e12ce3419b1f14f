"""Samples in, scores out, in chunks of any size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil.core.audio import require_finite, to_mono
from edgecil.core.embedding import WINDOW_STEPS, Embedder
from edgecil.core.errors import require_range
from edgecil.core.frontend import MelStream
from edgecil.core.head import Head
from edgecil.core.units import Floats, Seconds

DEFAULT_HOP: Seconds = 0.1


class Decision(NamedTuple):
    """What one window holds."""

    time: Seconds  # of the window's end, from the start of the stream
    labels: list[str]
    scores: Floats  # [labels]
    embedding: Floats
    levels: Floats  # of each step since the last decision, in dB below full scale


class ScoreStream:
    """Takes audio at the model's rate. `hop` is rounded to whole steps."""

    def __init__(self, embedder: Embedder, current_head: Callable[[], Head], hop: Seconds) -> None:
        self.step_seconds = embedder.step_seconds
        require_range("hop", hop, self.step_seconds / 2, WINDOW_STEPS * self.step_seconds)
        self.hop_steps = max(round(hop / self.step_seconds), 1)
        self.sample_rate = embedder.front_end.settings.sample_rate
        self._embedder, self._current_head = embedder, current_head
        self._mel = MelStream(embedder.front_end, self.hop_steps * embedder.stride)
        self._step_samples = round(self.step_seconds * self.sample_rate)
        self._steps = 0

    def push(self, samples: NDArray[Any]) -> list[Decision]:
        """The decisions that these samples complete."""
        mel = self._mel.push(require_finite(to_mono(samples), "the stream"))
        head, hop, decisions = self._current_head(), self.hop_steps, []
        for embeddings, _, levels in self._embedder.push(mel, hop):
            scores, decibels = head.scores(embeddings), self._embedder.front_end.decibels(levels)
            for index in range(len(scores)):
                self._steps += hop
                time, new_levels = self._steps * self._step_samples / self.sample_rate, decibels[index * hop :][:hop]
                decisions.append(Decision(time, head.labels, scores[index], embeddings[index], new_levels))
        return decisions

    def drain(self) -> list[Decision]:
        """Follows the audio with silence, until its last sound has left the window."""
        return self.push(np.zeros((WINDOW_STEPS + 2 * self.hop_steps) * self._step_samples, np.float32))
