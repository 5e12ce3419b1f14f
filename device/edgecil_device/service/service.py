"""Sources, one worker, and receivers. Each has a thread, and only the worker runs the model's streams."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.formats.starter import open_model
from edgecil_core.types import Seconds
from edgecil_device.active_model import LabelFilter, ModelChoice
from edgecil_device.broker import BrokerSettings, Link
from edgecil_device.event import Event
from edgecil_device.model import Model
from edgecil_device.service import systemd
from edgecil_device.service.activity import ActivityMeter
from edgecil_device.service.config import Config
from edgecil_device.service.controls import Controls
from edgecil_device.service.live_teaching import LiveTeaching
from edgecil_device.service.receivers.event_log import EventLog
from edgecil_device.service.receivers.outbox import Outbox
from edgecil_device.service.receivers.sensors import Sensors
from edgecil_device.service.receivers.unsent import UnsentEvents
from edgecil_device.service.receivers.webhook import Webhook
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.service.source_reader import DEAF_SECONDS, SourceReader
from edgecil_device.sources.choosing import note_twins
from edgecil_device.sources.source import Block
from edgecil_device.state.store import Store
from edgecil_device.updates.agent import Agent
from edgecil_device.updates.trust import note_configured_keys
from edgecil_device.watcher import Watcher

RECENT_EVENTS = 50
# With no labels chosen, a model with more than this gets sensors only for what it was taught.
MOST_SENSORS = 64
_TICK_SECONDS: Seconds = 0.2
_FLUSH_SECONDS: Seconds = 2

logger = logging.getLogger("edgecil")


class Service:
    """Listens from entering it until leaving it. `on_event` has a thread of its own."""

    def __init__(self, config: Config, on_event: Callable[[Event], None] | None = None) -> None:
        self.config, self.name = config, config.device_name
        labels = LabelFilter.of(config.labels or (), also_taught=True)
        store = Store(config.state)
        self.watcher = Watcher(ModelChoice(open_model(config.model), config.engine, config.threads, labels), store)
        self.model = Model(self.watcher, config.trusted_keys)
        # From here on, the worker never has to wait for the disk.
        self.watcher.follow(self)
        self.model.stream(config.hop)
        try:
            note_configured_keys(store, config.scope, config.trusted_keys)
        except StateError as error:
            logger.warning("`install` cannot be told which keys are trusted. %s", error)
        self.controls = Controls(config, self.watcher)
        self.teaching = LiveTeaching(self.watcher)
        self.recent: deque[Event] = deque(maxlen=RECENT_EVENTS)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.activity = ActivityMeter()
        # Set when the service should end, and why if that is a fault.
        self.ended, self.fault = threading.Event(), ""
        self._has_work = threading.Event()
        self._deaf = threading.Event()
        self._worked = time.monotonic()
        self.pipelines: dict[str, SourcePipeline] = {}
        note_twins(source.input for source in config.source if source.input)
        for name, source in config.sources.items():
            reader = SourceReader(name, source, self.model.sample_rate, self._has_work)
            self.pipelines[name] = SourcePipeline(reader, self.watcher, config.hop, self._on_event)
        log = EventLog(Path(config.log.file or store.folder.path / "events.jsonl"), config.log.megabytes * 1e6)
        self.recent.extend(log.latest())
        self._after_keeping = [Outbox("log", log.write), *([Outbox("output", on_event)] if on_event else [])]
        self._after_keeping += [Outbox("webhook", Webhook(config.webhook).post)] if config.webhook else []
        self._keeper = Outbox("state", self._keep)
        self._at_once: list[Outbox[Event]] = []
        self._jobs: list[Callable[[threading.Event], None]] = [self._keep_up]
        self.link = self._join_broker(config.mqtt) if config.mqtt else None
        self.outboxes: list[Outbox[Event]] = [self._keeper, *self._after_keeping, *self._at_once]
        receivers = [outbox for outbox in (*self._after_keeping, *self._at_once) if outbox.name != "output"]
        self._unsent = UnsentEvents(store, config.scope, receivers)

    def __enter__(self) -> Self:
        self._exit, stopping = ExitStack(), threading.Event()
        if self.link:
            self._exit.enter_context(self.link)
        self._exit.callback(stopping.set)
        for job in (*self._jobs, *(outbox.run for outbox in self.outboxes)):
            self._start(job, stopping)
        for pipeline in self.pipelines.values():
            self._start(pipeline.reader.run, self._deaf)
        self._worker = self._start(self._work, self._deaf)
        return self

    def __exit__(self, *_: object) -> None:
        """The sounds that are going on are still reported, and events that cannot be sent now are kept."""
        with self._exit:
            self._deaf.set()
            self._has_work.set()
            self._worker.join(_FLUSH_SECONDS)
            for outbox in self.outboxes:
                outbox.flush(_FLUSH_SECONDS)
            for event in self._keeper.unsent():
                self._pass_on(event)
            self._unsent.keep()

    def problem(self) -> str | None:
        """None while every source delivers audio, and the worker takes it."""
        if time.monotonic() - self._worked > DEAF_SECONDS:
            return "The worker does not run."
        problems = {name: pipeline.reader.problem for name, pipeline in self.pipelines.items()}
        return " ".join(f"{name}: {problem}" for name, problem in problems.items() if problem) or None

    def _start(self, job: Callable[[threading.Event], None], stopping: threading.Event) -> threading.Thread:
        def guarded() -> None:
            try:
                job(stopping)
            except Exception as error:  # Half a service would look alive. systemd starts a whole one.
                self.fault = str(error) if isinstance(error, EdgecilError) else f"{job.__qualname__}: {error!r}"
                self.ended.set()

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    def _work(self, stopping: threading.Event) -> None:
        fed_watchdog = 0.0
        while not stopping.is_set():
            self._has_work.wait(_TICK_SECONDS)
            self._has_work.clear()
            for name, pipeline in self.pipelines.items():
                if block := pipeline.reader.take():
                    self._has_work.set()
                    if isinstance(block, Block):
                        seconds = (block.end - block.start) / len(self.pipelines)
                        self.activity.add_audio(seconds, self.watcher.active.revision)
                    pipeline.hear(block, self.controls.rules, self.controls.domain_of(name))
            self._worked = time.monotonic()
            if self._worked - fed_watchdog > _TICK_SECONDS:
                fed_watchdog = self._worked
                systemd.notify("WATCHDOG=1")
        for pipeline in self.pipelines.values():
            pipeline.finish()

    def _keep_up(self, stopping: threading.Event) -> None:
        """Logs changes of health."""
        said: dict[str, str | None] = {}
        stopping.wait(_FLUSH_SECONDS)
        while not stopping.wait(_TICK_SECONDS):
            with suppress(StateError):
                self._unsent.forget_sent()
            problems = {name: pipeline.reader.problem for name, pipeline in self.pipelines.items()}
            for name, problem in (problems | ({"MQTT": self.link.problem} if self.link else {})).items():
                if problem != said.get(name):
                    logger.warning("%s: %s", name, problem or "It works again.")
                said[name] = problem

    def _on_event(self, event: Event) -> None:
        event = replace(event, device=self.name)
        self.counts[event.source, event.label] += 1
        self.activity.add_event(event)
        # Storing gives it a number, but may take an SD card longer than an alarm should wait.
        for outbox in self._at_once:
            outbox.put(event)
        self._keeper.put(event)

    def _keep(self, event: Event) -> None:
        self.recent.append(event := self.watcher.store.keep_event(event))
        self._pass_on(event)

    def _pass_on(self, event: Event) -> None:
        for outbox in self._after_keeping:
            outbox.put(event)

    def _join_broker(self, settings: BrokerSettings) -> Link:
        link = Link(settings, self.name, self.config.identity)
        topic = f"{link.topics.device(self.name)}/events"
        sensors = Sensors(link, self.name, self.pipelines, settings.home_assistant)

        def show_sensors(stopping: threading.Event) -> None:
            while not stopping.wait(_TICK_SECONDS):
                labels, taught = self.watcher.active.labels, self.watcher.active.knowledge.counts
                are_few = self.config.labels or len(labels) <= MOST_SENSORS + len(taught)
                sensors.update(labels if are_few else sorted(filter(None, taught)))

        self._at_once.append(Outbox("broker", lambda event: link.deliver(topic, msgspec.json.encode(event.fields()))))
        self._jobs += [show_sensors, Agent(link, self.model.installer, self.name, self.problem, self.activity.read).run]
        return link
