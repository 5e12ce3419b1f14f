"""A loaded model: all that a device does, as methods."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Self, TypeAlias

from edgecil.core import storage
from edgecil.core.audio import expand_folders
from edgecil.core.bundle import Bundle, open_bundle
from edgecil.core.datasets import Data, find_clips, labels_of
from edgecil.core.errors import AudioError, EdgecilError, require_range
from edgecil.core.labels import clean_label
from edgecil.core.progress import track
from edgecil.core.run import Run, open_run
from edgecil.core.units import Audio, Floats, PathLike, Seconds
from edgecil_device import events, takes
from edgecil_device.changes import Examples, Forget, Rename, Teach
from edgecil_device.classifier import Classification, Classifier
from edgecil_device.engine import OnnxEngine
from edgecil_device.evaluation import Evaluation, evaluate_clips, require_shared_label
from edgecil_device.events import Event, EventRules, PerClass
from edgecil_device.listening import Listener
from edgecil_device.memory import Memory
from edgecil_device.sources import open_source
from edgecil_device.state import State, StoredEvent
from edgecil_device.stream import DEFAULT_HOP, Decision, ScoreStream
from edgecil_device.taught_file import read_taught, write_taught
from edgecil_device.teaching import Taught, confusable_labels, make_examples

ModelLike: TypeAlias = Bundle | Run | PathLike

logger = logging.getLogger("edgecil")


def open_model(model: ModelLike) -> Bundle | Run:
    if isinstance(model, Bundle | Run):
        return model
    return open_run(model) if storage.kind_of(model) == "run" else open_bundle(model)


def classifier_of(model: Bundle | Run) -> Classifier:
    """A bundle runs in int8, and a run in float."""
    return Classifier(model.front_end, OnnxEngine(model).stream if isinstance(model, Bundle) else model.stream)


def load(model: ModelLike, state: PathLike | None = None) -> "Model":
    """Opens a bundle or a run. What it is taught is kept in the folder `state`, by default the user's data folder."""
    return Model(open_model(model), state)


def evaluate(
    model: ModelLike,
    data: Data,
    *,
    state: PathLike | None = None,
    folds: Collection[int] | None = None,
    progress: bool = False,
) -> Evaluation:
    return load(model, state).evaluate(data, folds, progress)


class Model:
    """Its methods may be called from several threads. A `rate` is that of an array, by default the model's."""

    def __init__(self, source: Bundle | Run, state: PathLike | None) -> None:
        self.source = source
        self.sample_rate = source.front_end.settings.sample_rate
        self._classifier = classifier_of(source)
        self._space = source.space
        self._state = State(state, self._space)
        self._memory = Memory(source.table, self._state)
        if not self._state.revision()[0] and self._state.changes_of_other_models():
            logger.warning("What this device was taught belongs to another backbone. It is kept, but not used here.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Every change is stored when it is made, so nothing is left to do."""

    @property
    def labels(self) -> list[str]:
        return list(self._memory.refresh().labels)

    @property
    def taught(self) -> dict[str | None, int]:
        """How many examples each label was taught here. None is the background."""
        self._memory.refresh()
        return self._memory.knowledge.taught_counts()

    def classify(self, audio: Audio, rate: int | None = None) -> Classification:
        return self._classifier.classify(audio, rate, self._memory.refresh())

    def classify_all(self, paths: Iterable[Audio]) -> Iterator[Classification | AudioError]:
        """Each file, and each folder's files, in order. One that cannot be used gives its error, and the rest go on."""
        head = self._memory.refresh()
        for path in paths:
            try:
                files = list(expand_folders(path))
            except AudioError as error:
                files = []
                yield error
            for file in files:
                try:
                    yield self._classifier.classify(file, None, head)
                except AudioError as error:
                    yield error

    def evaluate(self, data: Data, folds: Collection[int] | None = None, progress: bool = False) -> Evaluation:
        clips, head = find_clips(data, folds), self._memory.refresh()
        require_shared_label(head.labels, labels_of(clips))
        return evaluate_clips(lambda x: self._classifier.classify(x, None, head), track(clips, "evaluating", progress))

    def stream(self, hop: Seconds = DEFAULT_HOP) -> ScoreStream:
        """Scores for audio that you push, at `sample_rate`."""
        return self._classifier.stream(self._memory.recent_head, hop)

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
        listener = Listener(self.stream(hop), EventRules(threshold, hold, cooldown, self.labels), self._state)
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
        label = clean_label(label)
        return self._learn(label, make_examples(self._classifier.embedder, recordings, rate, False), apart=False)

    def teach_background(self, recordings: Audio | Iterable[Audio], rate: int | None = None) -> Taught:
        return self._learn(None, make_examples(self._classifier.embedder, recordings, rate, True), apart=True)

    def events(self) -> list[StoredEvent]:
        """The latest events, oldest first."""
        return self._state.events()

    def correct(self, event: Event | int | None = None, label: str | None = None) -> Taught:
        """Says what an event, by default the last, really was. With no `label` it was a false alarm."""
        number = event.id or 0 if isinstance(event, Event) else event
        if not (stored := [kept for kept in self.events() if number in (None, kept.id)]):
            cause = "There is no event to correct." if number is None else f"Event {number} is not stored."
            raise EdgecilError(cause, "`edgecil events` lists the latest.")
        return self._learn(None if label is None else clean_label(label), stored[-1].embedding[None], apart=True)

    def forget(self, label: str) -> None:
        """Removes what `label` was taught here. A built-in class that was taught nothing is ignored from now on."""
        self._memory.change(Forget(clean_label(label)))

    def forget_background(self) -> None:
        self._memory.change(Forget(None))

    def rename(self, label: str, new_label: str) -> None:
        self._memory.change(Rename(clean_label(label), clean_label(new_label)))

    def undo(self) -> str:
        """Takes back the last change, and says what it was."""
        return str(self._memory.undo())

    def save_taught(self, path: PathLike, labels: Collection[str] = ()) -> None:
        """Writes what `labels` were taught, or by default everything, with the background."""
        wanted, taught = set(map(clean_label, labels)), self.taught
        if not taught or wanted - set(taught):
            cause = f"{min(wanted - set(taught))!r} was not taught here." if wanted else "Nothing was taught here."
            raise EdgecilError(cause, "`edgecil inspect` lists what was.")
        examples = [x for x in self._memory.knowledge.examples() if not wanted or x.label in wanted]
        write_taught(path, self._space, examples)

    def load_taught(self, path: PathLike) -> list[str | None]:
        """Adds a saved file's examples, and returns their labels."""
        change = read_taught(path, self._space, len(self.source.table.centre))
        self._memory.change(change)
        return list(dict.fromkeys(examples.label for examples in change.examples))

    def _learn(self, label: str | None, examples: Floats, apart: bool) -> Taught:
        self._memory.change(Teach((Examples.of(label, examples, apart),)))
        return Taught(label, len(examples), confusable_labels(self._memory.table, label, examples))
