"""A connection to an MQTT broker, which comes back by itself. Devices and `push` share it."""

import queue
import re
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from edgecil_core.errors import EdgecilError
from edgecil_core.redaction import host_of
from edgecil_core.types import Seconds
from edgecil_device.broker_settings import BrokerSettings
from edgecil_device.news import News
from edgecil_device.tls import describe_failure, tls_context

ANSWER_SECONDS: Seconds = 10
_KEEPALIVE_SECONDS = 10
_PORTS = {"mqtt": 1883, "mqtts": 8883}
ONLINE, OFFLINE = b"online", b"offline"


class BrokerError(EdgecilError):
    """The broker is away, or did not do what it was asked. That may pass."""


def topic_word(text: str) -> str:
    """Any text as one level of a topic, in the characters that Home Assistant allows. No two texts share one."""
    return re.sub(r"[^A-Za-z0-9_]", lambda match: "-" + match[0].encode().hex(), text)


class Topics:
    def __init__(self, settings: BrokerSettings) -> None:
        if not re.fullmatch(r"[\w/-]+", settings.prefix) or not settings.group:
            raise EdgecilError("The MQTT prefix or group cannot be used.", "Use letters, digits, _ and -.")
        self.prefix = settings.prefix
        self.group = f"{settings.prefix}/groups/{topic_word(settings.group)}"

    def device(self, name: str) -> str:
        return f"{self.prefix}/devices/{topic_word(name)}"

    def availability(self, name: str) -> str:
        return f"{self.device(name)}/availability"

    def report(self, name: str) -> str:
        return f"{self.group}/reports/{topic_word(name)}"

    def offer(self, kind: str, revision: int) -> str:
        return f"{self.group}/offers/{revision}-rollback" if kind == "rollback" else f"{self.group}/offers/{revision}"

    def piece(self, revision: int, number: int) -> str:
        return f"{self.group}/pieces/{revision}/{number}"


class Link:
    """With a `device`'s name, the broker tells others when that goes away.

    `identity` is the same at each start of one service, and differs between any two.
    """

    def __init__(self, settings: BrokerSettings, device: str | None = None, identity: str | None = None) -> None:
        try:
            address = urlsplit(settings.broker if "://" in settings.broker else f"//{settings.broker}")
            scheme = address.scheme or ("mqtts" if settings.ca_file else "mqtt")
            self._address = address.hostname or "", address.port or _PORTS[scheme]
        except (KeyError, ValueError):
            self._address = "", 0
        if not self._address[0] or not host_of(settings.broker):
            raise EdgecilError("The broker's address cannot be read.", "Write HOST, HOST:PORT or mqtts://HOST:PORT.")
        self.name = "the broker at {}:{}".format(*self._address)
        self.topics = Topics(settings)
        self.connected, self.connections = threading.Event(), 0
        self.problem: str | None = f"There is no answer from {self.name}."
        self.largest_packet = 2**28
        # Of its connection and its problem.
        self.news = News()
        self._settled, self._closed = threading.Event(), False
        self._subscriptions: list[str] = []
        self._will = self.topics.availability(device) if device else None
        # Under its old id, a device that starts again ends its old connection, whose will would else come late.
        # Two clients with one id would evict each other for ever.
        self._id = f"edgecil{(identity or uuid.uuid4().hex)[:16]}"
        self._acknowledgements: queue.SimpleQueue[tuple[int, Any]] | None = None
        self._marks: dict[bytes, threading.Event] = {}
        self._fetching, self._delivering = threading.Lock(), threading.Lock()
        self._fetched: dict[str, bytes] = {}
        client = self._client = mqtt.Client(CallbackAPIVersion.VERSION2, self._id, protocol=mqtt.MQTTv5)
        client.on_connect = self._on_connect
        client.on_disconnect = self._on_loss
        client.on_connect_fail = self._on_failure
        client.on_message = lambda _, __, message: self._fetched.update({message.topic: bytes(message.payload)})
        client.on_publish, client.on_subscribe = self._on_acknowledgement, self._on_subscription
        client.reconnect_delay_set(1, 2)
        client.connect_timeout = 3
        if username := settings.username or unquote(address.username or ""):
            client.username_pw_set(username, settings.password or unquote(address.password or "") or None)
        if scheme == "mqtts" or settings.ca_file:
            client.tls_set_context(tls_context(settings.ca_file))
        self.watch(
            f"{self.topics.prefix}/marks/{self._id}", lambda _, mark: self._marks.get(mark, threading.Event()).set()
        )
        if self._will:
            client.will_set(self._will, OFFLINE, 1, retain=True)
            self.watch(self._will, self._on_availability)

    def __enter__(self) -> Self:
        self._client.connect_async(*self._address, _KEEPALIVE_SECONDS)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        # A clean goodbye cancels the will.
        if self._will and self.connected.is_set():
            self.publish(self._will, OFFLINE, retain=True)
        self._client.disconnect()
        self._client.loop_stop()

    def require_connection(self) -> None:
        self._settled.wait(ANSWER_SECONDS)
        if not self.connected.is_set():
            raise BrokerError(str(self.problem), "Check its address, the password and the certificate.")

    def watch(self, pattern: str, on_message: Callable[[str, bytes], None], also_retained: bool = True) -> None:
        """Before connecting. `on_message` runs on the network's thread, and must be quick."""

        def pass_on(_: Any, __: Any, message: mqtt.MQTTMessage) -> None:
            if also_retained or not message.retain:
                on_message(message.topic, bytes(message.payload))

        self._subscriptions.append(pattern)
        self._client.message_callback_add(pattern, pass_on)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Sends it if the broker is there."""
        self._client.publish(topic, payload, 0, retain)

    def deliver(self, topic: str, payload: bytes) -> None:
        """Returns when the broker has accepted it, however long that takes."""
        with self._delivering:
            self._deliver(topic, payload)

    def _deliver(self, topic: str, payload: bytes) -> None:
        while not (self.connected.wait(0.2) or self._closed):
            pass
        self._acknowledgements = acknowledgements = queue.SimpleQueue[tuple[int, Any]]()
        try:
            # After a break, paho sends it again.
            sent = None if self._closed else self._client.publish(topic, payload, 1).mid
            while not self._closed:
                with suppress(queue.Empty):
                    number, reason = acknowledgements.get(timeout=0.2)
                    if number == sent and reason.is_failure:
                        raise PermissionError(f"{self.name.capitalize()} refuses them: {reason}.")
                    if number == sent:
                        return
        finally:
            self._acknowledgements = None
        raise ConnectionAbortedError("The service is stopping.")

    def catch_up(self) -> None:
        """Returns when all that was sent has reached the broker, and all that the broker sent has been handled."""
        arrived = self._marks[mark := uuid.uuid4().bytes] = threading.Event()
        self.publish(self._subscriptions[0], mark)
        answered = self.connected.is_set() and arrived.wait(ANSWER_SECONDS)
        del self._marks[mark]
        if not answered:
            cause = self.problem or f"{self.name.capitalize()} passes no messages on."
            raise BrokerError(cause, f"Check that it is up, and lets this user use {self.topics.prefix}/#.")

    def retained(self, patterns: Sequence[str]) -> dict[str, bytes]:
        """What the broker keeps under these topics."""
        with self._fetching:
            self._fetched = {}
            self._client.subscribe([(pattern, mqtt.SubscribeOptions()) for pattern in patterns])  # type: ignore[attr-defined]
            try:
                self.catch_up()
            finally:
                self._client.unsubscribe(list(patterns))
            fetched, self._fetched = self._fetched, {}
        return {topic: payload for topic, payload in fetched.items() if payload}

    def _on_connect(self, client: mqtt.Client, _: Any, __: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self.problem = f"{self.name.capitalize()} refuses the connection: {reason}."
        else:
            client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
            self.largest_packet = getattr(properties, "MaximumPacketSize", self.largest_packet)
            for pattern in self._subscriptions:
                client.subscribe(pattern)
            if self._will:
                self.publish(self._will, ONLINE, retain=True)
            self.problem, self.connections = None, self.connections + 1
            self.connected.set()
        self._settled.set()
        self.news.announce()

    def _on_availability(self, topic: str, payload: bytes) -> None:
        """The will of a connection under another id may still come, as after a change of settings."""
        if payload == OFFLINE and not self._closed:
            self.publish(topic, ONLINE, retain=True)

    def _on_acknowledgement(self, _: Any, __: Any, number: int, reason: Any, ___: Any) -> None:
        if acknowledgements := self._acknowledgements:
            acknowledgements.put((number, reason))

    def _on_subscription(self, _: Any, __: Any, ___: int, reasons: list[Any], ____: Any) -> None:
        if refusals := [reason for reason in reasons if reason.is_failure]:
            self.problem = f"{self.name.capitalize()} refuses a subscription: {refusals[0]}."
            self.news.announce()

    def _on_loss(self, *_: object) -> None:
        self.connected.clear()
        self.problem = self.problem or f"The connection to {self.name} was lost."
        self.news.announce()

    def _on_failure(self, *_: object) -> None:
        # paho calls this while it handles the error, and does not pass that on.
        self.problem = f"Cannot reach {self.name}: {describe_failure(sys.exc_info()[1])}."
        self._settled.set()
        self.news.announce()
