"""States on the broker, which Home Assistant shows, and the commands that it sends back."""

import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from edgecil_core.errors import EdgecilError, require_choice
from edgecil_core.types import Seconds
from edgecil_device.broker import BrokerError, Link, topic_word
from edgecil_device.event import Event
from edgecil_device.service.controls import Controls
from edgecil_device.service.receivers.discovery import DeviceTopics, describe
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.state.settings import SENSITIVITIES, SettingsChange, nearest_sensitivity
from edgecil_device.watcher import Watcher

LEVEL_SECONDS: Seconds = 10
# While no level could be sent.
_LEAST_WAIT: Seconds = 1
_MOST_COMMANDS = 1_000


class Sensors:
    """Make it before `link` connects. Without `home_assistant` it describes nothing, and takes no commands."""

    def __init__(
        self,
        link: Link,
        topics: DeviceTopics,
        pipelines: Mapping[str, SourcePipeline],
        watcher: Watcher,
        controls: Controls,
        home_assistant: bool,
    ) -> None:
        self._link, self._topics, self._pipelines = link, topics, pipelines
        self._watcher, self._controls, self._home_assistant = watcher, controls, home_assistant
        # What the broker retains of ours.
        self._retained: dict[str, bytes] = {}
        self._connection, self._levels_due = 0, -math.inf
        # As of the state's token: the chosen labels, and the messages that depend on the state alone.
        self._token = ""
        self._chosen: list[str] = []
        self._settled: dict[str, bytes] = {}
        # The latest on each topic.
        self._commands: dict[str, bytes] = {}
        # Set it when the state or a source's condition has changed, or it should stop.
        self.bell = link.news.subscribe(threading.Event())
        if home_assistant:
            # One that was retained would undo the page's setting at every start.
            link.watch(topics.commands, self._on_command, also_retained=False)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self.bell.wait(max(self._levels_due - time.monotonic(), _LEAST_WAIT))
            self.bell.clear()
            for topic in list(self._commands):
                try:
                    self._obey(topic, self._commands.pop(topic).decode(errors="replace"))
                except EdgecilError as error:
                    logging.getLogger("edgecil").warning("A command from the broker is passed over. %s", error)
            if self._link.connected.is_set():
                self._send_states()
                self._send_levels()

    def announce(self, alert: Event) -> None:
        if self._home_assistant:
            fields = alert.fields() | {"event_type": alert.label}
            self._link.publish(f"{self._topics.source(alert.source)}/alert", msgspec.json.encode(fields))

    def _on_command(self, topic: str, payload: bytes) -> None:
        if len(self._commands) < _MOST_COMMANDS:
            self._commands[topic] = payload[:100]
            self.bell.set()

    def _obey(self, topic: str, value: str) -> None:
        *_, word, setting, _ = topic.split("/")
        if not (label := next((x for x in self._watcher.active.knowledge.labels if topic_word(x) == word), None)):
            raise EdgecilError(f"{word[:100]!r} is not a label.")
        require_choice("setting", setting, ("detection", "sensitivity"))
        require_choice(setting, value, ("ON", "OFF") if setting == "detection" else SENSITIVITIES)
        if setting == "detection":
            self._controls.change(SettingsChange(switches={label: value == "ON"}))
        else:
            self._controls.change(SettingsChange(thresholds={label: SENSITIVITIES[value]}))

    def _send_states(self) -> None:
        """Those that have changed. A label that is gone loses its entities."""
        if (connection := self._link.connections) != self._connection:
            with suppress(BrokerError):
                self._retained = self._link.retained(self._topics.retained)
            self._connection = connection
        if (token := self._watcher.active.token) != self._token:
            self._token, self._chosen = token, self._controls.chosen_labels()
            self._settled = self._of_the_state() if self._home_assistant else {}
        wanted = self._settled | self._of_the_sources()
        for topic, payload in (wanted | dict.fromkeys(self._retained.keys() - wanted.keys(), b"")).items():
            if self._retained.get(topic) != payload:
                self._link.publish(topic, payload, retain=True)
        self._retained = wanted

    def _send_levels(self) -> None:
        if time.monotonic() > self._levels_due:
            for name, pipeline in self._pipelines.items():
                if (level := pipeline.mean_level()) is not None:
                    self._link.publish(f"{self._topics.source(name)}/level", str(level).encode())
                    self._levels_due = time.monotonic() + LEVEL_SECONDS

    def _of_the_state(self) -> dict[str, bytes]:
        labels_on = self._controls.labels_on()
        messages = describe(self._topics, self._pipelines, self._chosen, sorted(labels_on.union(self._chosen)))
        for label in self._chosen:
            sensitivity = nearest_sensitivity(self._controls.threshold_of(label))
            messages[f"{self._topics.label(label)}/detection"] = _on_or_off(label in labels_on)
            messages[f"{self._topics.label(label)}/sensitivity"] = sensitivity.encode()
        return messages

    def _of_the_sources(self) -> dict[str, bytes]:
        states = {}
        for name, pipeline in self._pipelines.items():
            source, sounding = self._topics.source(name), pipeline.sounding()
            states[f"{source}/problem"] = _on_or_off(bool(pipeline.reader.problem))
            states |= {f"{source}/sounds/{topic_word(x)}": _on_or_off(x in sounding) for x in self._chosen}
        return states


def _on_or_off(is_on: bool) -> bytes:
    return b"ON" if is_on else b"OFF"
