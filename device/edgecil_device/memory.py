"""Keeps a model in step with its state, and checks each change before it is stored."""

import threading
import time
from functools import partial

from edgecil.core.errors import EdgecilError
from edgecil.core.labels import require_room_for
from edgecil.core.parts import Parts
from edgecil.core.units import Seconds
from edgecil_device.changes import Change, Rename, Teach
from edgecil_device.snapshot import Snapshot, Wanted
from edgecil_device.state import State

# How soon a stream notices what another process did.
POLL_SECONDS: Seconds = 0.5


class Memory:
    def __init__(self, model: Parts, state: State, wanted: Wanted | None) -> None:
        self._model, self._state, self._wanted = model, state, wanted
        self._lock = threading.Lock()
        self._revision: int | None = None
        self._checked = 0.0
        self.current()

    def current(self) -> Snapshot:
        with self._lock:
            # The revision is read first. If a change slips in after it, the next reading is merely needless.
            if (revision := self._state.revision()) != self._revision:
                self._snapshot, self._revision = Snapshot(self._model, self._state.contents(), self._wanted), revision
            self._checked = time.monotonic()
            return self._snapshot

    def recent(self) -> Snapshot:
        """Cheap enough to call for every decision."""
        return self._snapshot if time.monotonic() - self._checked < POLL_SECONDS else self.current()

    def change(self, change: Change) -> Snapshot:
        self._state.append(change, partial(self._check, self.current(), change))
        return self.current()

    def undo(self) -> Change:
        if not self._state.revision() or (change := self._state.pop()) is None:
            raise EdgecilError("There is nothing to undo.", "Check --model and --state.")
        self.current()
        return change

    @staticmethod
    def _check(snapshot: Snapshot, change: Change, earlier: list[Change]) -> None:
        knowledge = snapshot.knowledge.restarted(earlier)
        if not isinstance(change, Teach) and change.label not in {*knowledge.labels, *knowledge.taught_counts()}:
            cause = f"{change.label!r} is not a label." if change.label else "No background has been taught."
            raise EdgecilError(cause, "`edgecil inspect` lists what the model knows.")
        if isinstance(change, Rename) and change.new_label in knowledge.labels:
            raise EdgecilError(f"{change.new_label!r} is a label already.", "Choose another, or forget it first.")
        knowledge.apply(change)
        require_room_for(len(knowledge.labels))
