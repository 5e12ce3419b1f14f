"""The classifiers that the published methods are scored by. Devices use the head instead."""

from collections.abc import Sequence

import numpy as np

from edgecil.core.corpus import Corpus
from edgecil.core.datasets import Clip
from edgecil.core.embedding import Embedder
from edgecil.core.run import Run
from edgecil.core.units import Arrays, Floats


def clip_embeddings(embedder: Embedder, corpus: Corpus, clips: Sequence[Clip]) -> Floats:
    """[clips, size]: the mean of each clip's windows, by loudness."""
    means = []
    for clip in clips:
        embeddings, loudness = map(np.concatenate, zip(*embedder.clip_windows([corpus[clip].mel]), strict=True))
        means.append(loudness @ embeddings / loudness.sum())
    return np.array(means)


def linear_logits(weights: Arrays, embeddings: Floats) -> Floats:
    """The network's own classifier."""
    matrix = weights["classifier.weight"]
    return embeddings[:, : matrix.shape[1]] @ matrix.T + weights["classifier.bias"]


def nearest_mean_logits(run: Run, embeddings: Floats) -> Floats:
    table, size = run.table, run.weights["classifier.weight"].shape[1]
    means = table.means[[table.labels.index(label) for label in run.labels], :size]
    return embeddings[:, :size] @ means.T - np.vecdot(means, means) / 2
