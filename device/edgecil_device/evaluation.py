"""Accuracy, and where the mistakes go."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from edgecil.core import metrics
from edgecil.core.datasets import Clip, labels_of, truth_of
from edgecil.core.errors import AudioError, EdgecilError
from edgecil.core.head import PRESENT_SCORE, label_of
from edgecil.core.units import Floats
from edgecil_device.classifier import Classification


class ClassResult(msgspec.Struct, frozen=True):
    label: str
    clips: int
    recall: float
    precision: float | None  # None where no clip got this label
    # Where this is false, a clip is right if it gets no label.
    known: bool


class Evaluation(msgspec.Struct, frozen=True):
    clips: int
    multi_label: bool
    # Of the label that `classify` gives, where no label for a known class is a mistake.
    accuracy: float
    # These three rank the scores, however low they are, on the clips of known classes.
    top_accuracy: float
    lwlrap: float
    mean_average_precision: float
    classes: list[ClassResult]
    # A row for each of `classes`; a column for each of `labels`, then one for no label.
    labels: list[str]
    confusion: list[list[int]]
    # How many clips each domain was used for.
    domains: dict[str, int] = {}
    skipped: list[str] = []


def evaluate_results(
    clips: Sequence[Clip], results: Iterable[Classification | AudioError], labels: list[str], multi_label: bool
) -> Evaluation:
    _require_shared_label(labels, clips)
    outcomes = list(zip(clips, results, strict=True))
    skipped = [str(result) for _, result in outcomes if isinstance(result, AudioError)]
    if not (done := [(clip, result) for clip, result in outcomes if isinstance(result, Classification)]):
        raise AudioError(f"None of the {len(skipped)} clips can be used.", skipped[0])
    scores = np.array([[result.scores.get(label, 0) for label in labels] for _, result in done])
    evaluation = evaluate_scores([clip for clip, _ in done], labels, scores, multi_label)
    return msgspec.structs.replace(evaluation, domains=dict(Counter(x.domain for _, x in done)), skipped=skipped)


def evaluate_scores(clips: Sequence[Clip], labels: list[str], scores: Floats, multi_label: bool = False) -> Evaluation:
    """`scores` is [clips, labels]."""
    _require_shared_label(labels, clips)
    truths, columns = labels_of(clips), [*labels, None]
    truth, is_class = truth_of(clips, labels), truth_of(clips, truths)
    known = truth.any(1)
    given = np.array([columns.index(label_of(labels, row, multi_label)) for row in scores])
    named = scores >= PRESENT_SCORE if multi_label else given[:, None] == np.arange(len(labels))
    named = np.column_stack((named, ~named.any(1)))
    confusion = (is_class.T.astype(np.float32) @ named).astype(int)
    classes = []
    for label, row, count in zip(truths, confusion, is_class.sum(0).tolist(), strict=True):
        column = labels.index(label) if label in labels else -1
        right, times_named = int(row[column]), int(named[:, column].sum()) if label in labels else 0
        classes.append(
            ClassResult(label, count, right / count, right / times_named if times_named else None, column >= 0)
        )
    return Evaluation(
        len(clips),
        multi_label,
        float(np.column_stack((truth, ~known))[np.arange(len(clips)), given].mean()),
        metrics.top_accuracy(truth[known], scores[known]),
        metrics.lwlrap(truth[known], scores[known]),
        metrics.mean_average_precision(truth[known], scores[known]),
        classes,
        labels,
        confusion.tolist(),
    )


def _require_shared_label(labels: list[str], clips: Sequence[Clip]) -> None:
    if not set(labels) & set(labels_of(clips)):
        raise EdgecilError(
            f"The model knows none of the data's classes, such as {clips[0].label!r}.",
            "Name the folders as `edgecil inspect` lists the labels.",
        )
