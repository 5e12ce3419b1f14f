"""A loaded model: all that a device does, as methods.

Those that need many modules import them when they are called, so that naming one clip starts sooner.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from edgecil_core import defaults
from edgecil_core.audio.reading import on_channel
from edgecil_core.domains.domain import AUTO, ENTROPY
from edgecil_core.errors import AudioError, EdgecilError, require_choice, require_range
from edgecil_core.formats.bundle import Bundle
from edgecil_core.formats.run import Run
from edgecil_core.formats.starter import open_model
from edgecil_core.labels import clean_label, require_labels
from edgecil_core.types import Audio, Excerpt, Floats, PathLike, Seconds
from edgecil_device.active_model import ActiveModel, ModelChoice, label_filter_of
from edgecil_device.classifying import Classification, classify, classify_all
from edgecil_device.event import Event
from edgecil_device.listening.rules import EventRules, PerClass
from edgecil_device.state.records import DOMAIN
from edgecil_device.state.store import Store
from edgecil_device.teaching import editing, erasing, taught_file, undoing
from edgecil_device.teaching.feedback import Taught, advice_on
from edgecil_device.updates.files import open_update_file
from edgecil_device.updates.installer import Installer
from edgecil_device.watcher import Watcher

if TYPE_CHECKING:
    from edgecil_core.datasets.finding import Data
    from edgecil_core.evaluation.clips import Evaluation
    from edgecil_device.listening.stream import Decision, ScoreStream

ModelLike: TypeAlias = Bundle | Run | PathLike | None

logger = logging.getLogger("edgecil")


def load(
    model: ModelLike = None,
    state: PathLike | None = None,
    *,
    domain: str | None = None,
    engine: str | None = None,
    threads: int | None = None,
    only: Collection[str] = (),
) -> "Model":
    """Opens a bundle, which runs in int8, or a run, which runs in float. By default it opens the starter.

    What it learns is kept in the folder `state`, by default the user's data folder. For `domain`, see `set_domain`.
    `engine` is "tflite" or "onnx", by default the faster one that is installed. `only` names the labels to report.
    """
    choice = ModelChoice(open_model(model), engine, threads, label_filter := label_filter_of(only))
    loaded = Model(Watcher(choice, Store(state)))
    require_labels(label_filter or (), loaded.watcher.active.knowledge.labels)
    loaded.set_domain(domain)
    return loaded


class Model:
    """Its methods may be called from several threads.

    A `rate` is that of an array, by default the model's. A `channel` is the one to hear, counted from 1.
    """

    def __init__(self, watcher: Watcher, also_trusted: Collection[str] = ()) -> None:
        self.watcher = watcher
        self.installer = Installer(watcher, also_trusted)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Every change is stored when it is made, so nothing is left to do."""

    @property
    def source(self) -> Bundle | Run:
        """What was loaded, or the bundle that an update has put in its place."""
        return self._active.stored

    @property
    def engine(self) -> str:
        return self._active.backbone.engine_name

    @property
    def threads(self) -> int:
        return self._active.backbone.threads

    @property
    def sample_rate(self) -> int:
        return self.source.front_end.settings.sample_rate

    @property
    def multi_label(self) -> bool:
        return self.source.rule.overlapping

    @property
    def revision(self) -> int:
        """Of the latest update that is installed, or 0."""
        return self._active.revision

    @property
    def labels(self) -> list[str]:
        return list(self._active.labels)

    @property
    def taught(self) -> dict[str | None, int]:
        """How many examples each label was taught here. None is the background."""
        return dict(self._active.knowledge.counts)

    @property
    def domains(self) -> list[str]:
        return list(self._active.domains.by_name)

    @property
    def domain(self) -> str:
        return self._active.wanted_domain()

    def set_domain(self, domain: str | None, remember: bool = False) -> None:
        """A domain's name, "auto" or "entropy". A running stream follows at once, and loses no audio.

        With `remember` it becomes the device's own choice, which every model whose domain is None follows.
        """
        active, name = self._active, AUTO if domain is None else domain
        require_choice("domain", name, [*active.domains.by_name, AUTO, *([] if remember else [ENTROPY])])
        if name in active.domains.by_name:
            active.backbone.embedder(active.domains.by_name[name])
        if remember:
            self.watcher.change(lambda records, now: records.set(DOMAIN, name, now.stored.model_id))
        self.watcher.override_domain(None if remember else domain)

    def install(self, path: PathLike, *, unsigned: bool = False) -> str:
        """Installs an update file, and returns the name of its domain, its classes or its backbone.

        Once the device trusts a key, the file must be signed by one, unless `unsigned` is set.
        """
        update = open_update_file(path)
        self.installer.receive(update.offer, lambda: update.body, local=True, unsigned=unsigned)
        return update.offer.terms.subject

    def rollback(self, revision: int | None = None) -> int:
        """Takes back an update, by default the latest, and returns the device's revision. What was taught stays."""
        if revision is not None and all(x.revision != revision or x.rolled_back for x in self._active.installs):
            raise EdgecilError(f"Revision {revision} is not installed.", "`edgecil inspect` shows the revision.")
        self.installer.roll_back(revision)
        return self.revision

    def classify(self, audio: Audio, rate: int | None = None, *, channel: int | None = None) -> Classification:
        return classify(self._active, on_channel(audio, channel), rate)

    def classify_all(
        self, paths: Iterable[Audio], progress: bool = False, *, channel: int | None = None
    ) -> Iterator[Classification | AudioError]:
        """Each file, and each folder's files, in order. One that cannot be used gives its error, and the rest go on."""
        return classify_all(self._active, paths, progress, channel)

    def evaluate(
        self, data: "Data", folds: Collection[int] | None = None, progress: bool = False, *, channel: int | None = None
    ) -> "Evaluation":
        from edgecil_core.datasets.finding import find_clips
        from edgecil_device.clip_accuracy import evaluate_clips

        active = self._active
        return evaluate_clips(active, find_clips(data, folds, channel=channel, known=active.knowledge.labels), progress)

    def stream(self, hop: Seconds = defaults.HOP) -> "ScoreStream":
        """Scores for audio that you push, at `sample_rate`."""
        from edgecil_device.listening.stream import ScoreStream

        self.watcher.current()
        return ScoreStream(self.watcher, hop)

    def listen(
        self,
        input: Audio | None = None,
        *,
        hop: Seconds = defaults.HOP,
        threshold: PerClass = defaults.THRESHOLD,
        hold: PerClass = defaults.HOLD,
        cooldown: PerClass = defaults.COOLDOWN,
        early: bool = False,
        on_alert: Callable[[Event], None] | None = None,
        on_decision: Callable[["Decision"], None] | None = None,
        **options: Any,
    ) -> Iterator[Event]:
        """Events from a microphone (None, or its name), a stream's address, a file, an array, or "-" for piped PCM.

        Each comes when its sound is over, or with `early` as soon as it is sure. `on_alert` is called then in any case.
        Other keywords are the fields of `SourceOptions`.
        """
        from edgecil_device.listening.keeping import EventKeeper
        from edgecil_device.listening.listener import Listener, events_in
        from edgecil_device.sources.opening import kind_of, open_source
        from edgecil_device.sources.source import Pace, SourceOptions

        (rules := EventRules(threshold, hold, cooldown)).require_known(self.labels)
        pace = Pace() if kind_of(input) in ("microphone", "camera") else None
        with open_source(input, self.sample_rate, SourceOptions(**options), pace) as source:
            listener = Listener(self.watcher, source.rate, hop, rules, on_decision, pace=pace)
            logger.info("Listening to %s.", source.name)
            if lacking := self.watcher.active.detectors.lacking:
                logger.info("%s", advice_on(lacking))
            for event in map(EventKeeper(self.watcher).keep, events_in(source.blocks(), listener)):
                if event.ongoing and on_alert:
                    on_alert(event)
                if event.ongoing == early:
                    yield event

    def record(
        self,
        count: int,
        input: Audio | None = None,
        *,
        background: bool = False,
        prompt: Callable[[str], None] = logger.info,
        **options: Any,
    ) -> list[Floats]:
        """Takes to teach with: `count` sounds that stand out, or with `background` that many stretches of the room."""
        from edgecil_device.sources.opening import open_source
        from edgecil_device.sources.source import SourceOptions
        from edgecil_device.teaching import takes

        require_range("number of takes", count, 1, 1_000)
        cut = takes.cut_background if background else takes.cut_takes
        with open_source(input, self.sample_rate, SourceOptions(**options)) as source:
            return cut(source.at(self.sample_rate), self.sample_rate, count, prompt)

    def teach(
        self,
        label: str,
        recordings: Audio | Iterable[Audio],
        rate: int | None = None,
        *,
        channel: int | None = None,
        track: PathLike | None = None,
        wrong: Iterable[Excerpt] = (),
    ) -> Taught:
        """Adds a class, or improves one, from files, folders, stretches or arrays.

        A label track says which parts hold it: the one beside a recording, or `track`, which may be a folder of them.
        `wrong` holds stretches that were taken for it, and are something else.
        """
        from edgecil_device.teaching import lessons
        from edgecil_device.teaching.recordings import material_in

        material = material_in(label := clean_label(label), recordings, channel, track)
        material.wrong.extend(on_channel(part, channel) for part in wrong)
        return lessons.teach(self.watcher, label, material, rate)

    def teach_background(
        self, recordings: Audio | Iterable[Audio], rate: int | None = None, *, channel: int | None = None
    ) -> Taught:
        from edgecil_device.teaching import lessons
        from edgecil_device.teaching.recordings import material_in

        return lessons.teach(self.watcher, None, material_in(None, recordings, channel), rate)

    def events(self) -> list[Event]:
        """The latest events, oldest first."""
        known = self._active.domains.to_base
        return [event for event in self.watcher.store.events.latest() if event.embedding_id in known]

    def correct(self, event: Event | int | Sequence[Event | int] | None = None, label: str | None = None) -> Taught:
        """Says what one or several events, by default the last, really were. With no `label` it was a false alarm."""
        from edgecil_device.teaching import lessons

        stored = {kept.id: kept for kept in self.events()}
        if event is None and not stored:
            raise EdgecilError("There is no event to correct.", "`edgecil events` lists the latest.")
        given = event if isinstance(event, Sequence) else [list(stored.values())[-1] if event is None else event]
        numbers = list(dict.fromkeys(x.id if isinstance(x, Event) else x for x in given))
        if missing := [number for number in numbers or [None] if number not in stored]:
            raise EdgecilError(f"Event {missing[0]} is not stored.", "`edgecil events` lists the latest.")
        label = None if label is None else clean_label(label)
        return lessons.correct(self.watcher, [stored[number] for number in numbers], label)

    def forget(self, label: str, *, erase: bool = False) -> None:
        """Removes what `label` was taught here. A built-in class that was taught nothing is ignored from now on.

        With `erase` its examples leave the disk, also those that were forgotten before, and `undo` cannot return them.
        """
        (erasing.erase if erase else editing.forget)(self.watcher, clean_label(label))

    def forget_background(self, *, erase: bool = False) -> None:
        (erasing.erase if erase else editing.forget)(self.watcher, None)

    def rename(self, label: str, new_label: str) -> None:
        editing.rename(self.watcher, clean_label(label), clean_label(new_label))

    def undo(self) -> str:
        """Takes back the last change to the classes, and says what it was."""
        return undoing.undo(self.watcher)

    def redo(self) -> str:
        """Brings back what `undo` took, unless the classes have changed since, and says what it was."""
        return undoing.redo(self.watcher)

    def save_taught(self, path: PathLike, labels: Collection[str] = ()) -> None:
        """Writes what `labels` were taught, or by default everything, with the background."""
        if not (examples := self._active.knowledge.examples):
            raise EdgecilError("Nothing was taught here.", "Check --model and --state.")
        wanted = set(map(clean_label, labels))
        if missing := wanted - {x.label for x in examples}:
            raise EdgecilError(f"{min(missing)!r} was not taught here.", "`edgecil inspect` lists what was.")
        taught_file.write_taught(path, [x for x in examples if not wanted or (x.label or x.against) in wanted])

    def load_taught(self, path: PathLike) -> list[str | None]:
        """Adds a saved file's examples, and returns their labels."""
        active, change = self._active, taught_file.read_taught(path)
        taught_file.require_usable(change, active, str(path))
        change = active.respelled(change)
        self.watcher.change(partial(editing.add_lesson, change))
        return list(dict.fromkeys(examples.label for examples in change.examples))

    @property
    def _active(self) -> ActiveModel:
        return self.watcher.current()
