"""Keeps a model's head in step with its state, and checks each change before it is stored."""

import threading
import time
from functools import partial

from edgecil.core.errors import EdgecilError
from edgecil.core.head import Head
from edgecil.core.labels import require_room_for
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Seconds
from edgecil_device.changes import Change, Knowledge, Rename, Teach
from edgecil_device.state import State

# How soon a stream notices what another process taught.
POLL_SECONDS: Seconds = 0.5


class Memory:
    def __init__(self, built_in: PrototypeTable, state: State) -> None:
        self.state = state
        self._built_in = built_in
        self._lock = threading.Lock()
        self._revision: tuple[int, int] | None = None
        self._checked = 0.0
        self.refresh()

    def refresh(self) -> Head:
        with self._lock:
            # The revision is read first. If a change slips in after it, the next refresh is merely needless.
            if (revision := self.state.revision()) != self._revision:
                self.knowledge = Knowledge(self._built_in, self.state.changes())
                self.table = self.knowledge.table()
                self._head, self._revision = Head(self.table), revision
            self._checked = time.monotonic()
            return self._head

    def recent_head(self) -> Head:
        """Cheap enough to call for every decision."""
        return self._head if time.monotonic() - self._checked < POLL_SECONDS else self.refresh()

    def change(self, change: Change) -> None:
        self.state.append(change, partial(self._check, change))
        self.refresh()

    def undo(self) -> Change:
        if not self.state.revision()[0] or (change := self.state.pop()) is None:
            raise EdgecilError("There is nothing to undo.", "Check --model and --state.")
        self.refresh()
        return change

    def _check(self, change: Change, earlier: list[Change]) -> None:
        knowledge = Knowledge(self._built_in, earlier)
        if not isinstance(change, Teach) and change.label not in {*knowledge.labels, *knowledge.taught_counts()}:
            cause = f"{change.label!r} is not a label." if change.label else "No background has been taught."
            raise EdgecilError(cause, "`edgecil inspect` lists what the model knows.")
        if isinstance(change, Rename) and change.new_label in knowledge.labels:
            raise EdgecilError(f"{change.new_label!r} is a label already.", "Choose another, or forget it first.")
        knowledge.apply(change)
        require_room_for(len(knowledge.labels))
