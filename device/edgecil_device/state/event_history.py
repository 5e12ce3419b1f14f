"""What the services have heard, in a few dozen bytes an event."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Annotated, NamedTuple, TypeAlias

import msgspec

from edgecil_core.types import Seconds
from edgecil_device.event import Event

KEPT_HISTORY = 250_000
HOUR_MS = 3_600_000
SCHEMA = (
    "CREATE TABLE IF NOT EXISTS history (place INTEGER PRIMARY KEY, began INTEGER NOT NULL, id INTEGER NOT NULL,"
    " label TEXT NOT NULL, source TEXT NOT NULL, score REAL NOT NULL, seconds REAL, UNIQUE (began, id, label))",
    # It holds all that a tally reads, and in the order that spares it any sorting.
    "CREATE INDEX IF NOT EXISTS history_by_label ON history (label, source, began, seconds)",
    "CREATE TABLE IF NOT EXISTS history_started (yes)",
)
# Since 1970.
Milliseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
# An event's start and its id.
Place: TypeAlias = tuple[Milliseconds, Milliseconds]
_SELECTED = (
    "(began >= :since AND began < :until)"
    " AND (:label IS NULL OR label = :label) AND (:source IS NULL OR source = :source)"
)


class Selection(msgspec.Struct, frozen=True):
    since: Milliseconds = 0
    until: Milliseconds = 2**53
    label: str | None = None
    source: str | None = None


class Heard(NamedTuple):
    began: Milliseconds
    id: int
    label: str
    source: str
    score: float
    # None until it is over, and for good if the service was killed before.
    seconds: Seconds | None


class LabelTally(msgspec.Struct):
    label: str
    count: int
    seconds: Seconds


class Tally(msgspec.Struct):
    # The start of each hour that has events, and their count. Hours are reckoned from the selection's start.
    hours: list[tuple[Milliseconds, int]] = []
    # The most frequent first.
    labels: list[LabelTally] = []
    sources: list[str] = []


def exists(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'history'").fetchone())


def add(connection: sqlite3.Connection, events: Iterable[Event]) -> None:
    """The end of a sound completes its alert."""
    connection.executemany(
        "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (began, id, label) DO UPDATE SET score = excluded.score, seconds = excluded.seconds",
        _as_rows(events),
    )
    connection.execute("DELETE FROM history WHERE place <= (SELECT max(place) FROM history) - ?", [KEPT_HISTORY])


def start(connection: sqlite3.Connection, earlier: Iterable[Event]) -> None:
    if not connection.execute("SELECT 1 FROM history_started").fetchone():
        add(connection, earlier)
        connection.execute("INSERT INTO history_started VALUES (1)")


def erase(connection: sqlite3.Connection, labels: Collection[str | None], ids: Collection[int]) -> set[int]:
    """Returns the ids of all that were erased."""
    erased = set(ids)
    for label in labels:
        erased.update(number for (number,) in connection.execute("SELECT id FROM history WHERE label = ?", [label]))
        connection.execute("DELETE FROM history WHERE label = ?", [label])
    connection.execute(f"DELETE FROM history WHERE id IN ({', '.join('?' * len(ids))})", list(ids))
    return erased


def rows(connection: sqlite3.Connection, selection: Selection, start: Place | None, count: int) -> list[Heard]:
    began, number = start or (selection.until, 0)
    found = connection.execute(
        f"SELECT began, id, label, source, score, seconds FROM history WHERE {_SELECTED}"
        " AND (began, id) <= (:began, :id) ORDER BY began DESC, id DESC LIMIT :count",
        # The range that SQLite seeks in is that of `until`.
        msgspec.structs.asdict(selection)
        | {"until": min(selection.until, began + 1), "began": began, "id": number, "count": count},
    )
    return list(map(Heard._make, found))


def tally(connection: sqlite3.Connection, selection: Selection) -> Tally:
    values = msgspec.structs.asdict(selection)
    hours = connection.execute(
        f"SELECT began - (began - :since) % {HOUR_MS} AS hour, count(*) FROM history WHERE {_SELECTED} GROUP BY hour",
        values,
    )
    labels = connection.execute(
        f"SELECT label, count(*), round(total(seconds), 1) FROM history WHERE {_SELECTED}"
        " GROUP BY label ORDER BY 2 DESC, 1",
        values,
    )
    sources = connection.execute("SELECT DISTINCT source FROM history")
    return Tally(hours.fetchall(), [LabelTally(*row) for row in labels], sorted(name for (name,) in sources))


def _as_rows(events: Iterable[Event]) -> Iterator[Heard]:
    for event in events:
        # A line of a log may have been edited.
        with suppress(ValueError):
            began = round(1_000 * datetime.fromisoformat(event.time).timestamp())
            seconds = None if event.ongoing else round(event.end - event.start, 3)
            yield Heard(began, event.id or 0, event.label, event.source, round(event.score, 4), seconds)
