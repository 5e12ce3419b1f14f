"""Keeps the model in force in step with the state, so that a stream only ever reads a reference."""

import logging
import math
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from edgecil_core.types import Seconds
from edgecil_device.active_model import ActiveModel, ModelChoice
from edgecil_device.limits import require_within_limits
from edgecil_device.memory import return_free_memory
from edgecil_device.state.records import Records
from edgecil_device.state.store import Store

# How soon a stream notices what another process did.
POLL_SECONDS: Seconds = 0.35
# Two writes within this time may leave a file with the same stamp, as on FAT.
_COARSEST_FILE_TIME: Seconds = 3
# The state is read through after any write to it, and this often besides, but for at most this share of the time.
VERIFY_SECONDS: Seconds = 86_400
VERIFY_SHARE = 0.02
Result = TypeVar("Result")

logger = logging.getLogger("edgecil")


class Watcher:
    """`active` is the model in force. While anything follows it, it is solved in full before it takes that place."""

    def __init__(self, choice: ModelChoice, store: Store) -> None:
        self.store = store
        self._lock, self._starting = threading.Lock(), threading.Lock()
        self._followers: weakref.WeakSet[object] = weakref.WeakSet()
        self._thread: threading.Thread | None = None
        self._failure: str | None = None
        store.check()
        self.active = store.read(lambda records: ActiveModel.read(choice, records, None))
        self._warn_of_foreign_lessons(was_said=False)

    @property
    def problem(self) -> str | None:
        """What is wrong with the state, or was."""
        return " ".join(filter(None, (self.store.problem, self._failure))) or None

    def current(self) -> ActiveModel:
        """As of now, which may take a look at the disk and some solving. Not for the thread that hears."""
        with self._lock:
            if self.store.token() != self.active.token:
                self._swap(self.store.read(self._read))
                return_free_memory()
            return self.active

    def follow(self, follower: object) -> ActiveModel:
        """A thread keeps `active` up to date for as long as `follower` lives. Only the first one has to wait."""
        with self._starting:
            is_first = not self._followers
            self._followers.add(follower)
            if is_first:
                self.current().complete()
                return_free_memory()
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, daemon=True)
                self._thread.start()
        return self.active

    def override_domain(self, name: str | None) -> None:
        with self._lock:
            self._swap(replace(self.active, choice=replace(self.active.choice, domain_override=name)))

    def change(
        self,
        edit: Callable[[Records, ActiveModel], object],
        check: Callable[[ActiveModel, ActiveModel], object] = lambda before, after: None,
    ) -> bool:
        """`edit` changes the records. `check` sees the model before, and as they would make it. Either may refuse.

        Returns whether anything changed.
        """

        def job(records: Records) -> tuple[ActiveModel, bool]:
            before = self._read(records)
            edit(records, before)
            after = ActiveModel.read(before.choice, records, before)
            require_within_limits(before, after)
            check(before, after)
            return after.store_fits(records), after.token != before.token

        with self._lock:
            active, has_changed = self.store.write(job)
            self._swap(active)
        return_free_memory()
        return has_changed

    def _read(self, records: Records) -> ActiveModel:
        return ActiveModel.read(self.active.choice, records, self.active)

    def _swap(self, active: ActiveModel) -> None:
        if self._followers:
            active.complete()
        was_said, self.active = self.active.has_foreign_lessons, active
        self._warn_of_foreign_lessons(was_said)

    def _warn_of_foreign_lessons(self, was_said: bool) -> None:
        if self.active.has_foreign_lessons and not was_said:
            logger.warning(
                "Some of what this device was taught belongs to another model. It is kept, but not used here."
            )

    def _watch(self) -> None:
        verified: tuple[object, float] = None, -math.inf
        stamp: object = None
        next_chance = unsettled_until = 0.0
        while self._is_followed():
            time.sleep(POLL_SECONDS)
            try:
                now = time.monotonic()
                if stamp != (stamp := self.store.stamp()) or self._failure:
                    unsettled_until = now + _COARSEST_FILE_TIME
                if now < unsettled_until:
                    self.current()
                if now > next_chance and (stamp != verified[0] or now > verified[1] + VERIFY_SECONDS):
                    self.store.check(thoroughly=True)
                    verified = (stamp, now)
                    next_chance = now + (time.monotonic() - now) / VERIFY_SHARE
                self._failure = None
            except Exception as error:  # Whatever it is, the streams go on with the model that they have.
                if str(error) != self._failure:
                    logger.warning("Changes to the state are not taken up. %s", error)
                self._failure = str(error)
                time.sleep(8 * POLL_SECONDS)

    def _is_followed(self) -> bool:
        with self._starting:
            if not self._followers:
                self._thread = None
            return self._thread is not None


class Frozen:
    """Stands in for a watcher, where the model must not change."""

    def __init__(self, active: ActiveModel) -> None:
        self.active = active

    def follow(self, _follower: object) -> ActiveModel:
        return self.active
