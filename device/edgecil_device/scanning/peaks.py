"""A margin for each moment to separate matches, the best first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgecil_core.detectors.planes import ALERT_MARGIN
from edgecil_core.types import Floats

# A match goes on while it stays within this of its peak, or of the default threshold. That is about half the score.
_DEPTH = 0.18
_FIRST_LOOK = 64


class Peak(NamedTuple):
    first: int
    last: int
    margin: float


def peaks_in(margins: Floats, longest_pause: int) -> Iterator[Peak]:
    """No peak holds or crosses a NaN, and `margins` is used up. Pauses up to that many rows are bridged."""
    # NumPy's quickest sort takes no NaN.
    for top in np.argsort(np.nan_to_num(-margins, nan=np.inf)):
        if not np.isnan(margin := float(margins[top])):
            bar = min(margin, ALERT_MARGIN) - _DEPTH
            first = top - _reach(margins[top::-1], bar, longest_pause)
            last = top + _reach(margins[top:], bar, longest_pause)
            margins[first : last + 1] = np.nan
            for side in (margins[:first][::-1], margins[last + 1 :]):
                _before_nan(side[:longest_pause])[:] = np.nan
            yield Peak(int(first), int(last), margin)


def _reach(margins: Floats, bar: float, longest_pause: int) -> int:
    """The last row that still belongs to the match at the first."""
    length = _FIRST_LOOK
    while True:
        seen = _before_nan(margins[:length])
        above = np.flatnonzero(seen >= bar)
        breaks = np.flatnonzero(np.diff(above, append=len(seen)) > longest_pause + 1)
        if len(breaks) or len(seen) < length:
            return int(above[breaks[0] if len(breaks) else -1])
        length *= 4


def _before_nan(margins: Floats) -> Floats:
    found = np.flatnonzero(np.isnan(margins))
    return margins[: found[0]] if len(found) else margins
