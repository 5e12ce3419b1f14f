"""A value that is made from the state, and made again when any process changes that."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from edgecil.core.errors import StateError
from edgecil.core.units import Seconds
from edgecil_device.database import Database

# How soon a stream notices what another process did.
POLL_SECONDS: Seconds = 0.5
Value = TypeVar("Value")


class Following(Generic[Value]):
    def __init__(self, database: Database, make: Callable[[], Value]) -> None:
        self._database, self._make, self._lock = database, make, threading.Lock()
        self._token: int | None = None
        self._checked = 0.0

    def current(self) -> Value:
        with self._lock:
            self._checked = time.monotonic()
            # The token is read first. If a change slips in after it, the next reading is merely needless.
            if (token := self._database.token()) != self._token:
                self._value, self._token = self._make(), token
            return self._value

    def recent(self) -> Value:
        """Cheap enough for every decision, once `current` has been called. It neither waits for it nor fails."""
        if time.monotonic() - self._checked >= POLL_SECONDS and not self._lock.locked():
            with suppress(StateError):
                self.current()
        return self._value
