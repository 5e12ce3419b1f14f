"""Sources, one worker, and receivers. Each has a thread, and only the worker runs the model's streams."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from edgecil_core.errors import EdgecilError, StateError
from edgecil_core.formats.starter import open_model
from edgecil_core.types import Seconds
from edgecil_device import bandwidth
from edgecil_device.active_model import ModelChoice, label_filter_of
from edgecil_device.event import Event
from edgecil_device.listening.keeping import EventKeeper
from edgecil_device.model import Model
from edgecil_device.news import News
from edgecil_device.service import clips, systemd
from edgecil_device.service.activity import ActivityMeter
from edgecil_device.service.config import Config, WebhookSettings
from edgecil_device.service.controls import Controls
from edgecil_device.service.live_teaching import LiveTeaching
from edgecil_device.service.receivers.event_log import EventLog
from edgecil_device.service.receivers.outbox import Outbox
from edgecil_device.service.receivers.unsent import UnsentEvents
from edgecil_device.service.source_pipeline import SourcePipeline
from edgecil_device.service.source_reader import DEAF_SECONDS, SourceReader
from edgecil_device.sources.choosing import note_twins
from edgecil_device.sources.source import LONGEST_BLOCK, Block
from edgecil_device.state.events import id_after
from edgecil_device.state.store import Store
from edgecil_device.teaching import erasing
from edgecil_device.teaching.feedback import advice_on
from edgecil_device.updates.trust import note_configured_keys
from edgecil_device.watcher import Watcher

if TYPE_CHECKING:
    from edgecil_device.broker import Link

RECENT_EVENTS = 50
_TICK_SECONDS: Seconds = 0.2
_FLUSH_SECONDS: Seconds = 2
_TIDY_SECONDS: Seconds = 60
_WATCHDOG_SECONDS: Seconds = 1

logger = logging.getLogger("edgecil")


class Service:
    """Listens from entering it until leaving it. `on_event` gets each alert, on a thread of its own."""

    def __init__(self, config: Config, on_event: Callable[[Event], None] | None = None) -> None:
        self.config, self.name = config, config.device_name
        store, labels = Store(config.state), label_filter_of(config.labels)
        choice = ModelChoice(open_model(config.model), config.engine, config.threads, labels, service=config.scope)
        self.watcher = Watcher(choice, store)
        self.model = Model(self.watcher, config.trusted_keys)
        # From here on, the worker never has to wait for the disk.
        self.watcher.follow(self)
        self.model.stream(config.hop)
        try:
            note_configured_keys(store, config.scope, config.trusted_keys)
        except StateError as error:
            logger.warning("`install` cannot be told which keys are trusted. %s", error)
        self.controls = Controls(config, self.watcher)
        self.teaching = LiveTeaching(self.watcher, self.controls)
        self.counts: Counter[tuple[str, str]] = Counter()
        self.activity = ActivityMeter()
        # Set when the service should end, and why if that is a fault.
        self.ended, self.fault = threading.Event(), ""
        self._has_work = threading.Event()
        self._deaf = threading.Event()
        # Of the state, and of the sources' conditions.
        self._news = News()
        self._worked = time.monotonic()
        self.pipelines: dict[str, SourcePipeline] = {}
        note_twins(source.input for source in config.source if source.input)
        for name, source in config.sources.items():
            reader = SourceReader(name, source, self.model.sample_rate, self._has_work)
            self.pipelines[name] = SourcePipeline(reader, self.watcher, config.hop, self._on_event)
        log = EventLog(Path(config.log.file or store.folder.path / "events.jsonl"), config.log.megabytes * 1e6)
        self.recent = list(log.latest())[-RECENT_EVENTS:]
        with suppress(StateError):
            store.start_history(log.all())
        self._clips = clips.ClipKeeper(store.folder.clips, config.clips)
        clip_outbox = Outbox("clips", self._clips.keep, clips.MOST_WAITING)
        self._cutters = {name: clips.ClipCutter(clip_outbox.put) for name in self.pipelines if config.clips.enabled}
        self._keeper, self._event_keeper = Outbox("state", self._keep), EventKeeper(self.watcher)
        self._of_alerts = [Outbox("output", on_event)] if on_event else []
        self._of_alerts += [_webhook(config.webhook)] if config.webhook else []
        self._of_ends = [Outbox("log", log.write)]
        self._jobs: list[Callable[[threading.Event], None]] = [self._keep_up, self._tidy_clips]
        self.link = self._join_broker() if config.mqtt else None
        receivers = [*self._of_alerts, *self._of_ends]
        self.outboxes: list[Outbox[Any]] = [self._keeper, *receivers, *([clip_outbox] if self._cutters else [])]
        self._unsent = UnsentEvents(store, config.scope, [outbox for outbox in receivers if outbox.name != "output"])
        self._ids: dict[tuple[str, str], int] = {}
        self._last_id = _last_id_in(store)
        if lacking := self.watcher.active.detectors.lacking:
            logger.info("%s", advice_on(lacking))

    def __enter__(self) -> Self:
        self._exit, stopping = ExitStack(), threading.Event()
        if self.link:
            self._exit.enter_context(self.link)
        self._exit.callback(self._news.announce)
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
            self._unsent.keep()

    def problem(self) -> str | None:
        """None while every source delivers audio, and the worker takes it."""
        if self._is_stuck():
            return "The worker does not run."
        problems = {name: pipeline.reader.problem for name, pipeline in self.pipelines.items()}
        return " ".join(f"{name}: {problem}" for name, problem in problems.items() if problem) or None

    def erase(self, label: str | None) -> None:
        erasing.erase(self.watcher, label)
        self.recent = [event for event in self.recent if event.label != label]

    def is_sounding(self, event_id: int) -> bool:
        return event_id in list(self._ids.values())

    def _is_stuck(self) -> bool:
        return time.monotonic() - self._worked > DEAF_SECONDS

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
        fed_watchdog, conditions, had_work = 0.0, None, False
        while not stopping.is_set():
            # While audio comes, only that wakes it.
            had_work = self._has_work.wait(_TICK_SECONDS + had_work * LONGEST_BLOCK)
            self._has_work.clear()
            for name, pipeline in self.pipelines.items():
                self._take_from(name, pipeline)
            was_stuck = self._is_stuck()
            self._worked = time.monotonic()
            latest = self.watcher.active.token, self.watcher.problem, [x.condition() for x in self.pipelines.values()]
            if latest != conditions or was_stuck:
                conditions = latest
                self._news.announce()
            if self._worked - fed_watchdog > _WATCHDOG_SECONDS:
                fed_watchdog = self._worked
                systemd.notify("WATCHDOG=1")
        for pipeline in self.pipelines.values():
            pipeline.finish()

    def _take_from(self, name: str, pipeline: SourcePipeline) -> None:
        """One block, so that each source gets its turn."""
        if not (block := pipeline.reader.take()):
            return
        if pipeline.reader.has_more:
            self._has_work.set()
        if isinstance(block, Block):
            self.activity.add_audio((block.end - block.start) / len(self.pipelines), self.watcher.active.revision)
            if self._cutters:
                self._cutters[name].add_audio(block)
        pipeline.hear(block, self.controls.rules, self.controls.domain_of(name))

    def _keep_up(self, stopping: threading.Event) -> None:
        """Logs changes of health."""
        said: dict[str, str | None] = {}
        warned: set[tuple[str, str]] = set()
        bell = self._news.subscribe(threading.Event())
        if self.link:
            self.link.news.subscribe(bell)
        stopping.wait(_FLUSH_SECONDS)
        while not stopping.is_set():
            with suppress(StateError):
                self._unsent.forget_sent()
            problems = {name: pipeline.reader.problem for name, pipeline in self.pipelines.items()}
            for name, problem in (problems | ({"MQTT": self.link.problem} if self.link else {})).items():
                if problem != said.get(name):
                    logger.warning("%s: %s", name, problem or "It works again.")
                said[name] = problem
            for name, pipeline in self.pipelines.items():
                if (warning := pipeline.warning()) and (name, warning) not in warned:
                    logger.warning("%s: %s %s", name, warning, bandwidth.HINT)
                    warned.add((name, warning))
            # The worker announces all other news, but cannot announce that it is stuck.
            if not bell.wait(_TICK_SECONDS if self._unsent.are_stored else DEAF_SECONDS) and self._is_stuck():
                self._news.announce()
            bell.clear()

    def _tidy_clips(self, stopping: threading.Event) -> None:
        self._clips.tidy()
        while not stopping.wait(_TIDY_SECONDS):
            self._clips.tidy()

    def _on_event(self, event: Event) -> None:
        """It gives the id itself, since storing may take an SD card longer than an alarm should wait."""
        sound = event.source, event.label
        if event.ongoing:
            self._ids[sound] = self._last_id = id_after(self._last_id)
            self.counts[sound] += 1
            self.activity.add_event(event)
        event = replace(event, device=self.name, id=self._ids[sound] if event.ongoing else self._ids.pop(sound))
        for outbox in (self._keeper, *(self._of_alerts if event.ongoing else self._of_ends)):
            outbox.put(event)
        if self._cutters:
            self._cutters[event.source].add_event(event)

    def _keep(self, event: Event) -> None:
        self._event_keeper.keep(event)
        if event.ongoing:
            self.recent = [*self.recent, event][-RECENT_EVENTS:]
        else:
            self.recent = [event if alert.id == event.id else alert for alert in self.recent]

    def _join_broker(self) -> "Link":
        from edgecil_device.service.receivers.mqtt import Mqtt  # Late, as is the webhook: each takes megabytes.

        mqtt = Mqtt(
            self.config, self.model, self.pipelines, self.controls, self._news, self.problem, self.activity.read
        )
        # Apart, so that a broker that refuses the ends holds up no alert.
        self._of_alerts.append(Outbox("broker", mqtt.deliver))
        self._of_ends.append(Outbox("ends topic", mqtt.deliver))
        self._jobs += mqtt.jobs
        return mqtt.link


def _webhook(settings: WebhookSettings) -> Outbox[Event]:
    from edgecil_device.service.receivers.webhook import Webhook

    return Outbox("webhook", Webhook(settings).post)


def _last_id_in(store: Store) -> int:
    """A clock may have gone back since."""
    with suppress(EdgecilError):
        return max((event.id or 0 for event in store.events.latest()), default=0)
    return 0
