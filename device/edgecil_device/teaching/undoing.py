"""Undo and redo, of changes to the classes and, in a service, of its page's settings too."""

from collections.abc import Callable
from typing import Any

from edgecil_core.errors import EdgecilError
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.records import (
    CHANGE,
    KINDS,
    SETTINGS_CHANGE,
    UNDONE_CHANGE,
    UNDONE_SETTING,
    Entry,
    Kind,
    Records,
)
from edgecil_device.state.timeline import Moment
from edgecil_device.watcher import Watcher

_PAIRS: list[tuple[Kind[Any], Kind[Any]]] = [(CHANGE, UNDONE_CHANGE), (SETTINGS_CHANGE, UNDONE_SETTING)]
_OPPOSITES = {one.name: other for pair in _PAIRS for one, other in (pair, pair[::-1])}


def own_moments(active: ActiveModel) -> list[Moment]:
    """Those that were made here, oldest first. An update's are for `rollback`."""
    pushed = {install.record for install in active.installs}
    return [moment for moment in active.timeline.moments if moment.entry.id not in pushed]


def mark_of(entry: Entry) -> str:
    """Names one change. An id alone may be used again."""
    return f"{entry.id}-{entry.sha256[:12]}"


def describe(entry: Entry, records: Records) -> str:
    return str(records.value(KINDS[entry.kind], entry))


def undo(watcher: Watcher, expected: str | None = None) -> str:
    """Says what it took back. With `expected`, the mark of a change, it takes back no other."""

    def last_of(active: ActiveModel) -> Entry:
        if not (own := own_moments(active)):
            hint = "`edgecil rollback` takes back an update. Check --model and --state."
            raise EdgecilError("There is nothing to undo.", hint)
        return own[-1].entry

    return _reverse(watcher, last_of, expected)


def redo(watcher: Watcher, expected: str | None = None) -> str:
    def undone_of(active: ActiveModel) -> Entry:
        if not active.timeline.undone:
            raise EdgecilError("There is nothing to redo.", "What was undone is gone after another change.")
        return active.timeline.undone

    return _reverse(watcher, undone_of, expected)


def _reverse(watcher: Watcher, pick: Callable[[ActiveModel], Entry], expected: str | None) -> str:
    descriptions: list[str] = []

    def edit(records: Records, active: ActiveModel) -> None:
        entry = pick(active)
        if expected not in (None, mark_of(entry)):
            raise EdgecilError("Something else has changed meanwhile, so nothing was done.", "Look again.")
        descriptions.append(describe(entry, records))
        data = records.data(entry)
        records.remove([entry.id])
        records.add_packed(_OPPOSITES[entry.kind], data, entry.owner)

    # A mistyped --state must not be left with files.
    pick(watcher.current())
    watcher.change(edit)
    return descriptions[-1]
