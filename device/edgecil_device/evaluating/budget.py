"""Thresholds for a budget of false alarms."""

from edgecil_core.evaluation.events import Counts, LabelResult, hours_needed


def within_budget(result: LabelResult, budget: float, hours: float) -> Counts | None:
    """Of the thresholds that keep the budget, the one that finds most, and then the nearest to that in use."""
    if not result.sweep:
        return None
    # At a low threshold events run together, so a count that falls there is no gain.
    over = [index for index, point in enumerate(result.sweep) if point.false_alarms_per_hour > budget]
    allowed = result.sweep[max(over, default=-1) + 1 :] or result.sweep[-1:]
    may_lower = hours >= hours_needed(budget)
    allowed = [point for point in allowed if may_lower or _threshold(point) >= _threshold(result)]
    return max(allowed, key=lambda x: (x.found, -abs(_threshold(x) - _threshold(result))))


def _threshold(counts: Counts) -> float:
    return counts.threshold or 0
