"""A device's one SQLite file.

Each call has its own connection and one transaction, which is what makes threads, other processes and a kill safe.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from edgecil.core import storage
from edgecil.core.errors import StateError
from edgecil.core.units import PathLike

FILE_NAME = "state.sqlite"
# The space of a record that belongs to the device, whatever its model.
DEVICE = ""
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


class Records:
    """One transaction's view of the records: checksummed values, each of a kind and in a space."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.execute = connection.execute

    def read(self, kind: str, value_type: Any, spaces: tuple[str, ...] = (DEVICE,)) -> dict[int, Any]:
        """By id, oldest first."""
        return {number: self.value(number, value_type) for number in self.ids(kind, spaces)}

    def ids(self, kind: str, spaces: tuple[str, ...]) -> list[int]:
        query = f"SELECT id FROM records WHERE kind = ? AND space IN ({','.join('?' * len(spaces))}) ORDER BY id"
        return [number for (number,) in self.execute(query, (kind, *spaces))]

    def value(self, number: int, value_type: Any) -> Any:
        sha256, data = self.execute("SELECT sha256, data FROM records WHERE id = ?", [number]).fetchone()
        if storage.digest(data) != sha256:
            raise sqlite3.DatabaseError("a record does not match its checksum")
        return msgspec.msgpack.decode(data, type=value_type)

    def add(self, kind: str, value: object, space: str = DEVICE) -> int:
        data = msgspec.msgpack.encode(value)
        row = space, kind, storage.digest(data), data
        return self.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0

    def remove(self, number: int | None) -> None:
        self.execute("DELETE FROM records WHERE id = ?", [number])

    def set(self, kind: str, value: object, space: str = DEVICE) -> None:
        """For a kind that has one record."""
        self.execute("DELETE FROM records WHERE kind = ? AND space = ?", (kind, space))
        self.add(kind, value, space)

    def get(self, kind: str, value_type: Any, spaces: tuple[str, ...] = (DEVICE,)) -> Any:
        """The latest, or None."""
        return next((self.value(number, value_type) for number in reversed(self.ids(kind, spaces))), None)


class Database:
    def __init__(self, folder: PathLike | None) -> None:
        self.path = Path(platformdirs.user_data_path("edgecil") if folder is None else folder).absolute() / FILE_NAME

    def token(self) -> int:
        """Differs whenever the records do. It is 0 until the first write."""
        with self.reading() as records:
            return records.execute("SELECT token FROM revision").fetchone()[0] if records else 0

    def get(self, kind: str, value_type: Any) -> Any:
        """The device's one record of that kind, or None."""
        with self.reading() as records:
            return records.get(kind, value_type) if records else None

    @contextmanager
    def reading(self) -> Iterator[Records | None]:
        """None until something has been written. Reading never makes a file."""
        if not self.path.exists():
            yield None
            return
        with self._transaction(writing=False) as connection:
            yield Records(connection) if _version(connection) else None

    @contextmanager
    def writing(self) -> Iterator[Records]:
        with self._transaction(writing=True) as connection:
            for statement in () if _version(connection) else _SCHEMA:
                connection.execute(statement)
            yield Records(connection)

    @contextmanager
    def _transaction(self, writing: bool) -> Iterator[sqlite3.Connection]:
        try:
            if writing:
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with (
                closing(sqlite3.connect(self.path, timeout=_LOCK_SECONDS, isolation_level=None)) as connection,
                connection,
            ):
                connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                storage.require_version(_version(connection), f"The state at {self.path}")
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise StateError(
                f"Cannot use the state at {self.path}: {error}.",
                "Check the file, its permissions and the free space, or name another folder with --state.",
            ) from error


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]
