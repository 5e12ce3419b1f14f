"""A state of format 1 or 2, as format 3 has it. Those had no checksum of the list of records, and no backup."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from edgecil_core.domains.domain import BASE
from edgecil_device.event import Event, clock_time
from edgecil_device.state.records import BUNDLE, CHANGE, INSTALLS, Records

EVENT_COLUMNS = "label, score, time, embedding_space, embedding"


def is_before_format_3(connection: sqlite3.Connection) -> bool:
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    return "head" not in tables and bool(tables & {"revision", "events"})


def to_format_3(records: Records) -> None:
    # A bundle was wrapped in MessagePack once more.
    for entry in records.find(BUNDLE, None):
        records.rewrite(entry, msgspec.msgpack.decode(records.data(entry), type=memoryview))
    # `undo` could remove pushed classes, and leave them listed as installed.
    changes = {(entry.id, entry.sha256) for entry in records.find(CHANGE, None)}
    installs = records.latest(INSTALLS) or []
    for number, install in enumerate(installs):
        if install.kind == "classes" and (install.record, install.sha256) not in changes:
            installs[number] = msgspec.structs.replace(install, record=None, rolled_back=True)
    if installs:
        records.set(INSTALLS, installs)


def events_before_format_3(rows: Iterable[tuple[Any, ...]]) -> list[Event]:
    """They had the time of their report, and no place in the audio."""
    events = []
    for number, label, score, time, embedding_id, embedding in rows:
        with suppress(msgspec.ValidationError, TypeError, ValueError, OverflowError, OSError):
            fields = {"id": number, "label": label, "score": score, "time": clock_time(time)}
            fields |= {"start": 0, "end": 0, "domain": BASE, "embedding_id": embedding_id, "embedding": embedding}
            events.append(msgspec.convert(fields, Event))
    return events
