"""Keeps a model in step with its state, and checks each change before it is stored."""

from functools import partial

from edgecil.core.errors import EdgecilError
from edgecil.core.labels import require_room_for, spelling_of
from edgecil.core.parts import Parts
from edgecil_device.changes import Change, Rename, Teach
from edgecil_device.following import Following
from edgecil_device.snapshot import Snapshot, Wanted
from edgecil_device.state import State


class Memory(Following[Snapshot]):
    def __init__(self, model: Parts, state: State, wanted: Wanted | None) -> None:
        super().__init__(state.database, lambda: Snapshot(model, state.contents(), wanted))
        self.state = state

    def change(self, change: Change) -> Snapshot:
        self.state.append(change, partial(self._check, self.current(), change))
        return self.current()

    def undo(self) -> Change:
        if not self.state.database.token() or (change := self.state.pop()) is None:
            hint = "`edgecil rollback` takes back an update. Check --model and --state."
            raise EdgecilError("There is nothing to undo.", hint)
        self.current()
        return change

    @staticmethod
    def _check(snapshot: Snapshot, change: Change, earlier: list[Change]) -> None:
        knowledge = snapshot.knowledge.restarted(earlier)
        if not isinstance(change, Teach) and change.label not in {*knowledge.labels, *knowledge.taught_counts()}:
            cause = f"{change.label!r} is not a label." if change.label else "No background has been taught."
            raise EdgecilError(cause, "`edgecil inspect` lists what the model knows.")
        if isinstance(change, Rename):
            others = knowledge.labels if change.label == change.new_label else knowledge.labels - {change.label}
            if alike := [label for label in others if spelling_of(label) == spelling_of(change.new_label)]:
                raise EdgecilError(f"{min(alike)!r} is a label already.", "Choose another, or forget it first.")
        knowledge.apply(change)
        require_room_for(len(knowledge.labels))
