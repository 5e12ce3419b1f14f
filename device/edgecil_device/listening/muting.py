"""A correction knows its sound by the window, which changes when the sound ends. A detector goes on answering."""

from collections import deque

import numpy as np

from edgecil_core.heads.scoring import Scorer
from edgecil_core.types import Decibels, Floats

# A sound is over when the level is this far under its loudest.
_FALLEN: Decibels = 15


class Muting:
    """Follows one stream, with one scorer. What was muted as its sound ended stays so, for that many decisions."""

    def __init__(self, scorer: Scorer, decisions: int) -> None:
        self.scorer = scorer
        self._levels = deque[float](maxlen=decisions)
        self._kept: Floats | float = 1

    def mute(self, by_step: Floats, kept: Floats, levels: Floats) -> None:
        """`by_step` is [windows, labels], and has been multiplied by `kept`. `levels` is [windows, steps]."""
        for scores, own, level in zip(by_step, kept, levels.max(1).tolist(), strict=True):
            self._levels.append(level)
            self._kept = np.minimum(self._kept, own) if level < max(self._levels) - _FALLEN else own
            scores *= self._kept / (own + 1e-12)
