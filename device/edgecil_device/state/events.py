"""The file of events: the latest, which can be corrected, and the services' long history."""

import logging
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TypeVar

import msgspec

from edgecil_core.arrays import digest
from edgecil_core.errors import StateError
from edgecil_core.types import Seconds
from edgecil_device.event import Event
from edgecil_device.state import event_history
from edgecil_device.state.database import Damaged, explained, transaction
from edgecil_device.state.event_history import Heard, Place, Selection, Tally
from edgecil_device.state.folder import StateFolder, remove_files

KEPT_EVENTS = 200
# A listener waits no longer than this for an id.
PATIENCE: Seconds = 1
_SCHEMA = "CREATE TABLE IF NOT EXISTS events (place INTEGER PRIMARY KEY, sha256 TEXT NOT NULL, data BLOB NOT NULL)"
Result = TypeVar("Result")


def id_after(last: int | None) -> int:
    """Ids come from the clock, so that a state that was deleted or put back repeats none."""
    return max(time.time_ns() // 10**6, (last or 0) + 1)


class EventStore:
    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._path = folder, folder.events

    def latest(self) -> list[Event]:
        """Oldest first."""
        return (
            self._run("read", lambda connection: list(_newest_first(connection).values())[::-1])
            if self._path.exists()
            else []
        )

    def add(self, event: Event) -> Event:
        """Gives it an id, if it has none. The end of a sound takes the place of its alert, if that is still here."""

        def add(connection: sqlite3.Connection) -> Event:
            # Only a service's events have a source, and a time that is not merely that of reading a file.
            if event.source:
                event_history.add(connection, [event])
            if event.id is not None and not event.ongoing:
                _complete(connection, event)
                return event
            last = next(iter(_newest_first(connection, 1).values()), None)
            numbered = replace(event, id=event.id or id_after(last.id if last else None))
            _insert(connection, [numbered])
            return numbered

        return self._run("create", add)

    def start_with(self, events: Iterable[Event]) -> None:
        remove_files(self._path)
        self._run("create", lambda connection: _insert(connection, events))

    def erase(self, labels: Collection[str | None], embeddings: Collection[bytes]) -> set[int]:
        """Those that have such a label or embedding. Returns their ids."""

        def erase(connection: sqlite3.Connection) -> set[int]:
            stored = _newest_first(connection).items()
            erased = {place: x.id or 0 for place, x in stored if x.label in labels or x.embedding in embeddings}
            connection.executemany("DELETE FROM events WHERE place = ?", [[place] for place in erased])
            return event_history.erase(connection, labels, erased.values())

        return self._run("create", erase) if self._path.exists() else set()

    def start_history(self, earlier: Iterable[Event]) -> None:
        """`earlier` is read only the first time."""
        self._run("create", lambda connection: event_history.start(connection, earlier))

    def history(self, selection: Selection, start: Place | None, count: int) -> list[Heard]:
        """Newest first, from `start` on."""
        return self._read_history(lambda connection: event_history.rows(connection, selection, start, count), [])

    def tally(self, selection: Selection) -> Tally:
        return self._read_history(lambda connection: event_history.tally(connection, selection), Tally())

    def _read_history(self, job: Callable[[sqlite3.Connection], Result], empty: Result) -> Result:
        if not self._path.exists():
            return empty
        return self._run("read", lambda connection: job(connection) if event_history.exists(connection) else empty)

    def _run(self, mode: str, job: Callable[[sqlite3.Connection], Result], may_start_anew: bool = True) -> Result:
        try:
            with transaction(self._path, mode, PATIENCE) as connection:
                for statement in (_SCHEMA, *(event_history.SCHEMA if mode == "create" else ())):
                    connection.execute(statement)
                return job(connection)
        except Damaged as damage:
            if not may_start_anew:
                raise StateError(f"{self._path} is damaged: {damage}.", "Check the disk.") from damage
            with explained(self._path):
                kept = self._folder.keep_damaged(self._path)
                remove_files(self._path)
            logging.getLogger("edgecil").warning(
                "The list of events was damaged, and is kept as %s. Those events can no longer be corrected.", kept
            )
        return self._run("create", job, may_start_anew=False)


def _newest_first(connection: sqlite3.Connection, count: int = KEPT_EVENTS) -> dict[int, Event]:
    rows = connection.execute("SELECT place, sha256, data FROM events ORDER BY place DESC LIMIT ?", [count])
    whole = ((place, data) for place, sha256, data in rows if isinstance(data, bytes) and digest(data) == sha256)
    return {place: msgspec.msgpack.decode(data, type=Event) for place, data in whole}


def _complete(connection: sqlite3.Connection, event: Event) -> None:
    # It is nearly always among the last few.
    for count in (8, KEPT_EVENTS):
        if places := [place for place, kept in _newest_first(connection, count).items() if kept.id == event.id]:
            data = msgspec.msgpack.encode(event)
            connection.execute(
                "UPDATE events SET sha256 = ?, data = ? WHERE place = ?", (digest(data), data, places[0])
            )
            return


def _insert(connection: sqlite3.Connection, events: Iterable[Event]) -> None:
    for data in map(msgspec.msgpack.encode, events):
        place = connection.execute("INSERT INTO events VALUES (NULL, ?, ?)", (digest(data), data)).lastrowid or 0
        connection.execute("DELETE FROM events WHERE place <= ?", [place - KEPT_EVENTS])
