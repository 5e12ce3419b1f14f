"""Reads whatever is intact in a state's file and in its backup, and says what is not."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from edgecil_device.event import Event
from edgecil_device.state import migrations
from edgecil_device.state.database import Damaged, RecordFile, is_sound, uri_of
from edgecil_device.state.records import (
    CHANGE,
    CONFIGURED_KEYS,
    DEVICE,
    HAS_LOST,
    INSTALLS,
    KEYS,
    KINDS,
    SIGNATURES_REQUIRED,
    Entry,
    Records,
)

_PAGE_BYTES = 4_096
# What SQLite writes before the first table. With a page count of 0, it goes by the file's size.
_HEADER = (b"SQLite format 3\0\x10\0\1\1\0\x40\x20\x20".ljust(47, b"\0") + b"\4".ljust(12, b"\0") + b"\1").ljust(
    100, b"\0"
)
# Past so many ids in a row that cannot be read, nothing more is expected.
_MOST_MISSES = 2_000
_UNREADABLE = (sqlite3.Error, UnicodeDecodeError, OSError, OverflowError, Damaged)


class Salvage(NamedTuple):
    records: Records
    # A description of each record that could not be read.
    lost: list[str]
    # False where records may be missing that nothing tells of.
    is_complete: bool
    # Of an earlier format.
    is_early: bool
    # An earlier format kept them in the same file.
    events: list[Event]

    @property
    def was_damaged(self) -> bool:
        return bool(self.lost) or not (self.is_early and self.is_complete)

    @property
    def account(self) -> str:
        counted = [x if count == 1 else f"{x} ({count} times)" for x, count in Counter(self.lost).items()]
        sentences = [f"These are lost: {'; '.join(counted)}."] if counted else []
        if not self.is_complete:
            changes = len(self.records.find(CHANGE, None))
            updates = len(self.records.latest(INSTALLS) or ())
            sentences.append(
                f"It is not known what it held: {changes} changes to the classes and {updates} updates were recovered,"
                " and any others are lost, perhaps with keys and settings."
            )
        if self.records.find(SIGNATURES_REQUIRED):
            sentences.append("Updates need a signature, so give the device its key again with `edgecil trust`.")
        return " ".join(sentences) or "Everything was recovered."


class _Copy:
    """One file, read without trusting any of it."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self.pieces = RecordFile(connection, path).pieces
        self.entries = [Entry(*row) for row in self._rows("space, kind, sha256", "records") if _is_entry(row)]
        self.token = self._attempt(lambda: connection.execute("SELECT token FROM head").fetchone()[0])
        self.is_early = bool(self._attempt(lambda: migrations.is_before_format_3(connection)))

    @property
    def is_listed_in_full(self) -> bool:
        if not self.is_early:
            return Records(self.entries).token == self.token
        count = self._attempt(lambda: self._connection.execute("SELECT count(*) FROM records").fetchone()[0])
        return count == len(self.entries) and bool(self._attempt(lambda: is_sound(self._connection)))

    def has_whole(self, entry: Entry) -> bool:
        return bool(self._attempt(lambda: all(self.pieces(entry))))

    def early_events(self) -> list[Event]:
        return migrations.events_before_format_3(self._rows(migrations.EVENT_COLUMNS, "events"))

    def _rows(self, columns: str, table: str) -> Iterator[tuple[Any, ...]]:
        """One at a time, so that a bad page costs only its own."""
        query = f"SELECT id, {columns} FROM {table} WHERE id > ? ORDER BY id LIMIT 1"
        after = misses = 0
        while misses < _MOST_MISSES:
            try:
                row = self._connection.execute(query, [after]).fetchone()
            except _UNREADABLE:
                row = (after,)
            if row is None:
                return
            is_read = isinstance(row[0], int) and row[0] > after
            if is_read:
                yield row
            after, misses = (row[0], 0) if is_read else (after + 1, misses + 1)

    @staticmethod
    def _attempt(read: Callable[[], Any]) -> Any:
        with suppress(*_UNREADABLE, TypeError):
            return read()


@contextmanager
def salvaged(main: Path, backup: Path) -> Iterator[Salvage]:
    """Its records can be read until the block ends."""
    with ExitStack() as stack:
        copies = [_Copy(stack.enter_context(closing(_connect(path))), path) for path in (main, backup)]
        whole = next((copy for copy in copies if copy.is_listed_in_full), None)
        entries = (
            whole.entries if whole else sorted({x.id: x for copy in reversed(copies) for x in copy.entries}.values())
        )
        is_complete = whole is not None or Records(entries).token in (copy.token for copy in copies)
        places = {x.sha256: (copy, x) for copy in reversed(copies) for x in copy.entries if copy.has_whole(x)}

        def read_pieces(entry: Entry) -> Iterator[bytes]:
            copy, stored = places[entry.sha256]
            return copy.pieces(stored)

        records = Records((entry for entry in entries if entry.sha256 in places), read_pieces)
        lost = [entry for entry in entries if entry.sha256 not in places]
        if lost or not is_complete:
            _make_up_for_losses(records, lost, is_complete)
        is_early = copies[0].is_early and whole is not copies[1]
        if is_early:
            migrations.to_format_3(records)
        yield Salvage(
            records,
            lost=[KINDS[entry.kind].description for entry in lost],
            is_complete=is_complete,
            is_early=is_early,
            events=copies[0].early_events() if is_early else [],
        )


def _make_up_for_losses(records: Records, lost: list[Entry], is_complete: bool) -> None:
    # An update that is no longer listed can be installed again. Its id must not come to mean another record.
    present = {None, *(entry.id for entry in records.entries)}
    if installs := records.latest(INSTALLS):
        records.set(INSTALLS, [install for install in installs if install.record in present])
    records.set(HAS_LOST, True)
    about_keys = {KEYS.name, CONFIGURED_KEYS.name, SIGNATURES_REQUIRED.name}
    if not records.latest(KEYS) and (not is_complete or any(entry.kind in about_keys for entry in lost)):
        records.set(SIGNATURES_REQUIRED, True)


def _is_entry(row: tuple[Any, ...]) -> bool:
    _, owner, kind, _ = row
    is_text = all(isinstance(cell, str) for cell in row[1:])
    # Keys under another owner would be passed over, and the device would then take unsigned updates.
    return is_text and kind in KINDS and (kind != KEYS.name or owner == DEVICE)


def _connect(path: Path) -> sqlite3.Connection:
    """Past any journal. A file with a bad header, or a lost end, is mended in memory."""
    with suppress(*_UNREADABLE):
        connection = sqlite3.connect(f"{uri_of(path)}?mode=ro&immutable=1", uri=True)
        with suppress(*_UNREADABLE):
            connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
            return connection
        connection.close()
    connection = sqlite3.connect(":memory:")
    with suppress(*_UNREADABLE):
        data = bytearray(path.read_bytes())
        data[: len(_HEADER)] = _HEADER
        # Pages of zeros stand in for those that are cut off, which the first tables may point to.
        data += bytes(-len(data) % _PAGE_BYTES + 8 * _PAGE_BYTES)
        connection.deserialize(data)
    return connection
