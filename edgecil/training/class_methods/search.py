"""The grid search of AFT's weights."""

from collections.abc import Callable, Collection, Sequence
from itertools import product

import msgspec
import numpy as np

from edgecil.training.class_methods.fine_tuning import MethodSettings
from edgecil.training.readout import clip_embeddings, linear_logits
from edgecil_core.datasets.corpus import Corpus
from edgecil_core.network.embedding import Embedder
from edgecil_core.progress import track
from edgecil_core.types import Arrays

PUBLISHED_GRID = {
    "alpha": (0.1, 1.0, 1.5, 2.0),
    "beta": (1.0, 5.0, 15.0, 18.0, 20.0),
    "gamma": (1.0, 5.0, 15.0, 18.0, 20.0),
}


def search_weights(
    train: Callable[[MethodSettings], tuple[Arrays, Embedder]],
    settings: MethodSettings,
    fixed: Collection[str],
    validation: Corpus,
    outputs: Sequence[str],
    progress: bool,
) -> MethodSettings:
    """The point with the best mean recall on `validation`, over the weights that are not `fixed`."""
    grid = {name: values for name, values in PUBLISHED_GRID.items() if name not in fixed}
    points = [msgspec.structs.replace(settings, **dict(zip(grid, x, strict=True))) for x in product(*grid.values())]
    targets = np.array([outputs.index(clip.label) for clip in validation.clips])

    def mean_recall(point: MethodSettings) -> float:
        weights, embedder = train(point)
        given = linear_logits(weights, clip_embeddings(embedder, validation, validation.clips)).argmax(1)
        return float(np.mean([np.mean(given[targets == target] == target) for target in np.unique(targets)]))

    return max(track(points, "searching", progress), key=mean_recall)
