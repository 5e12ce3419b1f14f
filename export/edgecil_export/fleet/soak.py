"""Watches the first devices of a staged rollout: their health, and their rates of events."""

import logging
import time
from collections.abc import Iterator, Mapping

from edgecil_core.evaluation.chance import chance_of_at_least
from edgecil_core.types import Seconds
from edgecil_device.updates.report import Activity, Report
from edgecil_export.fleet.route import Route

# A jump is to at least this many times the rate before, with at least this many events.
JUMP, FEWEST_EVENTS = 3, 5
# How often chance alone may stop a rollout when the soak ends, and at each look before that.
CHANCE, EARLY_CHANCE = 0.01, 1e-6
_LOOK_SECONDS: Seconds = 0.5
_NO_RATES = "It has no rates of events from before and after the update, so only its health was watched."

logger = logging.getLogger("edgecil")


def watch(
    route: Route, before: Mapping[str, Report], revision: int, seconds: Seconds, any_rate: bool
) -> dict[str, str]:
    """What went wrong on any of the devices in that time. `before` is their reports from before the update."""
    deadline = time.monotonic() + seconds
    while True:
        reports, left = route.reports(), deadline - time.monotonic()
        faults = {
            name: f"It is not healthy after the update. {reports[name].problem or 'It went offline.'}"
            for name in before
            if not (reports[name].online and reports[name].healthy)
        }
        rates = {} if any_rate else dict(_comparable(before, reports, revision))
        chance = (EARLY_CHANCE if left > 0 else CHANCE) / len(before)
        for name, (old, new) in rates.items():
            if change := change_of_rate(old, new, chance):
                faults.setdefault(name, f"{change} If that is meant, export it again and push it with --any-rate.")
        if faults:
            return faults
        if left <= 0:
            for name in () if any_rate else before:
                logger.info("%s: %s", name, what_it_shows(*rates[name], chance) if name in rates else _NO_RATES)
            return {}
        time.sleep(min(left, _LOOK_SECONDS))


def change_of_rate(old: Activity, new: Activity, chance: float) -> str | None:
    """A jump or a fall to nothing, of all events or of a label's, that is less likely than `chance`."""
    share, bar = new.seconds / (old.seconds + new.seconds), _chance_for_each(old, new, chance)
    for label in (*dict.fromkeys([*new.events, *old.events]), None):
        then, now = old.count(label), new.count(label)
        has_jumped = now >= FEWEST_EVENTS and new.per_hour(label) >= JUMP * old.per_hour(label)
        if has_jumped and chance_of_at_least(now, then + now, share) < bar:
            return f"Its {_events(label)} jumped: {_counts(old, new, label)}."
        if not now and (1 - share) ** then < bar:
            return f"Its {_events(label)} fell to nothing: {_counts(old, new, label)}."
    return None


def what_it_shows(old: Activity, new: Activity, chance: float) -> str:
    share = new.seconds / (old.seconds + new.seconds)
    could_fall = (1 - share) ** old.count() < _chance_for_each(old, new, chance)
    limit = "" if could_fall or new.count() else " That is too little to tell whether it still hears anything."
    return f"Events: {_counts(old, new, None)}.{limit}"


def _comparable(
    before: Mapping[str, Report], after: Mapping[str, Report], revision: int
) -> Iterator[tuple[str, tuple[Activity, Activity]]]:
    for name, report in before.items():
        old, new = report.activity, after[name].activity
        if old and new and old.seconds and new.seconds and old.revision != revision == new.revision:
            yield name, (old, new)


def _chance_for_each(old: Activity, new: Activity, chance: float) -> float:
    return chance / (len({*old.events, *new.events}) + 1)


def _events(label: str | None) -> str:
    return "events" if label is None else f"events of {label!r}"


def _counts(old: Activity, new: Activity, label: str | None) -> str:
    then, now = (f"{x.count(label)} in {x.seconds:,.0f} s" for x in (old, new))
    return f"{then} before the update, and {now} since"
