"""Events that had not reached a receiver when the service stopped. They wait in the state for its next start."""

import logging
from collections.abc import Sequence

import msgspec

from edgecil.core.errors import StateError
from edgecil_device.database import Database
from edgecil_device.service.channel import Notice
from edgecil_device.service.outbox import Outbox

_KIND = "unsent"


class _Queue(msgspec.Struct, frozen=True):
    receiver: str
    events: list[Notice]


class UnsentEvents:
    """Puts the stored ones into `outboxes`. They stay stored until they are sent, so a kill does not lose them."""

    def __init__(self, database: Database, service: str, outboxes: Sequence[Outbox[Notice]]) -> None:
        self._database, self._service = database, service
        self._outboxes = {outbox.name: outbox for outbox in outboxes}
        with database.reading() as records:
            stored: dict[int, _Queue] = records.read(_KIND, _Queue, (service,)) if records else {}
        self._taken = {number: queue for number, queue in stored.items() if queue.receiver in self._outboxes}
        for queue in self._taken.values():
            for event in queue.events:
                self._outboxes[queue.receiver].put(event)

    def forget_sent(self) -> None:
        if sent := [number for number, x in self._taken.items() if not self._outboxes[x.receiver].waiting]:
            self._replace(sent, [])

    def keep(self) -> None:
        queues = [_Queue(name, events) for name, outbox in self._outboxes.items() if (events := outbox.unsent())]
        try:
            if queues or self._taken:
                self._replace(list(self._taken), queues)
        except StateError as error:
            count = sum(len(queue.events) for queue in queues)
            logging.getLogger("edgecil").warning("%d unsent events cannot be kept. %s", count, error)

    def _replace(self, numbers: list[int], queues: list[_Queue]) -> None:
        with self._database.writing() as records:
            # Another service of the same name may have removed one, and its number may be in use again.
            stored = records.read(_KIND, _Queue, (self._service,))
            for number in numbers:
                if number in stored and stored[number] == self._taken.get(number):
                    records.remove(number)
            for queue in queues:
                records.add(_KIND, queue, self._service)
        self._taken = {number: queue for number, queue in self._taken.items() if number not in numbers}
