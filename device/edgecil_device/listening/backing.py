"""A label whose detector is weak is also heard by its window, but only where the two agree."""

import numpy as np

from edgecil_core.heads.scoring import Scorer
from edgecil_core.types import Floats


class Backing:
    """Follows one stream, with one scorer. It starts open, since a sound may be going on."""

    def __init__(self, scorer: Scorer, window_decisions: int) -> None:
        self.scorer, self._window = scorer, window_decisions
        self._now, self._backed_at = 0, np.zeros(len(scorer.labels), int)

    def backed(self, by_window: Floats, by_step: Floats) -> Floats:
        """Each is [windows, labels]."""
        assert self.scorer.backings is not None
        for window, is_backed in zip(by_window, by_step >= self.scorer.backings, strict=True):
            self._now += 1
            self._backed_at[is_backed] = self._now
            window *= self._backed_at >= self._now - self._window
        return by_window
