"""Removing a sound for good."""

from collections import defaultdict
from functools import partial

import msgspec

from edgecil_core.errors import EdgecilError
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Rename, Retract, Teach
from edgecil_device.state.records import CHANGE, HAS_LOST, INSTALLS, UNDONE_CHANGE, Entry, Install, Records
from edgecil_device.state.timeline import erase_from_settings
from edgecil_device.watcher import Watcher

# A record, and the place of some examples in it. None stands for the whole record.
_Place = tuple[Entry, int | None]


def erase(watcher: Watcher, label: str | None) -> None:
    """Takes all that `label` was ever taught out of the history, with the events that it was heard in."""
    names, embeddings = {label}, set[bytes]()

    def edit(records: Records, active: ActiveModel) -> None:
        if not ((places := _places_of(label, records, active)) or _is_in_undone(label, records)):
            cause = f"{label!r} was never taught here." if label else "No background has been taught."
            raise EdgecilError(cause, "`edgecil inspect` lists what was.")
        records.remove_undone()
        corrected: set[bytes] = set()
        ids: set[str] = set()
        retractions: dict[Entry, Retract] = {}
        # Newest first, since a correction takes with it the earlier ones that it replaced.
        for entry in reversed(active.change_entries):
            if isinstance(change := records.value(CHANGE, entry), Retract):
                retractions[entry] = change
            if not isinstance(change, Teach):
                records.remove([entry.id] if (entry, None) in places else [])
                continue
            erased = [x for index, x in enumerate(change.examples) if (entry, index) in places]
            kept = [x for x in change.examples if x not in erased and not (x.apart and corrected >= set(x.embeddings))]
            embeddings.update(*(x.embeddings for x in erased))
            ids.update(x.id for x in erased)
            names.update(x.label for x in erased if x.label not in active.knowledge.labels)
            corrected.update(*(x.embeddings for x in erased if change.is_correction))
            if not kept:
                records.remove([entry.id])
            elif len(kept) < len(change.examples):
                records.rewrite(entry, msgspec.msgpack.encode(msgspec.structs.replace(change, examples=tuple(kept))))
        records.remove(entry.id for entry, retraction in retractions.items() if not ids.isdisjoint(retraction.ids))
        erase_from_settings(names.difference(map(active.knowledge.name_of, active.knowledge.built_in)), records)
        _unlink_installs(records, active.installs)
        records.set(HAS_LOST, True)

    watcher.change(edit)
    watcher.store.erase_traces(names, embeddings)


def _is_in_undone(label: str | None, records: Records) -> bool:
    changes = (records.value(UNDONE_CHANGE, entry) for entry in records.find(UNDONE_CHANGE, None))
    return any(x.label == label for change in changes if isinstance(change, Teach) for x in change.examples)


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
        if isinstance(change, Teach | Retract):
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
