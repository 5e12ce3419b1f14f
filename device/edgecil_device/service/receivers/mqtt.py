"""All that a service does on its broker: events, sensors, and updates."""

from collections.abc import Callable, Mapping

import msgspec

from edgecil_device.broker import Link
from edgecil_device.event import Event
from edgecil_device.model import Model
from edgecil_device.news import News
from edgecil_device.service.config import Config
from edgecil_device.service.controls import Controls
from edgecil_device.service.receivers.discovery import DeviceTopics
from edgecil_device.service.receivers.sensors import Sensors
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.updates.agent import Agent
from edgecil_device.updates.report import Activity


class Mqtt:
    def __init__(
        self,
        config: Config,
        model: Model,
        pipelines: Mapping[str, SourcePipeline],
        controls: Controls,
        news: News,
        problem: Callable[[], str | None],
        activity: Callable[[], Activity],
    ) -> None:
        assert config.mqtt
        self.link = Link(config.mqtt, name := config.device_name, config.identity)
        self._topics = DeviceTopics(self.link.topics, name)
        self._sensors = Sensors(self.link, self._topics, pipelines, model.watcher, controls, config.mqtt.home_assistant)
        agent = Agent(self.link, model.installer, name, problem, activity)
        for bell in (self._sensors.bell, agent.bell):
            news.subscribe(bell)
        self.jobs = [self._sensors.run, agent.run]

    def deliver(self, event: Event) -> None:
        topic = f"{self._topics.root}/{'events' if event.ongoing else 'ended'}"
        self.link.deliver(topic, msgspec.json.encode(event.fields()))
        if event.ongoing:
            self._sensors.announce(event)
