"""Recordings to examples, and a check of how well those stand apart from the other classes."""

from collections import Counter
from collections.abc import Iterable

import msgspec
import numpy as np

from edgecil.core.audio import describe, expand_folders
from edgecil.core.augment import Recording
from edgecil.core.corpus import require_sound
from edgecil.core.embedding import Embedder
from edgecil.core.errors import EdgecilError
from edgecil.core.examples import ExampleMaker
from edgecil.core.head import cosine_cutoffs
from edgecil.core.table import PrototypeTable
from edgecil.core.units import Audio, Floats


class Taught(msgspec.Struct, frozen=True):
    label: str | None  # None for background
    examples: int
    # Other classes that the examples sound like.
    confusable: list[str]


def make_examples(
    embedder: Embedder, recordings: Audio | Iterable[Audio], rate: int | None, background: bool
) -> Floats:
    """[examples, size]. One bad recording stops it, so that a lesson is never learned in part."""
    maker, front_end, examples = ExampleMaker(embedder), embedder.front_end, []
    for audio in expand_folders(recordings):
        recording = Recording(front_end.spectrogram(audio, rate), front_end)
        require_sound(recording.mel, front_end, describe(audio))
        examples.append(maker.background_examples(recording) if background else maker.examples(recording))
    if not examples:
        raise EdgecilError("There is nothing to learn from.", "Give files, or record with --record.")
    return np.concatenate(examples)


def confusable_labels(table: PrototypeTable, label: str | None, examples: Floats) -> list[str]:
    """Classes that would accept half of the examples, and are nearer to them than they are to each other."""
    rows = [row for row, other in enumerate(table.labels) if other not in (None, label)]
    if not rows:
        return []
    likeness = table.directions(examples) @ table.directions(table.means[rows]).T
    _, accepted = cosine_cutoffs(table.agreements[rows])
    confused = likeness >= accepted
    if label is not None:
        confused &= likeness >= table.agreement_of_each(examples)[:, None]
    nearest = np.where(confused, likeness, -1).argmax(1)[confused.any(1)]
    counts = Counter(str(table.labels[rows[column]]) for column in nearest)
    return [other for other, count in counts.most_common() if count >= len(examples) / 2]
