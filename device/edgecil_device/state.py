"""A device's one SQLite file: what it was taught, the updates that it installed, and its latest events.

Rows belong to a backbone's space, so several models can share the file. Each call has its own connection and one
transaction, which is what makes threads, other processes and a kill safe.
"""

import json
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
from edgecil.core.parts import Parts
from edgecil.core.units import Floats, PathLike
from edgecil.core.update import Update
from edgecil_device.changes import Change

FILE_NAME = "state.sqlite"
KEPT_EVENTS = 200
_LOCK_SECONDS = 30
_SCHEMA = (
    "CREATE TABLE records (id INTEGER PRIMARY KEY, space TEXT NOT NULL, kind TEXT NOT NULL, sha256 TEXT NOT NULL,"
    " data BLOB NOT NULL)",
    "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, space TEXT NOT NULL, label TEXT NOT NULL,"
    " score REAL NOT NULL, time REAL NOT NULL, embedding_space TEXT NOT NULL, embedding BLOB NOT NULL)",
    # Drawn anew whenever a record comes or goes.
    "CREATE TABLE revision (token INTEGER NOT NULL)",
    "INSERT INTO revision VALUES (1)",
    "CREATE TRIGGER added AFTER INSERT ON records BEGIN UPDATE revision SET token = random() | 1; END",
    "CREATE TRIGGER removed AFTER DELETE ON records BEGIN UPDATE revision SET token = random() | 1; END",
    f"PRAGMA user_version = {storage.FORMAT_VERSION}",
)
_OURS = "space IN (SELECT value FROM json_each(:spaces))"
_KINDS: dict[str, Any] = {"change": Change, "update": Update, "domain": str}


class Contents(NamedTuple):
    changes: list[Change]
    updates: list[Update]
    selected: str | None  # the domain
    # Where a model finds nothing of its own: how many changes other models have.
    foreign_changes: int


class StoredEvent(NamedTuple):
    id: int
    label: str
    score: float
    time: float  # when it was reported, in seconds since 1970
    space: str
    embedding: Floats


class State:
    def __init__(self, folder: PathLike | None, model: Parts) -> None:
        self.path = Path(platformdirs.user_data_path("edgecil") if folder is None else folder).absolute() / FILE_NAME
        self._space = model.space
        self._ours = {"spaces": json.dumps([model.space, *model.former_spaces])}

    def revision(self) -> int:
        """Differs whenever the contents do. It is 0 until the first write."""
        with self._reading() as database:
            return database.execute("SELECT token FROM revision").fetchone()[0] if database else 0

    def contents(self) -> Contents:
        with self._reading() as database:
            if not database:
                return Contents([], [], None, 0)
            changes, updates, selected = (self._records(database, kind) for kind in _KINDS)
            total = database.execute("SELECT count(*) FROM records WHERE kind = 'change'").fetchone()[0]
        return Contents(changes, updates, selected[-1] if selected else None, 0 if changes else total)

    def append(self, change: Change, check: Callable[[list[Change]], None]) -> None:
        """`check` sees the changes so far, while no other process can add one, and may refuse."""
        with self._transaction(writing=True) as database:
            check(self._records(database, "change"))
            self._insert(database, "change", change)

    def pop(self) -> Change | None:
        with self._transaction(writing=True) as database:
            changes = self._records(database, "change")
            last = f"SELECT max(id) FROM records WHERE kind = 'change' AND {_OURS}"
            database.execute(f"DELETE FROM records WHERE id = ({last})", self._ours)
            return changes[-1] if changes else None

    def install(self, update: Update) -> None:
        with self._transaction(writing=True) as database:
            self._insert(database, "update", update, replaces="sha256 = :sha256")

    def select_domain(self, name: str) -> None:
        with self._transaction(writing=True) as database:
            self._insert(database, "domain", name, replaces="space = :space AND kind = :kind")

    def add_event(self, label: str, score: float, space: str, embedding: Floats) -> int:
        row = [self._space, label, score, time.time(), space, embedding.astype("<f4").tobytes()]
        with self._transaction(writing=True) as database:
            number = database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
            database.execute("DELETE FROM events WHERE id <= ?", [number - KEPT_EVENTS])
        return number

    def events(self) -> list[StoredEvent]:
        query = f"SELECT id, label, score, time, embedding_space, embedding FROM events WHERE {_OURS} ORDER BY id"
        with self._reading() as database:
            rows = database.execute(query, self._ours).fetchall() if database else []
        return [StoredEvent._make((*fields, np.frombuffer(embedding, "<f4"))) for *fields, embedding in rows]

    def _insert(self, database: sqlite3.Connection, kind: str, value: object, replaces: str = "FALSE") -> None:
        data = msgspec.msgpack.encode(value)
        row = {"space": self._space, "kind": kind, "sha256": storage.digest(data), "data": data}
        database.execute(f"DELETE FROM records WHERE {replaces}", row)
        database.execute("INSERT INTO records VALUES (NULL, :space, :kind, :sha256, :data)", row)

    def _records(self, database: sqlite3.Connection, kind: str) -> list[Any]:
        query = f"SELECT sha256, data FROM records WHERE kind = :kind AND {_OURS} ORDER BY id"
        rows = database.execute(query, self._ours | {"kind": kind}).fetchall()
        if any(storage.digest(data) != sha256 for sha256, data in rows):
            raise sqlite3.DatabaseError("a record does not match its checksum")
        decoder = msgspec.msgpack.Decoder(_KINDS[kind])
        return [decoder.decode(data) for _, data in rows]

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection | None]:
        """None until something has been written. Reading never makes a file."""
        if not self.path.exists():
            yield None
            return
        with self._transaction(writing=False) as database:
            yield database if _version(database) else None

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            if writing:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, _LOCK_SECONDS, isolation_level=None)) as database, database:
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                storage.require_version(version := _version(database), f"The state at {self.path}")
                for statement in _SCHEMA if writing and not version else ():
                    database.execute(statement)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise EdgecilError(
                f"Cannot use the state at {self.path}: {error}.",
                "Check the file, its permissions and the free space, or name another folder with --state.",
            ) from error


def _version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]
