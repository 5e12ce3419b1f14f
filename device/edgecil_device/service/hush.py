"""A lesson's own takes are no events. A sound that outlasts the lesson is one, since it may be a real alarm."""

import math
from collections.abc import Callable

from edgecil_core.types import Seconds
from edgecil_device.event import Event

# A sound's end is known no better than this.
_MARGIN: Seconds = 0.5


class Hush:
    """Follows one source. Times are those of its audio."""

    def __init__(self) -> None:
        self._since: Seconds = math.inf
        self._until: Seconds = -math.inf
        self.held: dict[str, Event] = {}

    def begin(self, now: Seconds) -> None:
        self._since, self._until = now, math.inf

    def end(self, now: Seconds) -> None:
        self._until = now

    def passed(self, events: list[Event], heard_until: Callable[[str], Seconds]) -> list[Event]:
        """Those to report now. `heard_until` gives the end so far of a label's sound."""
        passed = []
        for event in events:
            if event.ongoing and event.alerted > self._since and event.start < self._until:
                self.held[event.label] = event
            elif not (alert := self.held.pop(event.label, None)):
                passed.append(event)
            elif event.end > self._until + _MARGIN:
                passed += [alert, event]
        outlasting = [label for label in self.held if heard_until(label) > self._until + _MARGIN]
        return passed + [self.held.pop(label) for label in outlasting]
