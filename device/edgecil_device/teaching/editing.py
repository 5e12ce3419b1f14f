"""Changes to what a device knows. Each is checked against the model as it is while no other process can change it."""

from collections import defaultdict
from functools import partial

import msgspec

from edgecil_core.errors import EdgecilError
from edgecil_core.labels import spelling_of
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Change, Forget, Rename, Teach
from edgecil_device.state.records import CHANGE, HAS_LOST, INSTALLS, Entry, Install, Records
from edgecil_device.watcher import Watcher

# A record, and the place of some examples in it. None stands for the whole record.
_Place = tuple[Entry, int | None]


def add_lesson(change: Teach, records: Records, active: ActiveModel) -> None:
    if any(examples.embedding_id not in active.domains.to_base for examples in change.examples):
        raise EdgecilError("The model was replaced during the lesson.", "Teach it again.")
    records.add(CHANGE, change, active.stored.model_id)


def forget(watcher: Watcher, label: str | None) -> None:
    def edit(records: Records, active: ActiveModel) -> None:
        _require_known(label, active)
        records.add(CHANGE, Forget(label, only_taught=label in active.knowledge.counts), active.stored.model_id)

    watcher.change(edit)


def rename(watcher: Watcher, label: str, new_label: str) -> None:
    def edit(records: Records, active: ActiveModel) -> None:
        _require_known(label, active)
        others = active.knowledge.labels if label == new_label else active.knowledge.labels - {label}
        if alike := [other for other in others if spelling_of(other) == spelling_of(new_label)]:
            raise EdgecilError(f"{min(alike)!r} is a label already.", "Choose another, or forget it first.")
        records.add(CHANGE, Rename(label, new_label), active.stored.model_id)

    watcher.change(edit)


def undo(watcher: Watcher) -> Change:
    """Removes the last change that was made here. An update's is for `rollback`."""
    undone: list[Change] = []

    def last_of(active: ActiveModel) -> Entry:
        pushed = {install.record for install in active.installs}
        if not (own := [entry for entry in active.change_entries if entry.id not in pushed]):
            hint = "`edgecil rollback` takes back an update. Check --model and --state."
            raise EdgecilError("There is nothing to undo.", hint)
        return own[-1]

    def edit(records: Records, active: ActiveModel) -> None:
        undone.append(records.value(CHANGE, last := last_of(active)))
        records.remove([last.id])

    # A mistyped --state must not be left with files.
    last_of(watcher.current())
    watcher.change(edit)
    return undone[-1]


def erase(watcher: Watcher, label: str | None) -> None:
    """Takes all that `label` was ever taught out of the history, with the events that it was heard in."""
    names, embeddings = {label}, set[bytes]()

    def edit(records: Records, active: ActiveModel) -> None:
        if not (places := _places_of(label, records, active)):
            cause = f"{label!r} was never taught here." if label else "No background has been taught."
            raise EdgecilError(cause, "`edgecil inspect` lists what was.")
        corrected: set[bytes] = set()
        # Newest first, since a correction takes with it the earlier ones that it replaced.
        for entry in reversed(active.change_entries):
            if not isinstance(change := records.value(CHANGE, entry), Teach):
                records.remove([entry.id] if (entry, None) in places else [])
                continue
            erased = [x for index, x in enumerate(change.examples) if (entry, index) in places]
            kept = [x for x in change.examples if x not in erased and not (x.apart and corrected >= set(x.embeddings))]
            embeddings.update(*(x.embeddings for x in erased))
            names.update(x.label for x in erased if x.label not in active.knowledge.labels)
            corrected.update(*(x.embeddings for x in erased if change.is_correction))
            if not kept:
                records.remove([entry.id])
            elif len(kept) < len(change.examples):
                records.rewrite(entry, msgspec.msgpack.encode(msgspec.structs.replace(change, examples=tuple(kept))))
        _unlink_installs(records, active.installs)
        records.set(HAS_LOST, True)

    watcher.change(edit)
    watcher.store.erase_traces(lambda event: event.label in names or event.embedding in embeddings)


def _places_of(label: str | None, records: Records, active: ActiveModel) -> set[_Place]:
    """The examples that have that name, or had it when they were forgotten, and the changes that concern only them."""
    built_in: set[str | None] = set(active.knowledge.built_in)
    by_name: dict[str | None, list[_Place]] = defaultdict(list)
    forgotten: list[_Place] = []
    for entry in active.change_entries:
        if isinstance(change := records.value(CHANGE, entry), Teach):
            for index, examples in enumerate(change.examples):
                by_name[examples.label].append((entry, index))
                if examples.corrected_label and examples.corrected_label not in built_in:
                    by_name[examples.corrected_label].append((entry, index))
            continue
        places = by_name.pop(change.label, [])
        if isinstance(change, Rename) and change.label in built_in:
            built_in = built_in - {change.label} | {change.new_label}
            by_name[change.new_label] += places
        elif isinstance(change, Rename):
            by_name[change.new_label] += [*places, (entry, None)]
        elif not places and not change.only_taught:
            built_in.discard(change.label)
        elif change.label == label:
            forgotten += [*places, (entry, None)]
    return {*forgotten, *by_name[label]}


def _unlink_installs(records: Records, installs: list[Install]) -> None:
    """Erased classes stay listed as installed, so that the broker's copy is not taken again."""
    present = {None, *(entry.id for entry in records.entries)}
    if any(install.record not in present for install in installs):
        gone = partial(msgspec.structs.replace, record=None, subject="")
        records.set(INSTALLS, [install if install.record in present else gone(install) for install in installs])


def _require_known(label: str | None, active: ActiveModel) -> None:
    if label not in active.knowledge.labels and label not in active.knowledge.counts:
        cause = f"{label!r} is not a label." if label else "No background has been taught."
        raise EdgecilError(cause, "`edgecil inspect` lists what the model knows.")
