"""A device's side of a fleet: it takes the group's updates from the broker in order, and reports how it is."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.types import Buffer, Seconds
from edgecil_device.broker import BrokerError, Link
from edgecil_device.updates.installer import Installer
from edgecil_device.updates.report import Activity, Posting, make_report
from edgecil_device.updates.superseding import superseded

HEARTBEAT_SECONDS: Seconds = 30
RETRY_SECONDS: Seconds = 20
# A broker drops messages for a client that has too many waiting.
PIECES_AT_ONCE = 32
_PENDING_SECONDS: Seconds = 0.5

logger = logging.getLogger("edgecil")


class Agent:
    """Make it before `link` connects. `problem` says what is wrong with the device, if anything."""

    def __init__(
        self,
        link: Link,
        installer: Installer,
        name: str,
        problem: Callable[[], str | None],
        activity: Callable[[], Activity | None] = lambda: None,
    ) -> None:
        self._activity = activity
        self._link, self._installer, self._name, self._problem = link, installer, name, problem
        # Each with the connection that brought it. One that was withdrawn during a break does not come again.
        self._postings: dict[str, tuple[Posting, int]] = {}
        self._answers: dict[str, str | None] = {}
        # Sendings that failed for a cause that may pass, or wait behind one that did; and when to try them again.
        self._pending: set[str] = set()
        self._retry_at = 0.0
        # Set it when the device's state or its problem has changed, or it should stop.
        self.bell = threading.Event()
        self._reported: tuple[object, float] = None, -math.inf
        self._revision, self._revision_since = 0, time.monotonic()
        # As of the state's token.
        self._trusted: list[str] = []
        self._token = ""
        link.watch(f"{link.topics.group}/offers/+", self._on_offer)
        link.news.subscribe(self.bell)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.bell.wait(min(self._pause(), _PENDING_SECONDS) if self._pending else self._pause())
            self.bell.clear()
            if self._link.connected.is_set():
                with suppress(BrokerError, StateError):
                    self._take_updates()
                with suppress(StateError):
                    self._report()

    def _on_offer(self, topic: str, payload: bytes) -> None:
        try:
            posting = msgspec.msgpack.decode(payload, type=Posting)
            if posting.offer.terms.kind != "status":
                self._postings[topic] = posting, self._link.connections
        except (msgspec.DecodeError, ValueError, EdgecilError):
            self._postings.pop(topic, None)
        self.bell.set()

    def _take_updates(self) -> None:
        if (token := self._installer.watcher.current().token) != self._token:
            if (keys := self._installer.trusted()) != self._trusted:
                self._trusted, self._answers = keys, {}
            self._token = token
        due = self._due()
        if not due or (all(x.sending in self._answers for x in due) and time.monotonic() < self._retry_at):
            return
        # Offers that waited on the broker come in any order.
        self._link.catch_up()
        due = self._due()
        self._pending = set()
        obstacle = None
        trusted_offers = (x.offer for x in self._ours() if x.offer.key in self._trusted and x.offer.is_signed)
        needless = superseded(offer.terms for offer in trusted_offers)
        needless -= {install.revision for install in self._installer.watcher.current().installs}
        for posting in due:
            terms = posting.offer.terms
            if terms.kind != "rollback" and terms.revision in needless:
                self._answers[posting.sending] = "Later updates on the broker replace it. Export it again."
                continue
            try:
                # If a later one went first, the earlier one would be too old for good.
                if obstacle:
                    raise BrokerError(obstacle)
                if self._installer.receive(posting.offer, partial(self._fetch, posting)):
                    logger.info("Carried out the %s of revision %d.", terms.kind, terms.revision)
                self._answers[posting.sending] = None
            except EdgecilError as error:
                if self._answers.get(posting.sending) != str(error):
                    logger.warning("Revision %d was refused. %s", terms.revision, error)
                self._answers[posting.sending] = str(error)
                if isinstance(error, BrokerError | StateError):
                    obstacle = obstacle or f"It waits for revision {terms.revision}. {error}"
                    self._pending.add(posting.sending)
                    self._retry_at = time.monotonic() + RETRY_SECONDS

    def _ours(self) -> list[Posting]:
        present = (x for x, connection in list(self._postings.values()) if connection == self._link.connections)
        return [x for x in present if (x.devices is None or self._name in x.devices) and self._name not in x.spared]

    def _due(self) -> list[Posting]:
        """Rollbacks first, so that what they take back is never installed."""
        due = (x for x in self._ours() if x.sending not in self._answers or x.sending in self._pending)
        return sorted(due, key=lambda x: (x.offer.terms.kind != "rollback", x.offer.terms.revision))

    def _fetch(self, posting: Posting) -> Buffer:
        terms, body = posting.offer.terms, bytearray()
        for first in range(0, min(posting.pieces, terms.size), PIECES_AT_ONCE):
            numbers = range(first, min(first + PIECES_AT_ONCE, posting.pieces))
            found = self._link.retained(topics := [self._link.topics.piece(terms.revision, x) for x in numbers])
            if len(found) < len(topics):
                raise BrokerError("The update is cut off: the broker lacks a piece of it.", "Push it again.")
            body += b"".join(found[topic] for topic in topics)
            if len(body) > terms.size:
                break
        return body

    def _pause(self) -> Seconds:
        """Between reports. Just after an update, a staged rollout may be watching the rates."""
        return min(max((time.monotonic() - self._revision_since) / 10, 1), HEARTBEAT_SECONDS)

    def _report(self) -> None:
        report = make_report(self._name, self._installer, self._problem(), self._activity(), self._answers)
        news = msgspec.structs.replace(report, last_contact=self._link.connections, activity=None)
        if report.revision != self._revision:
            self._revision, self._revision_since = report.revision, time.monotonic()
        # Half a pause, since the pause has grown while it waited.
        if news != self._reported[0] or time.monotonic() > self._reported[1] + self._pause() / 2:
            self._link.publish(self._link.topics.report(self._name), msgspec.json.encode(report), retain=True)
            self._reported = news, time.monotonic()
