"""States on the broker, and the discovery messages that make Home Assistant show them as sensors."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import msgspec

from edgecil_core.types import Seconds
from edgecil_device.broker import BrokerError, Link, topic_word
from edgecil_device.service.source_pipeline import SourcePipeline

DISCOVERY_PREFIX = "homeassistant"
LEVEL_SECONDS: Seconds = 10


class Sensors:
    def __init__(self, link: Link, device: str, pipelines: Mapping[str, SourcePipeline], discovery: bool) -> None:
        self._link, self._device, self._pipelines, self._discovery = link, device, pipelines, discovery
        self._root = link.topics.device(device)
        self._node = f"edgecil_{topic_word(device)}"
        self._origin = {"name": "edgecil", "sw_version": version("edgecil")}
        # What the broker retains of ours.
        self._retained: dict[str, bytes] = {}
        self._connection, self._levels_due = 0, -math.inf
        self._described: tuple[list[str] | None, dict[str, bytes]] = None, {}

    def update(self, labels: list[str]) -> None:
        """Sends what has changed. A label that is gone loses its sensor."""
        if not self._link.connected.is_set():
            return
        if (connection := self._link.connections) != self._connection:
            with suppress(BrokerError):
                self._retained = self._link.retained(
                    [f"{self._root}/sources/#", f"{DISCOVERY_PREFIX}/+/{self._node}/#"]
                )
            self._connection = connection
        if labels != self._described[0]:
            self._described = labels, self._describe(labels) if self._discovery else {}
        wanted = self._described[1] | self._states(labels)
        for topic, payload in (wanted | dict.fromkeys(self._retained.keys() - wanted.keys(), b"")).items():
            if self._retained.get(topic) != payload:
                self._link.publish(topic, payload, retain=True)
        self._retained = wanted
        if time.monotonic() > self._levels_due:
            for name, pipeline in self._pipelines.items():
                if (level := pipeline.mean_level()) is not None:
                    self._link.publish(f"{self._source(name)}/level", str(level).encode())
                    self._levels_due = time.monotonic() + LEVEL_SECONDS

    def _source(self, name: str) -> str:
        return f"{self._root}/sources/{topic_word(name)}"

    def _states(self, labels: list[str]) -> dict[str, bytes]:
        states, words = {}, {label: topic_word(label) for label in labels}
        for name, pipeline in self._pipelines.items():
            source, sounding = self._source(name), pipeline.sounding()
            states[f"{source}/problem"] = b"ON" if pipeline.reader.problem else b"OFF"
            states |= {f"{source}/sounds/{word}": b"ON" if x in sounding else b"OFF" for x, word in words.items()}
        return states

    def _describe(self, labels: list[str]) -> dict[str, bytes]:
        messages = {}
        online = {"topic": self._link.topics.availability(self._device)}
        for name in self._pipelines:
            source = self._source(name)
            title = f"{name} " if len(self._pipelines) > 1 else ""
            # A deaf source's sensors are unavailable, not off.
            hearing = {"topic": f"{source}/problem", "payload_available": "OFF", "payload_not_available": "ON"}
            problem = {"name": f"{title}problem", "device_class": "problem", "entity_category": "diagnostic"}
            level = {"name": f"{title}sound level", "unit_of_measurement": "dBFS", "state_class": "measurement"}
            entities: list[tuple[str, str, dict[str, Any]]] = [
                ("binary_sensor", "problem", problem | {"availability": [online]}),
                ("sensor", "level", level),
                *(
                    ("binary_sensor", f"sounds/{topic_word(x)}", {"name": title + x, "device_class": "sound"})
                    for x in labels
                ),
            ]
            for component, path, own in entities:
                # No word holds two dashes together.
                entity = f"{topic_word(name)}--{path.replace('/', '--')}"
                shared = {
                    "unique_id": f"{self._node}--{entity}",
                    "state_topic": f"{source}/{path}",
                    "availability": [online, hearing],
                    "availability_mode": "all",
                    "device": {"identifiers": [self._node], "name": self._device, "model": "edgecil"},
                    "origin": self._origin,
                }
                messages[f"{DISCOVERY_PREFIX}/{component}/{self._node}/{entity}/config"] = msgspec.json.encode(
                    shared | own
                )
        return messages
