"""Records in one SQLite file.

Each use has its own connection and one transaction, which is what makes threads, other processes and a kill safe.
"""

import hashlib
import os
import sqlite3
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from edgecil_core.errors import StateError
from edgecil_core.formats.storage import FORMAT_VERSION, require_version
from edgecil_core.types import Seconds
from edgecil_device.state.records import Entry, Records

LOCK_SECONDS = 30
_PIECE_BYTES = 1 << 20
_SCHEMA = (
    "CREATE TABLE records (id INTEGER PRIMARY KEY, space TEXT NOT NULL, kind TEXT NOT NULL, sha256 TEXT NOT NULL,"
    " data BLOB NOT NULL)",
    # The checksum of the list of records, so that none can go missing unnoticed. Later formats must keep `version`.
    "CREATE TABLE head (version INTEGER NOT NULL, token TEXT NOT NULL)",
    f"INSERT INTO head VALUES ({FORMAT_VERSION}, '')",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_NO_FAULT_OF_THE_FILE = (
    *("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PERM", "SQLITE_CANTOPEN"),
    *("SQLITE_FULL", "SQLITE_NOMEM", "SQLITE_IOERR"),
)


class Damaged(Exception):
    """A file cannot be used as it is. It may merely be of an earlier format."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(str(cause))
        self.path = path


class Locked(StateError):
    """Another process holds it."""


class RecordFile:
    """One transaction on it."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path

    def token(self) -> str:
        require_known_version(self._connection, self._path)
        heads = self._connection.execute("SELECT version, token FROM head").fetchall()
        if len(heads) != 1 or heads[0][0] != FORMAT_VERSION:
            raise Damaged(self._path, "its head is not whole")
        return heads[0][1]

    def records(self) -> Records:
        token = self.token()
        rows = self._connection.execute("SELECT id, space, kind, sha256 FROM records ORDER BY id")
        records = Records(map(Entry._make, rows), self.pieces)
        if records.token != token:
            raise Damaged(self._path, "its list of records does not match its checksum")
        return records

    def pieces(self, entry: Entry) -> Iterator[bytes]:
        """A bundle is too large to be held twice."""
        checksum = hashlib.sha256()
        with explained(self._path), self._connection.blobopen("records", "data", entry.id, readonly=True) as blob:
            while piece := blob.read(_PIECE_BYTES):
                checksum.update(piece)
                yield piece
        if checksum.hexdigest() != entry.sha256:
            raise Damaged(self._path, "a record does not match its checksum")

    def verify(self) -> None:
        """Reads all of it."""
        records = self.records()
        if not is_sound(self._connection):
            raise Damaged(self._path, "its pages do not fit together")
        for entry in records.entries:
            deque(self.pieces(entry), maxlen=0)

    def become(self, wanted: Records) -> None:
        """Writes what differs. A file with no tables gets them first."""
        execute = self._connection.execute
        is_new = not execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        for statement in _SCHEMA if is_new else ():
            execute(statement)
        present = frozenset(() if is_new else self.records().entries)
        for entry in present.difference(wanted.entries):
            execute("DELETE FROM records WHERE id = ?", [entry.id])
        for entry in (entry for entry in wanted.entries if entry not in present):
            data = wanted.data(entry)
            execute("INSERT INTO records VALUES (?, ?, ?, ?, zeroblob(?))", (*entry, len(data)))
            with self._connection.blobopen("records", "data", entry.id) as blob:
                blob.write(data)
        execute("UPDATE head SET token = ?", [wanted.token])


@contextmanager
def opened(path: Path, mode: str = "read", patience: Seconds = LOCK_SECONDS) -> Iterator[RecordFile]:
    with transaction(path, mode, patience) as connection:
        yield RecordFile(connection, path)


@contextmanager
def transaction(path: Path, mode: str, patience: Seconds) -> Iterator[sqlite3.Connection]:
    """`mode` is "read", "write" or "create". Even a reader may have to take back what a killed writer began."""
    address = f"{uri_of(path)}?mode={'rwc' if mode == 'create' else 'rw'}"
    with (
        explained(path),
        closing(sqlite3.connect(address, timeout=patience, isolation_level=None, uri=True)) as connection,
        connection,
    ):
        if mode != "read":
            # With less, a power cut can take back the last commit. And what is removed is overwritten.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA secure_delete = ON")
        connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
        yield connection


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Tells a file's own damage from a fault of the disk or the folder, which may pass."""
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError, OSError) as error:
        name = getattr(error, "sqlite_errorname", "")
        is_read_only = name.startswith("SQLITE_READONLY") and not all(
            os.access(x, os.W_OK) for x in (path, path.parent)
        )
        may_pass = isinstance(error, OSError) or is_read_only or name.startswith(_NO_FAULT_OF_THE_FILE)
        if not may_pass or name in ("SQLITE_IOERR_READ", "SQLITE_IOERR_SHORT_READ"):
            raise Damaged(path, error) from error
        raise (Locked if name.startswith("SQLITE_BUSY") else StateError)(
            f"Cannot use the state at {path}: {getattr(error, 'strerror', None) or error}.",
            "Check the file, its permissions and the free space, or name another folder with --state.",
        ) from error


def uri_of(path: Path) -> str:
    """`Path.as_uri` would load a whole HTTP client."""
    return "file:///" + quote(os.fsencode(path.as_posix().lstrip("/")), safe="/:")


def is_sound(connection: sqlite3.Connection) -> bool:
    return connection.execute("PRAGMA quick_check(1)").fetchone() == ("ok",)


def require_known_version(connection: sqlite3.Connection, path: Path) -> None:
    """A later release's state must be left alone. But one flipped bit must not pass for that."""
    (stated,) = connection.execute("PRAGMA user_version").fetchone()
    if FORMAT_VERSION < stated < 10_000:
        has_head = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'head'").fetchone()
        own = [version for (version,) in connection.execute("SELECT version FROM head")] if has_head else [1, 2]
        if not any(isinstance(version, int) and (stated ^ version).bit_count() == 1 for version in own):
            require_version(stated, f"The state at {path}")
