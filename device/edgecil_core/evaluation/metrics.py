"""Ranking measures. `truth` and `scores` are [clips, labels]. A tie counts against the model."""

import numpy as np

from edgecil_core.types import Floats, Truth


def top_accuracy(truth: Truth, scores: Floats) -> float:
    """How often the highest score is a true label."""
    return float(truth[np.arange(len(truth)), scores.argmax(1)].mean())


def lwlrap(truth: Truth, scores: Floats) -> float:
    """Label-weighted label-ranking average precision: within each clip, and each true label counts once."""
    return float(np.concatenate([_precisions(*row) for row in zip(truth, scores, strict=True)]).mean())


def mean_average_precision(truth: Truth, scores: Floats) -> float:
    """Within each label that some clip has, and each such label counts once."""
    return float(
        np.mean([_precisions(*column).mean() for column in zip(truth.T, scores.T, strict=True) if column[0].any()])
    )


def entropy(scores: Floats) -> Floats:
    """Of each row, taken as shares of its sum."""
    shares = (scores + 1e-12) / (scores + 1e-12).sum(-1, keepdims=True)
    return -np.sum(shares * np.log(shares), -1)


def _precisions(truth: Truth, scores: Floats) -> Floats:
    """For each true item, the share of true ones among the items that score at least as high."""
    negated = -scores[truth]
    return np.searchsorted(np.sort(negated), negated, "right") / np.searchsorted(np.sort(-scores), negated, "right")
