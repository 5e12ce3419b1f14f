"""Recordings to examples, and a check of how well those stand apart from the other classes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
import numpy as np

from edgecil_core.audio.augmentation import Spectrogram, require_sound
from edgecil_core.audio.files import describe, long_file
from edgecil_core.audio.front_end import FrontEnd, first_frames
from edgecil_core.domains.domain import BASE
from edgecil_core.errors import AudioError, EdgecilError
from edgecil_core.heads.examples import ExampleMaker
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.parallel import map_on_cores
from edgecil_core.types import Audio, Floats
from edgecil_device.active_model import ActiveModel
from edgecil_device.event import Event
from edgecil_device.limits import require_few_examples
from edgecil_device.routing import route_clips
from edgecil_device.state.history import Examples, Teach
from edgecil_device.teaching.editing import add_lesson
from edgecil_device.teaching.recordings import audio_to_learn
from edgecil_device.watcher import Watcher

# A recording is held whole, and a device has little memory.
MAX_SECONDS = 3_601
_RECORDINGS_TO_ROUTE_BY = 5
# One that was read for that is read again, unless it is this short.
_MOST_KEPT_FRAMES = 10_000
_CONFUSION_MARGIN = 0.05
_MOST_COMPARED = 500


class Taught(msgspec.Struct, frozen=True):
    label: str | None  # None for background
    examples: int
    # Other classes that the examples sound like.
    confusable: list[str]

    @property
    def summary(self) -> str:
        examples = "1 example" if self.examples == 1 else f"{self.examples} examples"
        return f"Learned {self.label or 'what to ignore'} from {examples}."

    @property
    def warnings(self) -> list[str]:
        risk = "the two may be confused. More examples help" if self.label else "some of those may now be missed"
        return [f"This sounds much like {other!r}, so {risk}." for other in self.confusable]

    def __str__(self) -> str:
        return " ".join([self.summary, *self.warnings])


def teach(
    watcher: Watcher,
    label: str | None,
    audio: Audio | Iterable[Audio],
    rate: int | None,
    *,
    domain_override: str | None = None,
    channel: int | None = None,
) -> Taught:
    """With no label, it is background. One bad recording stops it, so that a lesson is never learned in part."""
    if not (given := audio_to_learn(label, audio, channel)):
        raise EdgecilError("There is nothing to learn from.", "Give files, or record with --record.")
    require_few_examples(len(given))
    active, kept = watcher.current(), dict[int, Spectrogram]()

    def read(number: int) -> Spectrogram:
        recording = kept.get(number) or _read(active.backbone.front_end, given[number], rate)
        if number < _RECORDINGS_TO_ROUTE_BY and len(recording.mel) <= _MOST_KEPT_FRAMES:
            kept[number] = recording
        return recording

    first = (read(number).mel for number in range(len(given))[:_RECORDINGS_TO_ROUTE_BY])
    domain = active.domains.by_name[route_clips(active, first, domain_override)[0]]

    def make_job() -> Callable[[int], Floats]:
        maker = ExampleMaker(active.backbone.in_this_process().embedder(domain))
        make = maker.background_examples if label is None else maker.examples
        return lambda number: make(read(number))

    embeddings: list[Floats] = []
    for own in map_on_cores(make_job, range(len(given)), active.backbone.most_processes):
        embeddings.extend(own)
        require_few_examples(len(embeddings))
    return _learn(watcher, Teach((Examples.of(label, label is None, domain.info.embedding_id, np.array(embeddings)),)))


def correct(watcher: Watcher, events: Iterable[Event], label: str | None) -> Taught:
    """With no label, they were false alarms."""
    examples = tuple(Examples(label, True, event.embedding_id, (event.embedding,)) for event in events)
    return _learn(watcher, Teach(examples, is_correction=True))


def _learn(watcher: Watcher, change: Teach) -> Taught:
    """`change` holds the examples of one label."""
    change, confusable = watcher.current().respelled(change), list[str]()
    first = change.examples[0]

    def compare(_: ActiveModel, active: ActiveModel) -> None:
        domain = active.domains.with_embedding(first.embedding_id) or active.domains.by_name[BASE]
        active.scorer(domain.info.name, table := active.table(domain.info.name))
        embeddings = np.concatenate([active.domains.carry(examples, domain)[0] for examples in change.examples])
        confusable[:] = _confusable_labels(table, first.label, embeddings)

    watcher.change(partial(add_lesson, change), compare)
    return Taught(first.label, sum(len(examples.embeddings) for examples in change.examples), confusable)


def _read(front_end: FrontEnd, audio: Audio, rate: int | None) -> Spectrogram:
    most = MAX_SECONDS / front_end.settings.frame_seconds
    chunks = front_end.mel_chunks(audio, rate)
    if _stated_seconds(audio) > 2 * MAX_SECONDS or len(mel := first_frames(chunks, most + 1)) > most:
        raise AudioError(f"{describe(audio)} is longer than an hour, the limit for teaching.", "Cut it shorter.")
    require_sound(mel, front_end, describe(audio))
    return Spectrogram(mel, front_end)


def _stated_seconds(audio: Audio) -> float:
    """A large file's own word for its length, which may be a guess. It saves decoding an hour to find out."""
    if not (path := long_file(audio)):
        return 0
    from edgecil_core.audio.decoding import duration

    return duration(path) or 0


def _confusable_labels(table: PrototypeTable, label: str | None, examples: Floats) -> list[str]:
    """Classes that would accept half of the examples, and are about as near to them as they are to each other."""
    rows = [row for row, other in enumerate(table.labels) if other not in (None, label)]
    if not rows:
        return []
    # Evenly chosen ones stand for a large lesson, since all against all would take memory by the square.
    judged = slice(None, None, math.ceil(len(examples) / _MOST_COMPARED))
    likeness = table.directions(examples[judged]) @ table.directions(table.means)[rows].T
    _, accepted = table.settings.cosine_cutoffs(table.agreements[rows])
    confused = likeness >= accepted
    if label is not None:
        confused &= likeness >= table.agreement_of_each(examples)[judged, None] - _CONFUSION_MARGIN
    nearest = np.where(confused, likeness, -1).argmax(1)[confused.any(1)]
    counts = Counter(str(table.labels[rows[column]]) for column in nearest)
    return [other for other, count in counts.most_common() if count >= len(likeness) / 2]
