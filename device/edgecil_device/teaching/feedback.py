"""What a user is told about a lesson."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from edgecil_core.detectors.learning import answering
from edgecil_core.domains.domain import BASE
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.types import Decibels, Floats
from edgecil_device.active_model import ActiveModel
from edgecil_device.state.history import Teach

# Of `Taught.stands_out`.
WELL, FAIRLY = 0.8, 0.68
FAINT: Decibels = 6
# Another detector that alerts at this share of a lesson's views may be confused with it.
_CONFUSING_SHARE = 0.3
_CONFUSION_MARGIN = 0.05
_MOST_COMPARED = 500


class Taught(msgspec.Struct, frozen=True):
    label: str | None  # None for background
    examples: int
    # Other classes that the examples sound like.
    confusable: list[str]
    # The share of its moments that its detector hears through everyday noise. None where it made no detector.
    stands_out: float | None = None
    # Whether it hardly rose above the rest of its takes.
    faint: bool = False
    # Whether the detectors had no room for it.
    full: bool = False

    @property
    def summary(self) -> str:
        examples = "1 example" if self.examples == 1 else f"{self.examples} examples"
        learned = f"Learned {self.label or 'what to ignore'} from {examples}."
        if self.stands_out is None:
            return learned
        how = "well" if self.stands_out >= WELL else "fairly well" if self.stands_out >= FAIRLY else "poorly"
        return f"{learned} It stands out {how} from everyday sounds."

    @property
    def warnings(self) -> list[str]:
        risk = "the two may be confused. More examples help" if self.label else "some of those may now be missed"
        warnings = [f"This sounds much like {other!r}, so {risk}." for other in self.confusable]
        if self.faint:
            warnings.append("It is too faint in these takes. Record it nearer the microphone, or in a quieter room.")
        elif self.stands_out is not None and self.stands_out < FAIRLY:
            warnings.append("It is too like talk, music or chores, so it will often be missed while they go on.")
        if self.full:
            warnings.append("The detectors are full, so this counts only in a quiet room. Forget some sounds.")
        return warnings

    def __str__(self) -> str:
        return " ".join([self.summary, *self.warnings])


def advice_on(lacking: Sequence[str]) -> str:
    """For taught labels that have no detector."""
    names = ", ".join(map(repr, lacking[:8])) + (f" and {len(lacking) - 8} more" if len(lacking) > 8 else "")
    return f"New takes would let these be heard sooner, and over other sounds: {names}."


def judge(change: Teach, active: ActiveModel) -> Taught:
    """`change` holds the examples of one label, and then any that are not it. `active` has learned it."""
    first = change.examples[0]
    label, own = first.label, [examples for examples in change.examples if examples.label == first.label]
    takes = [take for examples in own for take in examples.takes]
    domain = active.domains.with_embedding(first.embedding_id) or active.domains.by_name[BASE]
    active.scorer(domain.info.name, table := active.table(domain.info.name))
    embeddings = np.concatenate([active.domains.carry(examples, domain)[0] for examples in own])
    confusable = [] if first.corrected_label else _confusable_labels(table, label, embeddings)
    stands_out, fits = None, active.detectors.fits
    if label in fits.labels and not first.apart and takes:
        shares = answering(fits, takes, alone=True)
        stands_out = round(shares.pop(str(label)), 2)
        confusable += [other for other, share in shares.items() if share >= _CONFUSING_SHARE]
    return Taught(label, len(embeddings), list(dict.fromkeys(confusable)), stands_out)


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
