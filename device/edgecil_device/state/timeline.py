"""The changes to the classes and to one service's settings, in the order in which they were made."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import msgspec

from edgecil_device.state.knowledge import Step
from edgecil_device.state.records import (
    DEVICE,
    PAGE_SETTINGS,
    SETTINGS_CHANGE,
    UNDONE_CHANGE,
    UNDONE_SETTING,
    Entry,
    Records,
)
from edgecil_device.state.settings import PageSettings, SettingsChange

# Earlier ones are merged into one record, and can no longer be undone.
KEPT_SETTINGS_CHANGES = 100


class Moment(NamedTuple):
    entry: Entry
    what: Step | SettingsChange

    @property
    def description(self) -> str:
        return self.what.description if isinstance(self.what, Step) else str(self.what)


@dataclass(frozen=True)
class Timeline:
    service: str | None
    # Oldest first.
    moments: list[Moment]
    # The next to redo.
    undone: Entry | None
    # The settings that the later moments change, and the id of their record.
    _start: PageSettings
    _start_id: int

    @classmethod
    def read(cls, records: Records, steps: list[Moment], models: Collection[str], service: str | None) -> "Timeline":
        """With no `service` it has no settings."""
        own = [service] if service else []
        # Before format 3, all services shared the device's.
        starts = records.find(PAGE_SETTINGS, own) or records.find(PAGE_SETTINGS, [DEVICE] if service else [])
        changes = [Moment(x, records.value(SETTINGS_CHANGE, x)) for x in records.find(SETTINGS_CHANGE, own)]
        return cls(
            service=service,
            moments=sorted(steps + changes, key=itemgetter(0)),
            undone=max(records.find(UNDONE_CHANGE, models) + records.find(UNDONE_SETTING, own), default=None),
            _start=records.value(PAGE_SETTINGS, starts[-1]) if starts else PageSettings(),
            _start_id=starts[-1].id if starts else 0,
        )

    def settings(self, until: Entry | None = None) -> PageSettings:
        settings = self._start
        for entry, what in self.moments:
            if entry.id > self._start_id:
                settings = settings.after(what) if isinstance(what, Step) else settings.changed(what)
            if entry == until:
                break
        return settings

    def add_change(self, change: SettingsChange, records: Records) -> None:
        assert self.service
        own = [self.service]
        records.remove(entry.id for entry in records.find(UNDONE_SETTING, own))
        records.add(SETTINGS_CHANGE, msgspec.structs.replace(change, time=int(time.time())), self.service)
        if len(changes := records.find(SETTINGS_CHANGE, own)) > KEPT_SETTINGS_CHANGES:
            records.remove(entry.id for entry in records.find(PAGE_SETTINGS, own))
            records.rewrite(changes[0], msgspec.msgpack.encode(self.settings(until=changes[0])), kind=PAGE_SETTINGS)


def erase_from_settings(labels: Collection[str | None], records: Records) -> None:
    """Those of every service."""
    for kind in (PAGE_SETTINGS, SETTINGS_CHANGE):
        for entry in records.find(kind, None):
            fields = msgspec.msgpack.decode(records.data(entry))
            for name in fields.keys() & {"thresholds", "switches"}:
                fields[name] = {label: value for label, value in fields[name].items() if label not in labels}
            if kind is PAGE_SETTINGS or any(fields.get(name) for name in ("thresholds", "switches", "domains")):
                records.rewrite(entry, msgspec.msgpack.encode(fields))
            else:
                records.remove([entry.id])
