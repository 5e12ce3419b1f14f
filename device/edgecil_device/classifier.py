"""A backbone and a head, put to work on clips and streams."""

import os
import threading
from collections.abc import Callable

import msgspec
import numpy as np

from edgecil.core.backbone import BackboneStream
from edgecil.core.embedding import Embedder
from edgecil.core.frontend import FrontEnd
from edgecil.core.head import Head
from edgecil.core.units import Audio, Floats, Seconds
from edgecil_device.stream import ScoreStream

BASE_DOMAIN = "base"


class Classification(msgspec.Struct, frozen=True):
    file: str | None  # None for an array
    label: str | None  # None for an unknown sound
    score: float  # the highest of `scores`
    scores: dict[str, float]
    domain: str = BASE_DOMAIN


class Classifier:
    def __init__(self, front_end: FrontEnd, new_backbone: Callable[[], BackboneStream]) -> None:
        self.front_end = front_end
        self._new_backbone = new_backbone
        self._per_thread = threading.local()

    @property
    def embedder(self) -> Embedder:
        """For one clip at a time. Each thread has its own."""
        if not hasattr(self._per_thread, "embedder"):
            self._per_thread.embedder = Embedder(self.front_end, self._new_backbone())
        return self._per_thread.embedder

    def classify(self, audio: Audio, rate: int | None, head: Head) -> Classification:
        embedder = self.embedder
        scores: Floats = head.clip_scores(
            embedder.clip_windows(self.front_end.mel_chunks(audio, rate, embedder.stride))
        )
        return Classification(
            None if isinstance(audio, np.ndarray) else os.fspath(audio),
            head.label_of(scores),
            float(scores.max(initial=0)),
            dict(zip(head.labels, scores.tolist(), strict=True)),
        )

    def stream(self, current_head: Callable[[], Head], hop: Seconds) -> ScoreStream:
        return ScoreStream(Embedder(self.front_end, self._new_backbone()), current_head, hop)
