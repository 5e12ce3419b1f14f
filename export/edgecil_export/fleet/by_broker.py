"""Reaches a group through its broker. An update stays there, in pieces, for the devices that are away."""

import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from edgecil_core.errors import EdgecilError
from edgecil_core.formats.update import Offer, Terms, Update
from edgecil_core.progress import track
from edgecil_core.types import Seconds
from edgecil_device.broker import OFFLINE, BrokerError, Link
from edgecil_device.updates.agent import PIECES_AT_ONCE
from edgecil_device.updates.report import Posting, Report
from edgecil_export.fleet.route import Outcome

# Under the limit of most brokers, including those that do not announce one.
PIECE_BYTES = 60_000
_PACKET_OVERHEAD = 1_000


class BrokerRoute:
    """Make it before `link` connects."""

    def __init__(self, link: Link, timeout: Seconds, progress: bool) -> None:
        self._link, self._topics, self._timeout, self._progress = link, link.topics, timeout, progress
        self._reports: dict[str, Report] = {}
        self._availability: dict[str, bytes] = {}
        # For each update that this route has put on the broker, its sending and its number of pieces.
        self._posted: dict[Offer, tuple[str, int]] = {}
        link.watch(f"{self._topics.group}/reports/+", self._on_report)
        link.watch(f"{self._topics.prefix}/devices/+/availability", self._availability.__setitem__)

    def reports(self) -> dict[str, Report]:
        self._link.catch_up()
        return {
            x: msgspec.structs.replace(report, online=self._is_online(x)) for x, report in sorted(self._reports.items())
        }

    def offered(self) -> list[Terms]:
        found = []
        for payload in self._link.retained([f"{self._topics.group}/offers/+"]).values():
            with suppress(msgspec.DecodeError, EdgecilError):
                found.append(msgspec.msgpack.decode(payload, type=Posting).offer.terms)
        return [terms for terms in found if terms.kind != "rollback"]

    def send(self, update: Update, devices: Collection[str] | None, spared: Collection[str] = ()) -> Iterator[Outcome]:
        terms = update.offer.terms
        awaited = set(self.reports() if devices is None else devices) - set(spared)
        if update.offer not in self._posted:
            self._posted[update.offer] = uuid.uuid4().hex[:12], self._upload(update)
        sending, pieces = self._posted[update.offer]
        posting = Posting(update.offer, sending, pieces, None if devices is None else sorted(devices), sorted(spared))
        self._retain({self._topics.offer(terms.kind, terms.revision): msgspec.msgpack.encode(posting)})
        deadline = time.monotonic() + self._timeout
        while awaited:
            for name in sorted(awaited):
                report = self._reports[name]
                if sending in report.answers:
                    cause = report.answers[sending]
                    yield Outcome(name, "failed" if cause else "done", cause, report.revision)
                elif not self._is_online(name):
                    yield Outcome(name, "waiting", "It is offline, and will catch up.", report.revision)
                elif time.monotonic() > deadline:
                    yield Outcome(name, "failed", f"It gave no answer in {self._timeout:g} s.", report.revision)
                else:
                    continue
                awaited.remove(name)
            time.sleep(0.05 * bool(awaited))

    def withdraw(self, revision: int) -> None:
        topic = self._topics.offer("", revision)
        for payload in self._link.retained([topic]).values():
            pieces = msgspec.msgpack.decode(payload, type=Posting).pieces
            for withdrawn in (topic, *(self._topics.piece(revision, number) for number in range(pieces))):
                self._link.publish(withdrawn, b"", retain=True)
        self._link.catch_up()

    def _upload(self, update: Update) -> int:
        terms = update.offer.terms
        size = min(PIECE_BYTES, self._link.largest_packet - _PACKET_OVERHEAD)
        for payload in self._link.retained([self._topics.offer(terms.kind, terms.revision)]).values():
            with suppress(msgspec.DecodeError):
                if (
                    other := msgspec.msgpack.decode(payload, type=Posting).offer
                ).is_signed and other.terms.sha256 != terms.sha256:
                    raise EdgecilError(
                        f"The broker holds another update as revision {terms.revision}.", "Export it again."
                    )
        starts = range(0, len(update.body), max(size, _PACKET_OVERHEAD))
        for first in track(range(0, len(starts), PIECES_AT_ONCE), "uploading", self._progress):
            numbers = range(len(starts))[first : first + PIECES_AT_ONCE]
            pieces = {x: bytes(update.body[starts[x] : starts[x] + starts.step]) for x in numbers}
            self._retain({self._topics.piece(terms.revision, number): piece for number, piece in pieces.items()})
        return len(starts)

    def _retain(self, messages: dict[str, bytes]) -> None:
        """A broker may drop a message and say nothing, so each is read back."""
        for topic, payload in messages.items():
            self._link.publish(topic, payload, retain=True)
        if self._link.retained(list(messages)) != messages:
            raise BrokerError(
                f"{self._link.name.capitalize()} did not keep the update.",
                f"It must retain messages of {PIECE_BYTES // 1000} KB under {self._topics.group}/.",
            )

    def _is_online(self, name: str) -> bool:
        return self._availability.get(self._topics.availability(name)) != OFFLINE

    def _on_report(self, topic: str, payload: bytes) -> None:
        with suppress(msgspec.DecodeError, ValueError):
            report = msgspec.json.decode(payload, type=Report)
            self._reports[report.name] = report
