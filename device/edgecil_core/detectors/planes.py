"""Planes to scores. A detector is a few planes, of which the best counts, so that a sound may have several parts."""

import numpy as np

from edgecil_core import defaults
from edgecil_core.detectors.bank import everyday_bank
from edgecil_core.detectors.features import SIZE
from edgecil_core.types import Floats

# Of a taught sound, and of one that a model was trained on, which has more clips.
PLANES, TRAINED_PLANES = 2, 8
# The margin that gave 0.2 false alarms a busy hour in validation. It scores the default threshold.
ALERT_MARGIN = 0.02
_FEW = 4
_SLOPE, _HIGHEST = 5, 0.99
_ODDS_AGAINST = float((_HIGHEST / defaults.THRESHOLD - 1) * np.exp(_SLOPE * ALERT_MARGIN))


class Planes:
    """`planes` is [detectors, planes of each, SIZE + 1]."""

    def __init__(self, planes: Floats) -> None:
        whitening = everyday_bank().whitening
        flat = planes.swapaxes(0, 1).reshape(-1, SIZE + 1)
        # One product gives the margins, and what whitening takes from a view's length.
        self._matrix = np.hstack((whitening.damped(flat[:, :-1]).T, whitening.axes * np.sqrt(1 - whitening.gains**2)))
        self._centre, self._biases = whitening.centre, flat[:, -1].copy()
        self._planes, self._shape = flat[:, :-1], (-1, planes.shape[1], len(planes))

    def margins(self, views: Floats) -> Floats:
        """[views, detectors]."""
        centred = views - self._centre
        # For a few rows, BLAS would take longer to rearrange the matrix than to multiply.
        projected = (centred[:, None] @ self._matrix)[:, 0] if len(views) <= _FEW else centred.dot(self._matrix)
        margins, taken = projected[:, : len(self._biases)], projected[:, len(self._biases) :]
        margins /= np.sqrt(np.vecdot(centred, centred) - np.vecdot(taken, taken))[:, None]
        margins += self._biases
        return np.maximum.reduce(margins.reshape(self._shape), 1)

    def margins_behind(self, views: Floats, heard: Floats) -> Floats:
        """The same, once the direction of a sound that is heard in each view is taken out. It may hide another."""
        directions = everyday_bank().whitening.directions(views)
        directions -= np.vecdot(directions, heard)[:, None] * heard
        margins = directions @ self._planes.T / np.sqrt(np.vecdot(directions, directions))[:, None] + self._biases
        return np.maximum.reduce(margins.reshape(self._shape), 1)


def scores_of(margins: Floats) -> Floats:
    return _HIGHEST / (1 + _ODDS_AGAINST * np.exp(-_SLOPE * margins))
