"""Stores each event at its alert, so that it can be corrected at once, and completes it when it is over."""

from dataclasses import replace

from edgecil_device.event import Event
from edgecil_device.watcher import Watcher


class EventKeeper:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._alerts: dict[tuple[str, str], Event] = {}

    def keep(self, event: Event) -> Event:
        """An alert and its end get the same id."""
        if event.ongoing:
            self._alerts[event.source, event.label] = self._watcher.store.keep_event(event)
            return self._alerts[event.source, event.label]
        alert = self._alerts.pop((event.source, event.label), event)
        # A second correction finds the first by the embedding, so that must stay.
        if self._watcher.active.knowledge.has_corrected(alert.embedding):
            event = replace(event, embedding_id=alert.embedding_id, embedding=alert.embedding)
        return event if alert.id is None else self._watcher.store.keep_event(replace(event, id=alert.id))
