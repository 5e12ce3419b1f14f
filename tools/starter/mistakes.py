"""The background that was taken for an alert. It is rare, so training meets it again until it is learned."""

import numpy as np

from edgecil_core.types import Floats, Integers
from tools.starter.material import BEHIND_LAYERS

REPEATED_SHARE = 0.45
# Scores beyond this count no more, since a layer may really hold the sound.
HIGHEST_SCORE = 0.6
# Repeats begin once the weights add up to this, so that the first few mistakes are not learned by heart.
LEAST_TOTAL = 6


class Mistakes:
    def __init__(self) -> None:
        self._weights = np.zeros(BEHIND_LAYERS)

    def note(self, layers: Integers, scores: Floats) -> None:
        """Each layer's highest score for an alert that it does not hold."""
        self._weights[layers] = np.minimum(scores, HIGHEST_SCORE) ** 2

    def draw(self, count: int, rng: np.random.Generator) -> Integers:
        fresh, total = rng.integers(BEHIND_LAYERS, size=count), self._weights.sum()
        if total < LEAST_TOTAL:
            return fresh
        repeated = rng.choice(BEHIND_LAYERS, count, p=self._weights / total)
        return np.where(rng.random(count) < REPEATED_SHARE, repeated, fresh)
