"""Sources, one worker, and receivers. Each has a thread, and only the worker runs the model's streams."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import msgspec

from edgecil.core.errors import EdgecilError, StateError
from edgecil.core.labels import clean_label
from edgecil.core.starter import open_model
from edgecil.core.units import Seconds
from edgecil_device.broker import BrokerSettings, Link
from edgecil_device.database import Database
from edgecil_device.listening import EventKeeper, Heard
from edgecil_device.model import Model
from edgecil_device.runtime import Runtime
from edgecil_device.service import systemd
from edgecil_device.service.channel import Channel, Notice
from edgecil_device.service.config import Config
from edgecil_device.service.controls import Controls
from edgecil_device.service.feed import DEAF_SECONDS, Feed
from edgecil_device.service.lesson import Lessons
from edgecil_device.service.outbox import Outbox
from edgecil_device.service.receivers import EventLog, Webhook
from edgecil_device.service.sensors import Sensors
from edgecil_device.service.unsent import UnsentEvents
from edgecil_device.snapshot import Wanted
from edgecil_device.sources.choosing import note_twins
from edgecil_device.updates.agent import Agent
from edgecil_device.updates.trust import note_configured_keys

RECENT_EVENTS = 50
# With no labels chosen, a model with more than this gets sensors only for what it was taught.
MOST_SENSORS = 64
_TICK_SECONDS: Seconds = 0.2
_FLUSH_SECONDS: Seconds = 2

logger = logging.getLogger("edgecil")


class Service:
    """Listens from entering it until leaving it. `on_event` has a thread of its own."""

    def __init__(self, config: Config, on_event: Callable[[Notice], None] | None = None) -> None:
        self.config, self.name = config, config.device_name
        wanted = Wanted(frozenset(map(clean_label, config.labels)), also_taught=True) if config.labels else None
        runtime = Runtime(open_model(config.model), Database(config.state), config.engine, config.threads, wanted)
        self.model = Model(runtime, config.trusted_keys)
        self.model.stream(config.hop)
        try:
            note_configured_keys(runtime.database, config.scope, config.trusted_keys)
        except StateError as error:
            logger.warning("`install` cannot be told which keys are trusted. %s", error)
        self.controls, self.lessons = Controls(config, self.model), Lessons(runtime)
        self.recent: deque[Notice] = deque(maxlen=RECENT_EVENTS)
        self.counts: Counter[tuple[str, str]] = Counter()
        # Set when the service should end, and why if that is a fault.
        self.ended, self.fault = threading.Event(), ""
        self._has_work, self._deaf, self._worked = threading.Event(), threading.Event(), time.monotonic()
        self.channels: dict[str, Channel] = {}
        note_twins(source.input for source in config.source if source.input)
        for name, source in config.sources.items():
            feed = Feed(name, source, self.model.sample_rate, self._has_work)
            self.channels[name] = Channel(feed, runtime, config.hop, self.name, self._on_event)
        log = EventLog(
            Path(config.log.file or runtime.database.path.with_name("events.jsonl")), config.log.megabytes * 1e6
        )
        self.recent.extend(log.latest())
        self._after_keeping = [Outbox("log", log.write), *([Outbox("output", on_event)] if on_event else [])]
        self._after_keeping += [Outbox("webhook", Webhook(config.webhook).post)] if config.webhook else []
        self._keeper: Outbox[tuple[Notice, Heard]] = Outbox("state", partial(self._keep, EventKeeper()))
        self._at_once: list[Outbox[Notice]] = []
        self._jobs: list[Callable[[threading.Event], None]] = [self._keep_up]
        self.link = self._join_broker(config.mqtt) if config.mqtt else None
        self.outboxes: list[Outbox[Any]] = [self._keeper, *self._after_keeping, *self._at_once]
        receivers = [outbox for outbox in (*self._after_keeping, *self._at_once) if outbox.name != "output"]
        self._unsent = UnsentEvents(runtime.database, config.scope, receivers)

    def __enter__(self) -> Self:
        self._exit, stopping = ExitStack(), threading.Event()
        if self.link:
            self._exit.enter_context(self.link)
        self._exit.callback(stopping.set)
        for job in (*self._jobs, *(outbox.run for outbox in self.outboxes)):
            self._start(job, stopping)
        for channel in self.channels.values():
            self._start(channel.feed.run, self._deaf)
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
            for notice, _heard in self._keeper.unsent():
                self._pass_on(notice)
            self._unsent.keep()

    def problem(self) -> str | None:
        """None while every source delivers audio, and the worker takes it."""
        if time.monotonic() - self._worked > DEAF_SECONDS:
            return "The worker does not run."
        problems = {name: channel.feed.problem for name, channel in self.channels.items()}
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
            for name, channel in self.channels.items():
                if piece := channel.feed.take():
                    self._has_work.set()
                    channel.hear(piece, self.controls.rules, self.controls.domain_of(name))
            self._worked = time.monotonic()
            if self._worked - fed_watchdog > _TICK_SECONDS:
                fed_watchdog = self._worked
                systemd.notify("WATCHDOG=1")
        for channel in self.channels.values():
            channel.finish()

    def _keep_up(self, stopping: threading.Event) -> None:
        """Takes up changes to the state, so that the worker need not. It also logs changes of health."""
        said: dict[str, str | None] = {}
        stopping.wait(_FLUSH_SECONDS)
        while not stopping.wait(_TICK_SECONDS):
            with suppress(StateError):
                self.model.runtime.current().memory.current()
                self.controls.refresh()
                self._unsent.forget_sent()
            problems = {name: channel.feed.problem for name, channel in self.channels.items()}
            for name, problem in (problems | ({"MQTT": self.link.problem} if self.link else {})).items():
                if problem != said.get(name):
                    logger.warning("%s: %s", name, problem or "It works again.")
                said[name] = problem

    def _on_event(self, notice: Notice, heard: Heard) -> None:
        self.counts[notice.source, notice.label] += 1
        # Storing gives it a number, but may take an SD card longer than an alarm should wait.
        for outbox in self._at_once:
            outbox.put(notice)
        self._keeper.put((notice, heard))

    def _keep(self, keeper: EventKeeper, found: tuple[Notice, Heard]) -> None:
        self.recent.append(notice := msgspec.structs.replace(found[0], id=keeper.keep(found[1]).id))
        self._pass_on(notice)

    def _pass_on(self, notice: Notice) -> None:
        for outbox in self._after_keeping:
            outbox.put(notice)

    def _join_broker(self, settings: BrokerSettings) -> Link:
        link = Link(settings, self.name, self.config.identity)
        topic = f"{link.topics.device(self.name)}/events"
        sensors = Sensors(link, self.name, self.channels, settings.home_assistant)

        def show_sensors(stopping: threading.Event) -> None:
            while not stopping.wait(_TICK_SECONDS):
                snapshot = self.model.runtime.recent().memory.recent()
                few = self.config.labels or len(snapshot.labels) <= MOST_SENSORS + len(
                    snapshot.knowledge.taught_counts()
                )
                sensors.update(snapshot.labels if few else sorted(filter(None, snapshot.knowledge.taught_counts())))

        self._at_once.append(Outbox("broker", lambda notice: link.deliver(topic, msgspec.json.encode(notice))))
        self._jobs += [show_sensors, Agent(link, self.model.installer, self.name, self.problem).run]
        return link
