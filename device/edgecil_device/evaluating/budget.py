"""Thresholds for a budget of false alarms."""

from collections.abc import Callable, Mapping, Sequence

from edgecil_core.evaluation.events import Counts, LabelResult, hours_needed

# From each label's threshold, each label's counts as `listen` would make them.
Listen = Callable[[Mapping[str, float]], Mapping[str, Counts]]


def within_budget(results: Sequence[LabelResult], budget: float, hours: float, listen: Listen) -> Mapping[str, Counts]:
    """The sweep proposes, and `listen` has the last word, since one label's threshold can change another's events."""
    swept = {result.label: result for result in results if result.sweep}
    thresholds = {label: _best(result, budget, hours >= hours_needed(budget)) for label, result in swept.items()}
    while True:
        is_unchanged = all(threshold == swept[label].threshold for label, threshold in thresholds.items())
        counts = {x: _counts_alone(result) for x, result in swept.items()} if is_unchanged else listen(thresholds)
        over = [x for x in swept if counts[x].false_alarms_per_hour > budget and thresholds[x] < 1]
        if not over:
            return {label: counts[label] for label in swept}
        thresholds |= {label: _next_above(thresholds[label], swept[label].sweep) for label in over}


def _best(result: LabelResult, budget: float, may_lower: bool) -> float:
    """Of those that keep the budget, the one that finds most, and then the nearest to the threshold in use."""
    # At a low threshold events run together, so a count that falls there is no gain.
    over = [index for index, point in enumerate(result.sweep) if point.false_alarms_per_hour > budget]
    allowed = result.sweep[max(over, default=-1) + 1 :] or result.sweep[-1:]
    allowed = [point for point in allowed if may_lower or _threshold(point) >= _threshold(result)]
    return max(allowed, key=lambda x: (x.found, -abs(_threshold(x) - _threshold(result)))).threshold or 0


def _next_above(threshold: float, sweep: Sequence[Counts]) -> float:
    return min(x for x in map(_threshold, sweep) if x > threshold)


def _threshold(counts: Counts) -> float:
    return counts.threshold or 0


def _counts_alone(result: LabelResult) -> Counts:
    return Counts(*(getattr(result, name) for name in Counts.__struct_fields__))
