"""What a service's page has set. Each change is a record among the lessons, so that one undo serves both."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from edgecil_core import defaults
from edgecil_device.state.knowledge import Step

Value = TypeVar("Value")
# Stands for the labels that have no setting of their own.
REST = "*"
# The threshold of each sensitivity.
SENSITIVITIES = {"very low": 0.8, "low": 0.6, "normal": defaults.THRESHOLD, "high": 0.25, "very high": 0.15}
STRICTEST = max(SENSITIVITIES.values())


class SettingsChange(msgspec.Struct, frozen=True, omit_defaults=True):
    """None goes back to the configuration."""

    thresholds: dict[str, float | None] = {}
    domains: dict[str, str | None] = {}
    switches: dict[str, bool | None] = {}
    # In seconds since 1970.
    time: int = 0

    def __str__(self) -> str:
        if len(self.switches) > 1:
            return "choosing which sounds matter"
        phrases = [_switching(_subject(label), is_on) for label, is_on in self.switches.items()]
        phrases += [f"setting {_subject(label)} to {_level(value)}" for label, value in self.thresholds.items()]
        phrases += [f"setting the room of {x!r} to {room or 'its default'}" for x, room in self.domains.items()]
        return ", ".join(phrases[:3]) + (", and more" if phrases[3:] else "")


class PageSettings(msgspec.Struct, frozen=True):
    thresholds: dict[str, float] = {}
    # By source.
    domains: dict[str, str] = {}
    # Whether a label is reported.
    switches: dict[str, bool] = {}

    def changed(self, change: SettingsChange) -> "PageSettings":
        return PageSettings(
            _updated(self.thresholds, change.thresholds),
            _updated(self.domains, change.domains),
            _updated(self.switches, change.switches),
        )

    def after(self, step: Step) -> "PageSettings":
        """A label's settings follow it to a new name, and go with it. Whoever teaches a sound wants to hear of it."""
        thresholds, switches = _moved(self.thresholds, step.moved), _moved(self.switches, step.moved)
        for label in step.taught:
            if thresholds.get(label, thresholds.get(REST, 0)) > STRICTEST:
                thresholds[label] = defaults.THRESHOLD
            if label in switches:
                switches[label] = True
        return PageSettings(thresholds, self.domains, switches)


def nearest_sensitivity(threshold: float) -> str:
    return min(SENSITIVITIES, key=lambda name: abs(SENSITIVITIES[name] - threshold))


def _updated(settings: Mapping[str, Value], changes: Mapping[str, Value | None]) -> dict[str, Value]:
    return {name: value for name, value in {**settings, **changes}.items() if value is not None}


def _moved(settings: Mapping[str, Value], moved: Mapping[str, str | None]) -> dict[str, Value]:
    kept = {label: value for label, value in settings.items() if label not in moved}
    return kept | {new: settings[old] for old, new in moved.items() if new and old in settings}


def _subject(label: str) -> str:
    return "all other sounds" if label == REST else repr(label)


def _switching(subject: str, is_on: bool | None) -> str:
    return f"resetting the switch of {subject}" if is_on is None else f"switching {subject} {'on' if is_on else 'off'}"


def _level(threshold: float | None) -> str:
    if threshold is None:
        return "the default sensitivity"
    name = nearest_sensitivity(threshold)
    return f"{name} sensitivity" if SENSITIVITIES[name] == threshold else f"a threshold of {threshold:g}"
