"""Rows to margins. A row matches as the very sound of the examples, by its view, or as one of their kind."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgecil_core.types import Floats

# Kinship runs from 0 for the archive's average to 1 for the examples. Its margin is what it has above this.
AKIN = 0.72
# The higher of the two margins counts. The views' takes in the first share of the other, and kinship's the second.
_KINSHIP_SHARE, _VIEWS_SHARE = 0.1, 0.25
_BLOCK = 256


class Measure(NamedTuple):
    # [planes, size + 1], the last a bias. With a `least_kinship`, the last plane gives the kinship.
    planes: Floats
    least_kinship: float | None = None

    def margins(self, rows: NDArray[Any], steps: float = 1) -> Floats:
        """`rows` are multiplied by `steps`."""
        weights = self.planes[:, :-1].T / np.float32(steps)
        products = np.empty((len(rows), len(self.planes)), np.float32)
        # Rows that are converted a few at a time stay in the processor's cache.
        for start in range(0, len(rows), _BLOCK):
            block = rows[start : start + _BLOCK, : len(weights)].astype(np.float32)
            np.matmul(block, weights, products[start : start + _BLOCK])
        margins = np.add(products.T, self.planes[:, -1:], order="C")
        if self.least_kinship is None:
            return margins.max(0)
        same, kinship = margins[:-1].max(0), margins[-1]
        as_the_same = same + _KINSHIP_SHARE * (kinship - AKIN / 2)
        return np.maximum(as_the_same, kinship - self.least_kinship + _VIEWS_SHARE * same)
