"""Changes to what a device knows. Each is checked against the model as it is while no other process can change it."""

import time

import msgspec

from edgecil_core.errors import EdgecilError
from edgecil_core.labels import spelling_of
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Change, Examples, Forget, Rename, Retract, Teach
from edgecil_device.state.records import CHANGE, Records
from edgecil_device.teaching.listing import lessons_of
from edgecil_device.watcher import Watcher


def add_lesson(change: Teach, records: Records, active: ActiveModel) -> None:
    if any(examples.embedding_id not in active.domains.to_base for examples in change.examples):
        raise EdgecilError("The model was replaced during the lesson.", "Teach it again.")
    if not (change.is_correction and all(_is_corrected_so(examples, active) for examples in change.examples)):
        _add(change, records, active)


def forget(watcher: Watcher, label: str | None, cautiously: bool = False) -> None:
    """`cautiously` spares a built-in class that was ever taught or corrected, so that a repeat does no harm."""

    def edit(records: Records, active: ActiveModel) -> None:
        _require_known(label, active)
        is_taught = label in active.knowledge.counts
        if is_taught or not cautiously:
            _add(Forget(label, only_taught=is_taught), records, active)
        elif alarms := [x for x in lessons_of(active.knowledge) if x.label == label]:
            _add(Retract(tuple(x for y in alarms for x in y.ids), f"the false alarms of {label!r}"), records, active)
        elif not _was_ever_named(label, records, active):
            _add(Forget(label), records, active)

    watcher.change(edit)


def rename(watcher: Watcher, label: str, new_label: str) -> None:
    def edit(records: Records, active: ActiveModel) -> None:
        _require_known(label, active)
        others = active.knowledge.labels if label == new_label else active.knowledge.labels - {label}
        if alike := [other for other in others if spelling_of(other) == spelling_of(new_label)]:
            raise EdgecilError(f"{min(alike)!r} is a label already.", "Choose another, or forget it first.")
        _add(Rename(label, new_label), records, active)

    watcher.change(edit)


def retract(watcher: Watcher, lesson_id: str) -> None:
    def edit(records: Records, active: ActiveModel) -> None:
        if not (lesson := next((x for x in lessons_of(active.knowledge) if lesson_id in x.ids), None)):
            raise EdgecilError("That lesson has been removed already.")
        _add(Retract(lesson.ids, lesson.description), records, active)

    watcher.change(edit)


def _add(change: Change, records: Records, active: ActiveModel) -> None:
    records.remove_undone()
    records.add(CHANGE, msgspec.structs.replace(change, time=int(time.time())), active.stored.model_id)


def _is_corrected_so(examples: Examples, active: ActiveModel) -> bool:
    earlier = active.knowledge.corrections.get(examples.event or 0)
    return earlier is not None and earlier.label == examples.label


def _was_ever_named(label: str | None, records: Records, active: ActiveModel) -> bool:
    for change in (records.value(CHANGE, entry) for entry in active.change_entries):
        if isinstance(change, Forget) and change.label == label:
            return True
        if isinstance(change, Teach) and any(
            x.label == label or (x.event and x.against == label) for x in change.examples
        ):
            return True
    return False


def _require_known(label: str | None, active: ActiveModel) -> None:
    if label not in active.knowledge.labels and label not in active.knowledge.counts:
        cause = f"{label!r} is not a label." if label else "No background has been taught."
        raise EdgecilError(cause, "`edgecil inspect` lists what the model knows.")
