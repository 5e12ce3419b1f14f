"""A loaded model: all that a device does, as methods."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Self, TypeAlias

from edgecil.core.audio import expand_folders
from edgecil.core.bundle import Bundle
from edgecil.core.datasets import Data, find_clips
from edgecil.core.domain import AUTO, BASE, MAX_DOMAINS
from edgecil.core.errors import AudioError, EdgecilError, require_choice, require_range
from edgecil.core.labels import clean_label, require_labels
from edgecil.core.progress import track
from edgecil.core.run import Run
from edgecil.core.starter import open_model
from edgecil.core.units import Audio, Floats, PathLike, Seconds
from edgecil.core.update import open_update
from edgecil_device import events, takes, teaching
from edgecil_device.changes import Examples, Forget, Rename
from edgecil_device.classifier import Classification, Classifier
from edgecil_device.engine import choose_engine, default_threads, engine_for
from edgecil_device.evaluation import Evaluation, evaluate_results
from edgecil_device.events import Event, EventRules, PerClass
from edgecil_device.listening import Listener
from edgecil_device.memory import Memory
from edgecil_device.snapshot import Snapshot, Wanted
from edgecil_device.sources import open_source
from edgecil_device.state import State, StoredEvent
from edgecil_device.stream import DEFAULT_HOP, Decision, ScoreStream
from edgecil_device.taught_file import read_taught, write_taught
from edgecil_device.teaching import Taught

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
    loaded = Model(open_model(model), state, engine, threads, wanted)
    loaded.set_domain(domain)
    return loaded


def evaluate(
    model: ModelLike, data: Data, *, folds: Collection[int] | None = None, progress: bool = False, **options: Any
) -> Evaluation:
    """Other keywords go to `load`."""
    return load(model, **options).evaluate(data, folds, progress)


class Model:
    """Its methods may be called from several threads. A `rate` is that of an array, by default the model's."""

    def __init__(
        self,
        source: Bundle | Run,
        state: PathLike | None,
        engine: str | None,
        threads: int | None,
        wanted: Wanted | None = None,
    ) -> None:
        self.source, self.engine = source, choose_engine(source, engine)
        self.threads = default_threads(source.info.graph) if threads is None else threads
        self.sample_rate = source.front_end.settings.sample_rate
        self.multi_label = source.multi_label
        self._state = State(state, source)
        self._memory = Memory(source, self._state, wanted)
        require_labels(wanted.labels if wanted else (), self._memory.current().knowledge.labels)
        self._classifier = Classifier(source, self._memory, engine_for(source, engine, self.threads))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Every change is stored when it is made, so nothing is left to do."""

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
            self._state.select_domain(domain or AUTO)
        self._classifier.choose(None if remember else domain)

    def install(self, path: PathLike) -> str:
        """Adds or replaces a domain from an update file, and returns its name."""
        update = open_update(path)
        if not isinstance(self.source, Bundle):
            raise EdgecilError("An update fits a bundle, not a run.", "Export the run, and name the bundle.")
        if update.backbone_space != self.source.space:
            spaces = f"{update.backbone_space}, and this one is {self.source.space}"
            raise EdgecilError(
                f"{path} is for another backbone: {spaces}.", "Adapt the run that this bundle came from."
            )
        if update.info.space in self.source.former_spaces:
            raise EdgecilError(f"The bundle has a newer adapter for {update.info.name!r}.", "Export the update again.")
        require_range("number of domains", len({*self.domains, update.info.name}), 1, MAX_DOMAINS)
        self._classifier.new_embedder(update.domain())
        self._state.install(update)
        self._memory.current()
        return update.info.name

    def classify(self, audio: Audio, rate: int | None = None) -> Classification:
        return self._classifier.classify(audio, rate, self._memory.current())

    def classify_all(self, paths: Iterable[Audio]) -> Iterator[Classification | AudioError]:
        """Each file, and each folder's files, in order. One that cannot be used gives its error, and the rest go on."""
        snapshot = self._memory.current()
        for path in paths:
            try:
                yield from (self._try_to_classify(file, snapshot) for file in expand_folders(path))
            except AudioError as error:
                yield error

    def evaluate(self, data: Data, folds: Collection[int] | None = None, progress: bool = False) -> Evaluation:
        clips, snapshot = find_clips(data, folds), self._memory.current()
        results = (self._try_to_classify(clip.path, snapshot) for clip in track(clips, "evaluating", progress))
        return evaluate_results(clips, results, snapshot.labels, self.multi_label)

    def stream(self, hop: Seconds = DEFAULT_HOP) -> ScoreStream:
        """Scores for audio that you push, at `sample_rate`."""
        return ScoreStream(self._classifier, hop)

    def listen(
        self,
        input: Audio | None = None,
        *,
        hop: Seconds = DEFAULT_HOP,
        threshold: PerClass = events.DEFAULT_THRESHOLD,
        hold: PerClass = events.DEFAULT_HOLD,
        cooldown: PerClass = events.DEFAULT_COOLDOWN,
        rate: int | None = None,
        channels: int = 1,
        on_decision: Callable[[Decision], None] | None = None,
    ) -> Iterator[Event]:
        """Events from a microphone (None, or its name), a file, an array, or "-" for 16-bit PCM on standard input."""
        rules = EventRules(threshold, hold, cooldown, self.labels, self.multi_label)
        listener = Listener(self.stream(hop), rules, self._state)
        with open_source(input, self.sample_rate, rate, channels) as source:
            logger.info("Listening to %s.", source.name)
            yield from listener.events(source.chunks, on_decision)

    def record(
        self,
        count: int,
        input: Audio | None = None,
        *,
        background: bool = False,
        rate: int | None = None,
        channels: int = 1,
        prompt: Callable[[str], None] = logger.info,
    ) -> list[Floats]:
        """Takes to teach with: `count` sounds that stand out, or with `background` that many stretches of the room."""
        require_range("number of takes", count, 1, 1_000)
        cut = takes.cut_background if background else takes.cut_takes
        with open_source(input, self.sample_rate, rate, channels) as source:
            return cut(source.chunks, self.sample_rate, count, prompt)

    def teach(self, label: str, recordings: Audio | Iterable[Audio], rate: int | None = None) -> Taught:
        """Adds a class, or improves one, from files, folders or arrays."""
        return teaching.teach(self._classifier, clean_label(label), recordings, rate)

    def teach_background(self, recordings: Audio | Iterable[Audio], rate: int | None = None) -> Taught:
        return teaching.teach(self._classifier, None, recordings, rate)

    def events(self) -> list[StoredEvent]:
        """The latest events, oldest first."""
        spaces = self._memory.current().spaces
        return [event for event in self._state.events() if event.space in spaces]

    def correct(self, event: Event | int | None = None, label: str | None = None) -> Taught:
        """Says what an event, by default the last, really was. With no `label` it was a false alarm."""
        number = event.id or 0 if isinstance(event, Event) else event
        if not (stored := [kept for kept in self.events() if number in (None, kept.id)]):
            cause = "There is no event to correct." if number is None else f"Event {number} is not stored."
            raise EdgecilError(cause, "`edgecil events` lists the latest.")
        label = None if label is None else clean_label(label)
        return teaching.learn(self._classifier, Examples.of(label, True, stored[-1].space, stored[-1].embedding[None]))

    def forget(self, label: str) -> None:
        """Removes what `label` was taught here. A built-in class that was taught nothing is ignored from now on."""
        self._memory.change(Forget(clean_label(label)))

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
        write_taught(path, [x for x in examples if not wanted or x.label in wanted])

    def load_taught(self, path: PathLike) -> list[str | None]:
        """Adds a saved file's examples, and returns their labels."""
        change = read_taught(path, self._memory.current().spaces, len(self.source.domains[BASE].room.shift))
        self._memory.change(change)
        return list(dict.fromkeys(examples.label for examples in change.examples))

    def _try_to_classify(self, audio: Audio, snapshot: Snapshot) -> Classification | AudioError:
        try:
            return self._classifier.classify(audio, None, snapshot)
        except AudioError as error:
            return error
