"""One model's part of the device's state: what it was taught, its adapters, and its latest events.

Records belong to a backbone's space, so several models can share the file.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from edgecil.core import storage
from edgecil.core.domain import FeatureMap
from edgecil.core.parts import Parts
from edgecil.core.units import Floats
from edgecil.core.update import Adapter
from edgecil_device.changes import Change
from edgecil_device.database import Database
from edgecil_device.installs import read_installs

KEPT_EVENTS = 200
CHANGE, ADAPTER, SPACE, DOMAIN = "change", "update", "space", "domain"


class KeptSpace(msgspec.Struct, frozen=True):
    """The way from a space whose update is gone to a backbone's, for the examples that were taught in it."""

    space: str
    backbone_space: str
    packed_map: bytes | None

    @property
    def to_base(self) -> FeatureMap | None:
        return FeatureMap(**storage.unpack(self.packed_map)) if self.packed_map else None


class Contents(NamedTuple):
    changes: list[Change]
    adapters: list[Adapter]
    spaces: list[KeptSpace]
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
    def __init__(self, database: Database, model: Parts) -> None:
        self.database, self._space, self._ours = database, model.space, (model.space, *model.former_spaces)

    def contents(self) -> Contents:
        with self.database.reading() as records:
            if not records:
                return Contents([], [], [], None, 0)
            kinds = (CHANGE, Change), (ADAPTER, Adapter), (SPACE, KeptSpace)
            changes, adapters, spaces = (list(records.read(kind, x, self._ours).values()) for kind, x in kinds)
            total = records.execute("SELECT count(*) FROM records WHERE kind = ?", [CHANGE]).fetchone()[0]
            return Contents(changes, adapters, spaces, records.get(DOMAIN, str, self._ours), 0 if changes else total)

    def append(self, change: Change, check: Callable[[list[Change]], None]) -> None:
        """`check` sees the changes so far, while no other process can add one, and may refuse."""
        with self.database.writing() as records:
            check(list(records.read(CHANGE, Change, self._ours).values()))
            records.add(CHANGE, change, self._space)

    def pop(self) -> Change | None:
        """Removes the last change that was made here. An update's is for `rollback`."""
        with self.database.writing() as records:
            pushed = {install.record for install in read_installs(records)}
            if (number := max(set(records.ids(CHANGE, self._ours)) - pushed, default=None)) is None:
                return None
            change = records.value(number, Change)
            records.remove(number)
            return change

    def select_domain(self, name: str) -> None:
        with self.database.writing() as records:
            records.set(DOMAIN, name, self._space)

    def add_event(self, label: str, score: float, space: str, embedding: Floats) -> int:
        row = [self._space, label, score, time.time(), space, embedding.astype("<f4").tobytes()]
        with self.database.writing() as records:
            number = records.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0
            records.execute("DELETE FROM events WHERE id <= ?", [number - KEPT_EVENTS])
        return number

    def events(self) -> list[StoredEvent]:
        query = "SELECT space, id, label, score, time, embedding_space, embedding FROM events ORDER BY id"
        with self.database.reading() as records:
            rows = records.execute(query).fetchall() if records else []
        ours = (row[1:] for row in rows if row[0] in self._ours)
        return [StoredEvent._make((*fields, np.frombuffer(embedding, "<f4"))) for *fields, embedding in ours]
