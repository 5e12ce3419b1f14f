"""A bounded queue with a thread of its own, so that no receiver can hold up listening."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from edgecil_core.errors import EdgecilError
from edgecil_core.types import Seconds

MOST_WAITING = 1_000
RETRY_SECONDS: Seconds = 2
# An idle thread sees this late that it should stop.
_IDLE_SECONDS: Seconds = 10
Item = TypeVar("Item")


class Undeliverable(EdgecilError):
    """Trying again would not help, so it must not hold up the others."""


class Outbox(Generic[Item]):
    """`deliver` is tried until it raises no OSError. When the queue is full, the oldest is dropped and counted."""

    def __init__(self, name: str, deliver: Callable[[Item], None], most: int = MOST_WAITING) -> None:
        self.name, self._deliver = name, deliver
        self.problem: str | None = None
        self.dropped = 0
        self._items: deque[Item] = deque(maxlen=most)
        self._changed = threading.Condition()
        # The one that is being delivered, if any.
        self._taken: list[Item] = []

    @property
    def waiting(self) -> int:
        return len(self._items) + len(self._taken)

    def unsent(self) -> list[Item]:
        with self._changed:
            return [*self._taken, *self._items]

    def put(self, item: Item) -> None:
        with self._changed:
            if len(self._items) == self._items.maxlen:
                self.dropped += 1
            self._items.append(item)
            self._changed.notify_all()

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with self._changed:
                self._taken = []
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: self._items, _IDLE_SECONDS):
                    continue
                self._taken = [item := self._items[0]]
                self._items.popleft()
            while not self._try(item, stopping) and not stopping.wait(RETRY_SECONDS):
                pass

    def flush(self, seconds: Seconds) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.waiting or self.problem, seconds)

    def _try(self, item: Item, stopping: threading.Event) -> bool:
        """Whether it is done with."""
        try:
            self._deliver(item)
        except (OSError, Undeliverable) as error:
            problem = str(error)
            if problem != self.problem and not stopping.is_set():
                logging.getLogger("edgecil").warning("Events do not reach the %s: %s", self.name, problem)
            self.problem = problem
            if isinstance(error, Undeliverable):
                self.dropped += 1
            return isinstance(error, Undeliverable)
        self.problem = None
        return True
