"""A device's one SQLite file: the changes that it was taught, and its latest events.

Rows belong to an embedding space, so several models can share the file. Each call has its own connection and one
transaction, which is what makes threads, other processes and a kill safe.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import platformdirs

from edgecil.core import storage
from edgecil.core.errors import EdgecilError
from edgecil.core.units import Floats, PathLike
from edgecil_device.changes import Change

FILE_NAME = "state.sqlite"
KEPT_EVENTS = 200
_LOCK_SECONDS = 30
_SCHEMA = (
    "CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, change BLOB NOT NULL,"
    " sha256 TEXT NOT NULL)",
    "CREATE INDEX changes_by_space ON changes (space)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, label TEXT NOT NULL,"
    " score REAL NOT NULL, time REAL NOT NULL, embedding BLOB NOT NULL)",
    f"PRAGMA user_version = {storage.FORMAT_VERSION}",
)
_CHANGES = "SELECT change, sha256 FROM changes WHERE space = ? ORDER BY id"
_DECODER: msgspec.msgpack.Decoder[Change] = msgspec.msgpack.Decoder(Change)


class StoredEvent(NamedTuple):
    id: int
    label: str
    score: float
    time: float  # when it was reported, in seconds since 1970
    embedding: Floats


class State:
    def __init__(self, folder: PathLike | None, space: str) -> None:
        self.path = Path(platformdirs.user_data_path("edgecil") if folder is None else folder).absolute() / FILE_NAME
        self._space = space

    def revision(self) -> tuple[int, int]:
        """Differs whenever the changes do, since an id is never used twice."""
        rows = self._select("SELECT count(*), coalesce(max(id), 0) FROM changes WHERE space = ?")
        return rows[0] if rows else (0, 0)

    def changes(self) -> list[Change]:
        return [self._decode(*row) for row in self._select(_CHANGES)]

    def changes_of_other_models(self) -> int:
        return sum(count for (count,) in self._select("SELECT count(*) FROM changes WHERE space != ?"))

    def append(self, change: Change, check: Callable[[list[Change]], None]) -> None:
        """`check` sees the changes so far, while no other process can add one, and may refuse."""
        data = msgspec.msgpack.encode(change)
        with self._transaction(writing=True) as database:
            check([self._decode(*row) for row in database.execute(_CHANGES, [self._space])])
            database.execute("INSERT INTO changes VALUES (NULL, ?, ?, ?)", [self._space, data, storage.digest(data)])

    def pop(self) -> Change | None:
        with self._transaction(writing=True) as database:
            last = "SELECT id, change, sha256 FROM changes WHERE space = ? ORDER BY id DESC LIMIT 1"
            if not (row := database.execute(last, [self._space]).fetchone()):
                return None
            database.execute("DELETE FROM changes WHERE id = ?", row[:1])
            return self._decode(*row[1:])

    def add_event(self, label: str, score: float, embedding: Floats) -> int:
        row = [self._space, label, score, time.time(), embedding.astype("<f4").tobytes()]
        with self._transaction(writing=True) as database:
            number = database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0
            database.execute("DELETE FROM events WHERE id <= ?", [number - KEPT_EVENTS])
        return number

    def events(self) -> list[StoredEvent]:
        rows = self._select("SELECT id, label, score, time, embedding FROM events WHERE space = ? ORDER BY id")
        return [StoredEvent._make((*fields, np.frombuffer(embedding, "<f4"))) for *fields, embedding in rows]

    def _select(self, query: str) -> list[Any]:
        if not self.path.exists():
            return []
        with self._transaction(writing=False) as database:
            return database.execute(query, [self._space]).fetchall() if _version(database) else []

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _LOCK_SECONDS, isolation_level=None)) as database, database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                storage.require_version(version := _version(database), f"The state at {self.path}")
                for statement in _SCHEMA if writing and not version else ():
                    database.execute(statement)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise self._unusable(error) from error

    def _decode(self, data: bytes, sha256: str) -> Change:
        if storage.digest(data) != sha256:
            raise self._unusable("a change does not match its checksum")
        return _DECODER.decode(data)

    def _unusable(self, cause: object) -> EdgecilError:
        return EdgecilError(
            f"Cannot use the state at {self.path}: {cause}.",
            "Check the file, its permissions and the free space, or name another folder with --state.",
        )


def _version(database: sqlite3.Connection) -> int:
    """0 until the first write."""
    return database.execute("PRAGMA user_version").fetchone()[0]
