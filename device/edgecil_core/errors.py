"""The one error family."""

import re
from collections.abc import Collection

from edgecil_core.redaction import without_addresses


class EdgecilError(Exception):
    """A failure that the user can act on: `message` names the cause, and `hint` says what to do.

    Messages end up in logs and on brokers, so none repeats an address.
    """

    def __init__(self, message: str, hint: str = "") -> None:
        self.message = without_addresses(message)
        self.hint = hint
        super().__init__(self.message, hint)

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()

    def for_a_page(self) -> str:
        """Without the advice that only the command line can follow."""
        advice = (x for x in re.split(r"(?<=[.?]) ", self.hint) if not re.search(r"`edgecil | --\w", x))
        return " ".join([self.message, *advice]).strip()


class AudioError(EdgecilError):
    """One recording cannot be used. Others in the same batch may be fine."""


class StateError(EdgecilError):
    """The device's state cannot be read or written. That may pass, as a full disk does."""


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise EdgecilError(f"There is no {name} named {value!r}.", f"Choose one of {', '.join(choices)}.")


def require_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise EdgecilError(f"The {name} cannot be {value}.", f"Choose from {low:g} to {high:.10g}.")
