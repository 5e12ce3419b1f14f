"""The classifiers that the published methods are scored by. Devices use the head instead."""

from collections.abc import Sequence

import numpy as np

from edgecil_core.datasets.clips import Clip
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.formats.run import Run
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.network.embedding import Embedder
from edgecil_core.types import Arrays, Floats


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


def discriminant_classifier(table: PrototypeTable, outputs: Sequence[str]) -> Arrays:
    """A classifier for a backbone that was not trained through one, from each label's first prototype."""
    size = len(table.learned_variance)
    row_of = table.first_rows()
    covariance = table.covariance()[:size, :size]
    means = table.means[[row_of[label] for label in outputs], :size]
    covariance += np.eye(size) * 0.1 * covariance.diagonal().mean()
    matrix = np.linalg.solve(covariance, (means - table.centre[:size]).T).T / table.settings.temperature
    bias = -np.vecdot(matrix, means + table.centre[:size]) / 2
    return {"classifier.weight": matrix.astype(np.float32), "classifier.bias": bias.astype(np.float32)}


def with_outputs(weights: Arrays, count: int) -> Arrays:
    """Each new output starts as the mean of the old ones, so that it neither wins nor loses at first."""
    old = {name: weights[name] for name in ("classifier.weight", "classifier.bias")}
    means = {name: x.sum(0, keepdims=True) / max(len(x), 1) for name, x in old.items()}
    return weights | {name: np.concatenate([x, means[name].repeat(count - len(x), 0)]) for name, x in old.items()}


def nearest_mean_logits(run: Run, embeddings: Floats) -> Floats:
    table, size = run.table, run.weights["classifier.weight"].shape[1]
    means = table.means[[table.labels.index(label) for label in run.outputs], :size]
    return embeddings[:, :size] @ means.T - np.vecdot(means, means) / 2


def outputs_with(run: Run, labels: Sequence[str]) -> list[str]:
    """An imported network's own labels have no output until a domain needs one."""
    return list(dict.fromkeys([*run.outputs, *labels]))
