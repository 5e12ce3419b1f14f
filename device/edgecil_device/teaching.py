"""Recordings to examples, and a check of how well those stand apart from the other classes."""

from collections import Counter
from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from edgecil.core.audio import describe, long_file
from edgecil.core.augment import Recording
from edgecil.core.corpus import require_sound
from edgecil.core.errors import AudioError, EdgecilError
from edgecil.core.examples import ExampleMaker
from edgecil.core.frontend import FrontEnd, first_frames
from edgecil.core.head import cosine_cutoffs
from edgecil.core.parallel import map_on_cores
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Audio, Floats
from edgecil_device.changes import Examples, Teach
from edgecil_device.classifier import Classifier
from edgecil_device.recordings import audio_to_learn

# A recording is held whole, and a device has little memory.
MAX_SECONDS = 3_601
_RECORDINGS_TO_ROUTE_BY = 5
_CONFUSION_MARGIN = 0.05


class Taught(msgspec.Struct, frozen=True):
    label: str | None  # None for background
    examples: int
    # Other classes that the examples sound like.
    confusable: list[str]

    @property
    def summary(self) -> str:
        return f"Learned {self.label or 'what to ignore'} from {self.examples} example{'s' * (self.examples != 1)}."

    @property
    def warnings(self) -> list[str]:
        risk = "the two may be confused. More examples help" if self.label else "some of those may now be missed"
        return [f"This sounds much like {other!r}, so {risk}." for other in self.confusable]

    def __str__(self) -> str:
        return " ".join([self.summary, *self.warnings])


def teach(
    classifier: Classifier,
    label: str | None,
    audio: Audio | Iterable[Audio],
    rate: int | None,
    choice: str | None = None,
    channel: int | None = None,
) -> Taught:
    """With no label, it is background. One bad recording stops it, so that a lesson is never learned in part."""
    given, front_end = audio_to_learn(label, audio, channel), classifier.front_end
    if not (first := [_read(front_end, x, rate) for x in given[:_RECORDINGS_TO_ROUTE_BY]]):
        raise EdgecilError("There is nothing to learn from.", "Give files, or record with --record.")
    snapshot = classifier.memory.current()
    domain = snapshot.domains[classifier.domain_for(snapshot, (recording.mel for recording in first), choice)[0]]

    def make_job() -> Callable[[int], Floats]:
        maker = ExampleMaker(classifier.in_this_process().embedder(domain))
        make = maker.background_examples if label is None else maker.examples
        return lambda number: make(first[number] if number < len(first) else _read(front_end, given[number], rate))

    embeddings = np.concatenate(list(map_on_cores(make_job, range(len(given)), classifier.most_processes)))
    return learn(classifier, Teach((Examples.of(label, label is None, domain.info.space, embeddings),)))


def learn(classifier: Classifier, change: Teach) -> Taught:
    """`change` holds the examples of one label."""
    change = classifier.memory.current().respelled(change)
    snapshot, first = classifier.memory.change(change), change.examples[0]
    domains = snapshot.domains.values()
    domain = next((x for x in domains if x.info.space == first.space), next(iter(domains)))
    embeddings = np.concatenate([snapshot.carry(x.array, x.space, domain)[0] for x in change.examples])
    table = snapshot.table(domain.info.name)
    snapshot.scorer(domain.info.name, table)
    return Taught(first.label, len(embeddings), _confusable_labels(table, first.label, embeddings))


def _read(front_end: FrontEnd, audio: Audio, rate: int | None) -> Recording:
    most, chunks = MAX_SECONDS / front_end.settings.frame_seconds, front_end.mel_chunks(audio, rate)
    if _stated_seconds(audio) > 2 * MAX_SECONDS or len(mel := first_frames(chunks, most + 1)) > most:
        raise AudioError(f"{describe(audio)} is longer than an hour, the limit for teaching.", "Cut it shorter.")
    require_sound(mel, front_end, describe(audio))
    return Recording(mel, front_end)


def _stated_seconds(audio: Audio) -> float:
    """A large file's own word for its length, which may be a guess. It saves decoding an hour to find out."""
    if not (path := long_file(audio)):
        return 0
    from edgecil.core.decoding import duration

    return duration(path) or 0


def _confusable_labels(table: PrototypeTable, label: str | None, examples: Floats) -> list[str]:
    """Classes that would accept half of the examples, and are about as near to them as they are to each other."""
    rows = [row for row, other in enumerate(table.labels) if other not in (None, label)]
    if not rows:
        return []
    likeness = table.directions(examples) @ table.directions(table.means[rows]).T
    _, accepted = cosine_cutoffs(table.agreements[rows])
    confused = likeness >= accepted
    if label is not None:
        confused &= likeness >= table.agreement_of_each(examples)[:, None] - _CONFUSION_MARGIN
    nearest = np.where(confused, likeness, -1).argmax(1)[confused.any(1)]
    counts = Counter(str(table.labels[rows[column]]) for column in nearest)
    return [other for other, count in counts.most_common() if count >= len(examples) / 2]
