"""Accuracy, and where the mistakes go."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from edgecil.core.datasets import Clip
from edgecil.core.errors import AudioError, EdgecilError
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
    # Of the labels that `classify` gives, where no label for a known class is a mistake.
    accuracy: float
    # Of the highest score, however low, on the clips of known classes.
    top_accuracy: float
    classes: list[ClassResult]
    # A row for each of `classes`; a column for each of `labels`, then one for no label.
    labels: list[str]
    confusion: list[list[int]]
    skipped: list[str]


def evaluate_clips(classify: Callable[[str], Classification], clips: Iterable[Clip]) -> Evaluation:
    outcomes: Counter[tuple[str, str | None]] = Counter()
    labels: list[str] = []
    skipped, top_hits = [], 0
    for clip in clips:
        try:
            result = classify(clip.path)
        except AudioError as error:
            skipped.append(str(error))
            continue
        labels = list(result.scores)
        outcomes[clip.label, result.label] += 1
        top_hits += clip.label == max(labels, key=result.scores.__getitem__, default=None)
    if not outcomes:
        raise AudioError(f"None of the {len(skipped)} clips can be used.", skipped[0])
    return summarize(outcomes, labels, top_hits, skipped)


def require_shared_label(model_labels: Iterable[str], data_labels: list[str]) -> None:
    if not set(model_labels) & set(data_labels):
        raise EdgecilError(
            f"The model knows none of the data's classes, such as {data_labels[0]!r}.",
            "Name the folders as `edgecil inspect` lists the labels.",
        )


def summarize(outcomes: Counter[Any], labels: list[str], top_hits: int = 0, skipped: Sequence[str] = ()) -> Evaluation:
    """`outcomes` counts pairs of a true label and the label given, or None."""
    truths = sorted({truth for truth, _ in outcomes})
    confusion = [[outcomes[truth, given] for given in [*labels, None]] for truth in truths]
    classes, hits = [], 0
    for truth, row in zip(truths, confusion, strict=True):
        known = truth in labels
        right, named = outcomes[truth, truth if known else None], sum(outcomes[other, truth] for other in truths)
        classes.append(ClassResult(truth, sum(row), right / sum(row), right / named if named else None, known))
        hits += right
    top_accuracy = top_hits / max(sum(result.clips for result in classes if result.known), 1)
    return Evaluation(
        outcomes.total(), hits / outcomes.total(), top_accuracy, classes, labels, confusion, list(skipped)
    )
