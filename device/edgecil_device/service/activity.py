"""How many events a service has raised lately, under the revision in force."""

import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from edgecil_core.types import Seconds
from edgecil_device.event import Event
from edgecil_device.updates.report import Activity

MINUTES = 60


@dataclass
class _Minute:
    seconds: Seconds = 0
    events: Counter[str] = field(default_factory=Counter)


class ActivityMeter:
    """Time is that of the audio, so a source that is down does not look like a quiet one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._revision = 0
        self._minutes = deque([_Minute()], MINUTES)

    def add_audio(self, seconds: Seconds, revision: int) -> None:
        with self._lock:
            if revision != self._revision:
                self._revision, self._minutes = revision, deque([_Minute()], MINUTES)
            elif self._minutes[-1].seconds >= 60:
                self._minutes.append(_Minute())
            self._minutes[-1].seconds += seconds

    def add_event(self, event: Event) -> None:
        with self._lock:
            if event.revision == self._revision:
                self._minutes[-1].events[event.label] += 1

    def read(self) -> Activity:
        with self._lock:
            events = sum((minute.events for minute in self._minutes), Counter[str]())
            seconds = round(sum(minute.seconds for minute in self._minutes), 1)
            return Activity(self._revision, seconds, dict(events.most_common()))
