"""The threshold, the hold time and the cool-down of each label."""

import math
from collections.abc import Collection, Mapping

from edgecil_core import defaults
from edgecil_core.errors import require_range
from edgecil_core.labels import clean_label, require_labels

# AudioSet's words for an empty room. They are events only where they have a threshold of their own.
_AMBIENCE = ("Silence", "White noise", "Pink noise", "Noise", "Static", "Inside, small room", "Environmental noise")
# One value for every class, or values for some.
PerClass = float | Mapping[str, float]


class Setting:
    """One of the three rules, for each class. The key "*" stands for the classes that are not named."""

    def __init__(
        self, name: str, given: PerClass, default: float, highest: float, unless_named: Mapping[str, float] = {}
    ) -> None:
        values = given if isinstance(given, Mapping) else {"*": given}
        self.values = {"*": default} | {clean_label(x): value for x, value in values.items()}
        self._unless_named = unless_named
        for value in self.values.values():
            require_range(name, value, 0, highest)

    def __getitem__(self, label: str) -> float:
        return self.values.get(label, self._unless_named.get(label, self.values["*"]))

    @property
    def labels(self) -> set[str]:
        return set(self.values) - {"*"}


class EventRules:
    def __init__(self, threshold: PerClass, hold: PerClass, cooldown: PerClass) -> None:
        self.threshold = Setting("threshold", threshold, defaults.THRESHOLD, 1, dict.fromkeys(_AMBIENCE, math.inf))
        self.hold = Setting("hold time", hold, defaults.HOLD, 86_400)
        self.cooldown = Setting("cool-down", cooldown, defaults.COOLDOWN, 86_400)

    def with_thresholds(self, thresholds: Mapping[str, float]) -> "EventRules":
        return EventRules(self.threshold.values | dict(thresholds), self.hold.values, self.cooldown.values)

    def require_known(self, labels: Collection[str]) -> None:
        for setting in (self.threshold, self.hold, self.cooldown):
            require_labels(setting.labels, labels)
