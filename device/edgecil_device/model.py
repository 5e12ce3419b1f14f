"""A loaded model: all that a device does, as methods."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Self, TypeAlias

from edgecil.core import storage
from edgecil.core.audio import on_channel
from edgecil.core.bundle import Bundle
from edgecil.core.datasets import Data, find_clips
from edgecil.core.domain import AUTO
from edgecil.core.errors import AudioError, EdgecilError, require_choice, require_range
from edgecil.core.labels import clean_label, require_labels
from edgecil.core.run import Run
from edgecil.core.starter import open_model
from edgecil.core.units import Audio, Floats, PathLike, Seconds
from edgecil.core.update import open_update
from edgecil_device import events, takes, taught_file, teaching
from edgecil_device.batch import classify_all
from edgecil_device.changes import Examples, Forget, Rename, Teach
from edgecil_device.classifier import Classification, Classifier
from edgecil_device.database import Database
from edgecil_device.evaluation import Evaluation, evaluate_results
from edgecil_device.events import Event, EventRules, PerClass
from edgecil_device.installs import revision_of
from edgecil_device.listening import Listener, events_in
from edgecil_device.memory import Memory
from edgecil_device.runtime import Runtime
from edgecil_device.snapshot import Wanted
from edgecil_device.sources.opening import open_source
from edgecil_device.sources.source import SourceOptions
from edgecil_device.state import StoredEvent
from edgecil_device.stream import DEFAULT_HOP, Decision, ScoreStream
from edgecil_device.teaching import Taught
from edgecil_device.updates.installer import Installer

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
    wanted = Wanted(frozenset(map(clean_label, [only] if isinstance(only, str) else only))) if only else None
    loaded = Model(runtime := Runtime(open_model(model), Database(state), engine, threads, wanted))
    require_labels(wanted.labels if wanted else (), runtime.current().memory.current().knowledge.labels)
    loaded.set_domain(domain)
    return loaded


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    folds: Collection[int] | None = None,
    channel: int | None = None,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Other keywords go to `load`."""
    return load(model, **options).evaluate(data, folds, progress, channel=channel)


class Model:
    """Its methods may be called from several threads.

    A `rate` is that of an array, by default the model's. A `channel` is the one to hear, counted from 1.
    """

    def __init__(self, runtime: Runtime, also_trusted: Collection[str] = ()) -> None:
        self.runtime, self.installer = runtime, Installer(runtime, also_trusted)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Every change is stored when it is made, so nothing is left to do."""

    @property
    def source(self) -> Bundle | Run:
        """What was loaded, or the bundle that an update has put in its place."""
        return self._classifier.model

    @property
    def engine(self) -> str:
        return self._classifier.engine_name

    @property
    def threads(self) -> int:
        return self._classifier.threads

    @property
    def sample_rate(self) -> int:
        return self.source.front_end.settings.sample_rate

    @property
    def multi_label(self) -> bool:
        return self.source.multi_label

    @property
    def revision(self) -> int:
        """Of the latest update that is installed, or 0."""
        return revision_of(self.installer.installs())

    @property
    def labels(self) -> list[str]:
        return list(self._memory.current().labels)

    @property
    def taught(self) -> dict[str | None, int]:
        """How many examples each label was taught here. None is the background."""
        return self._memory.current().knowledge.taught_counts()

    @property
    def domains(self) -> list[str]:
        return list(self._memory.current().domains)

    @property
    def domain(self) -> str:
        return self._classifier.wanted(self._memory.current())

    def set_domain(self, domain: str | None, remember: bool = False) -> None:
        """A domain's name, "auto" or "entropy". A running stream follows at once, and loses no audio.

        With `remember` it becomes the device's own choice, which every model whose domain is None follows.
        """
        if remember:
            require_choice("domain", domain or AUTO, [*self.domains, AUTO])
            self._memory.state.select_domain(domain or AUTO)
        self._classifier.choose(None if remember else domain)

    def install(self, path: PathLike, *, unsigned: bool = False) -> str:
        """Installs an update file, and returns the name of its domain, its classes or its backbone.

        Once the device trusts a key, the file must be signed by one, unless `unsigned` is set.
        """
        is_taught = storage.is_record(path, taught_file.FORMAT)
        update = taught_file.as_update(taught_file.read_taught(path), None, 0) if is_taught else open_update(path)
        self.installer.receive(update.offer, lambda: update.body, local=True, unsigned=unsigned)
        return update.offer.terms.subject

    def rollback(self, revision: int | None = None) -> int:
        """Takes back an update, by default the latest, and returns the device's revision. What was taught stays."""
        if revision is not None and all(x.revision != revision or x.rolled_back for x in self.installer.installs()):
            raise EdgecilError(f"Revision {revision} is not installed.", "`edgecil inspect` shows the revision.")
        self.installer.roll_back(revision)
        return self.revision

    def classify(self, audio: Audio, rate: int | None = None, *, channel: int | None = None) -> Classification:
        return self._classifier.classify(on_channel(audio, channel), rate)

    def classify_all(
        self, paths: Iterable[Audio], progress: bool = False, *, channel: int | None = None
    ) -> Iterator[Classification | AudioError]:
        """Each file, and each folder's files, in order. One that cannot be used gives its error, and the rest go on."""
        return classify_all(self._classifier, paths, progress, channel)

    def evaluate(
        self, data: Data, folds: Collection[int] | None = None, progress: bool = False, *, channel: int | None = None
    ) -> Evaluation:
        clips = find_clips(data, folds, channel=channel, known=self._memory.current().knowledge.labels)
        results = classify_all(self._classifier, [clip.audio for clip in clips], progress)
        return evaluate_results(clips, results, self.labels, self.multi_label)

    def stream(self, hop: Seconds = DEFAULT_HOP) -> ScoreStream:
        """Scores for audio that you push, at `sample_rate`."""
        return ScoreStream(self.runtime, hop)

    def listen(
        self,
        input: Audio | None = None,
        *,
        hop: Seconds = DEFAULT_HOP,
        threshold: PerClass = events.DEFAULT_THRESHOLD,
        hold: PerClass = events.DEFAULT_HOLD,
        cooldown: PerClass = events.DEFAULT_COOLDOWN,
        on_decision: Callable[[Decision], None] | None = None,
        **options: Any,
    ) -> Iterator[Event]:
        """Events from a microphone (None, or its name), a stream's address, a file, an array, or "-" for piped PCM.

        Other keywords are the fields of `SourceOptions`.
        """
        (rules := EventRules(threshold, hold, cooldown)).require_labels(self.labels)
        with open_source(input, self.sample_rate, SourceOptions(**options)) as source:
            listener = Listener(self.runtime, source.rate, hop, rules, on_decision)
            logger.info("Listening to %s.", source.name)
            yield from events_in(source.chunks, listener)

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
        require_range("number of takes", count, 1, 1_000)
        cut = takes.cut_background if background else takes.cut_takes
        with open_source(input, self.sample_rate, SourceOptions(**options)) as source:
            return cut(source.at(self.sample_rate), self.sample_rate, count, prompt)

    def teach(
        self, label: str, recordings: Audio | Iterable[Audio], rate: int | None = None, *, channel: int | None = None
    ) -> Taught:
        """Adds a class, or improves one, from files, folders or arrays. A label track says which parts hold it."""
        return teaching.teach(self._classifier, clean_label(label), recordings, rate, channel=channel)

    def teach_background(
        self, recordings: Audio | Iterable[Audio], rate: int | None = None, *, channel: int | None = None
    ) -> Taught:
        return teaching.teach(self._classifier, None, recordings, rate, channel=channel)

    def events(self) -> list[StoredEvent]:
        """The latest events, oldest first."""
        spaces = self._memory.current().spaces
        return [event for event in self._memory.state.events() if event.space in spaces]

    def correct(self, event: Event | int | Sequence[Event | int] | None = None, label: str | None = None) -> Taught:
        """Says what one or several events, by default the last, really were. With no `label` it was a false alarm."""
        stored = {kept.id: kept for kept in self.events()}
        if event is None and not stored:
            raise EdgecilError("There is no event to correct.", "`edgecil events` lists the latest.")
        given = event if isinstance(event, Sequence) else [max(stored) if event is None else event]
        numbers = dict.fromkeys(x.id or 0 if isinstance(x, Event) else x for x in given)
        if missing := [number for number in numbers or [0] if number not in stored]:
            raise EdgecilError(f"Event {missing[0]} is not stored.", "`edgecil events` lists the latest.")
        label = None if label is None else clean_label(label)
        examples = (Examples.of(label, True, stored[x].space, stored[x].embedding[None]) for x in numbers)
        return teaching.learn(self._classifier, Teach(tuple(examples), is_correction=True))

    def forget(self, label: str) -> None:
        """Removes what `label` was taught here. A built-in class that was taught nothing is ignored from now on."""
        label = clean_label(label)
        self._memory.change(Forget(label, only_taught=label in self.taught))

    def forget_background(self) -> None:
        self._memory.change(Forget(None))

    def rename(self, label: str, new_label: str) -> None:
        self._memory.change(Rename(clean_label(label), clean_label(new_label)))

    def undo(self) -> str:
        """Takes back the last change to the classes, and says what it was."""
        return str(self._memory.undo())

    def save_taught(self, path: PathLike, labels: Collection[str] = ()) -> None:
        """Writes what `labels` were taught, or by default everything, with the background."""
        wanted, examples = set(map(clean_label, labels)), self._memory.current().knowledge.examples()
        if not examples or (missing := wanted - {x.label for x in examples}):
            cause = f"{min(missing)!r} was not taught here." if examples else "Nothing was taught here."
            raise EdgecilError(cause, "`edgecil inspect` lists what was.")
        taught_file.write_taught(path, [x for x in examples if not wanted or x.label in wanted])

    def load_taught(self, path: PathLike) -> list[str | None]:
        """Adds a saved file's examples, and returns their labels."""
        taught_file.require_usable(change := taught_file.read_taught(path), self._memory.current(), str(path))
        self._memory.change(change := self._memory.current().respelled(change))
        return list(dict.fromkeys(examples.label for examples in change.examples))

    @property
    def _classifier(self) -> Classifier:
        return self.runtime.current()

    @property
    def _memory(self) -> Memory:
        return self._classifier.memory
