"""Accuracy, and where the mistakes go."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from edgecil_core.datasets.clips import Clip, labels_of, truth_of
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.errors import EdgecilError
from edgecil_core.evaluation import metrics
from edgecil_core.heads.scoring import Scorer
from edgecil_core.heads.settings import LabelRule
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Floats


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

    @property
    def ranking(self) -> float:
        """The measure that suits the model, of those that rank the scores."""
        return self.lwlrap if self.multi_label else self.top_accuracy


def evaluate_scores(clips: Sequence[Clip], labels: list[str], scores: Floats, rule: LabelRule) -> Evaluation:
    """`scores` is [clips, labels]."""
    require_shared_label(labels, clips)
    truths, columns = labels_of(clips), [*labels, None]
    truth, is_class = truth_of(clips, labels), truth_of(clips, truths)
    known = truth.any(1)
    given = np.array([columns.index(rule.label_of(labels, row)) for row in scores])
    named = rule.named(scores)
    named = np.column_stack((named, ~named.any(1)))
    confusion = (is_class.T.astype(np.float32) @ named).astype(int)
    classes = []
    for label, row, count in zip(truths, confusion, is_class.sum(0).tolist(), strict=True):
        column = labels.index(label) if label in labels else -1
        right = int(row[column])
        times_named = int(named[:, column].sum()) if label in labels else 0
        classes.append(
            ClassResult(label, count, right / count, right / times_named if times_named else None, column >= 0)
        )
    return Evaluation(
        len(clips),
        rule.overlapping,
        float(np.column_stack((truth, ~known))[np.arange(len(clips)), given].mean()),
        metrics.top_accuracy(truth[known], scores[known]),
        metrics.lwlrap(truth[known], scores[known]),
        metrics.mean_average_precision(truth[known], scores[known]),
        classes,
        labels,
        confusion.tolist(),
    )


def corpus_scores(embedder: Embedder, scorer: Scorer, corpus: Corpus, clips: Iterable[Clip]) -> Floats:
    """[clips, the scorer's labels]."""
    return np.array([scorer.clip_scores(embedder, [corpus[clip].mel]) for clip in clips])


def require_shared_label(labels: list[str], clips: Sequence[Clip]) -> None:
    if not set(labels) & set(labels_of(clips)):
        raise EdgecilError(
            f"The model knows none of the data's classes, such as {clips[0].label!r}.",
            "Name the folders as `edgecil inspect` lists the labels.",
        )
