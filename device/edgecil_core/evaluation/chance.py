"""What a count of events can and cannot show, if they come independently of each other."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from edgecil_core.types import Floats

# Left out at each end of an interval.
_TAIL = 0.025


@lru_cache(10_000)
def count_interval(count: int) -> tuple[float, float]:
    """The exact 95% interval for the mean of a Poisson count."""
    counts, log_factorials = np.arange(count + 1), _log_factorials(count)

    def chances(mean: float) -> Floats:
        return np.exp(counts * math.log(mean) - mean - log_factorials)

    high = _where_it_falls_to(_TAIL, lambda mean: float(chances(mean).sum()), count)
    low = _where_it_falls_to(1 - _TAIL, lambda mean: float(chances(mean)[:-1].sum()), count) if count else 0
    return low, high


def chance_of_at_least(count: int, total: int, share: float) -> float:
    """That so many of `total` events fall within that share of the time, at an even rate."""
    counts, log_factorials = np.arange(count, total + 1), _log_factorials(total)
    log_ways = log_factorials[total] - log_factorials[counts] - log_factorials[total - counts]
    return float(np.exp(log_ways + counts * math.log(share) + (total - counts) * math.log1p(-share)).sum())


def _log_factorials(highest: int) -> Floats:
    return np.log(np.arange(highest + 1).clip(1)).cumsum()


def _where_it_falls_to(chance: float, chance_at: Callable[[float], float], count: int) -> float:
    reach = 3 * math.sqrt(count) + 4
    low, high = max(count - reach, 0), count + reach
    while high - low > 1e-5:
        middle = (low + high) / 2
        low, high = (middle, high) if chance_at(middle) > chance else (low, middle)
    return high
