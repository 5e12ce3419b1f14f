"""Events that had not reached a receiver when the service stopped. They wait in the state for its next start."""

import logging
from collections.abc import Sequence

from edgecil_core.errors import StateError
from edgecil_device.event import Event
from edgecil_device.service.receivers.outbox import Outbox
from edgecil_device.state.records import UNSENT, Entry, Records, UnsentQueue
from edgecil_device.state.store import Store


class UnsentEvents:
    """Puts the stored ones into `outboxes`. They stay stored until they are sent, so a kill does not lose them."""

    def __init__(self, store: Store, service: str, outboxes: Sequence[Outbox[Event]]) -> None:
        self._store, self._service = store, service
        self._outboxes = {outbox.name: outbox for outbox in outboxes}
        stored = store.read(lambda records: {x: records.value(UNSENT, x) for x in records.find(UNSENT, (service,))})
        self._taken = {entry: queue.receiver for entry, queue in stored.items() if queue.receiver in self._outboxes}
        for entry, receiver in self._taken.items():
            for event in stored[entry].events:
                self._outboxes[receiver].put(event)

    @property
    def are_stored(self) -> bool:
        return bool(self._taken)

    def forget_sent(self) -> None:
        if sent := [entry for entry, receiver in self._taken.items() if not self._outboxes[receiver].waiting]:
            self._replace(sent, [])

    def keep(self) -> None:
        queues = [
            UnsentQueue(name, [Event(**event.fields()) for event in events])
            for name, outbox in self._outboxes.items()
            if (events := outbox.unsent())
        ]
        try:
            if queues or self._taken:
                self._replace(list(self._taken), queues)
        except StateError as error:
            count = sum(len(queue.events) for queue in queues)
            logging.getLogger("edgecil").warning("%d unsent events cannot be kept. %s", count, error)

    def _replace(self, entries: list[Entry], queues: list[UnsentQueue]) -> None:
        def replace(records: Records) -> None:
            records.remove(entry.id for entry in records.entries if entry in entries)
            for queue in queues:
                records.add(UNSENT, queue, self._service)

        self._store.write(replace)
        self._taken = {entry: receiver for entry, receiver in self._taken.items() if entry not in entries}
