"""The messages that make Home Assistant show a device's topics as entities."""

from collections.abc import Collection, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec

from edgecil_device.broker import Topics, topic_word
from edgecil_device.state.settings import SENSITIVITIES

_PREFIX = "homeassistant"


class _Entity(NamedTuple):
    component: str
    # Unique on the device.
    name: str
    topic: str
    fields: dict[str, Any]


class DeviceTopics:
    def __init__(self, topics: Topics, device: str) -> None:
        self.device, self.root, self.availability = device, topics.device(device), topics.availability(device)
        self.node = f"edgecil_{topic_word(device)}"
        self.commands = f"{self.root}/labels/+/+/set"
        # What the broker may retain of ours.
        self.retained = [f"{self.root}/sources/#", f"{self.root}/labels/+/+", f"{_PREFIX}/+/{self.node}/#"]

    def source(self, name: str) -> str:
        return f"{self.root}/sources/{topic_word(name)}"

    def label(self, label: str) -> str:
        return f"{self.root}/labels/{topic_word(label)}"


def describe(topics: DeviceTopics, sources: Collection[str], chosen: list[str], labels: list[str]) -> dict[str, bytes]:
    """By topic. The `chosen` labels get entities of their own, and an alert may have any of the `labels`."""
    entities = list(_controls(topics, chosen))
    for source in sources:
        entities += _of_source(topics, source, f"{source} " if len(sources) > 1 else "", chosen, labels)
    shared = {
        "availability": [{"topic": topics.availability}],
        "availability_mode": "all",
        "device": {"identifiers": [topics.node], "name": topics.device, "model": "edgecil"},
        "origin": {"name": "edgecil", "sw_version": version("edgecil")},
    }
    messages = {}
    for entity in entities:
        own = {"unique_id": f"{topics.node}--{entity.name}", "state_topic": entity.topic} | entity.fields
        messages[f"{_PREFIX}/{entity.component}/{topics.node}/{entity.name}/config"] = msgspec.json.encode(shared | own)
    return messages


def _of_source(topics: DeviceTopics, source: str, title: str, chosen: list[str], labels: list[str]) -> list[_Entity]:
    root = topics.source(source)
    # A deaf source's sensors are unavailable, not off.
    hearing = {"topic": f"{root}/problem", "payload_available": "OFF", "payload_not_available": "ON"}
    while_hearing = [{"topic": topics.availability}, hearing]

    def entity(component: str, path: str, name: str, **fields: Any) -> _Entity:
        # No word holds two dashes together.
        unique = f"{topic_word(source)}--{path.replace('/', '--')}"
        return _Entity(component, unique, f"{root}/{path}", {"name": title + name} | fields)

    level = {"unit_of_measurement": "dBFS", "state_class": "measurement"}
    return [
        entity("binary_sensor", "problem", "problem", device_class="problem", entity_category="diagnostic"),
        entity("sensor", "level", "sound level", availability=while_hearing, **level),
        entity("event", "alert", "alert", event_types=labels),
        *(
            entity("binary_sensor", f"sounds/{topic_word(x)}", x, device_class="sound", availability=while_hearing)
            for x in chosen
        ),
    ]


def _controls(topics: DeviceTopics, chosen: list[str]) -> Iterator[_Entity]:
    for label in chosen:
        kinds: list[tuple[str, str, dict[str, Any]]] = [
            ("switch", "detection", {}),
            ("select", "sensitivity", {"options": list(SENSITIVITIES)}),
        ]
        for component, setting, own in kinds:
            topic = f"{topics.label(label)}/{setting}"
            fields = {"name": f"{label} {setting}", "command_topic": f"{topic}/set", "entity_category": "config"}
            yield _Entity(component, f"{topic_word(label)}--{setting}", topic, fields | own)
