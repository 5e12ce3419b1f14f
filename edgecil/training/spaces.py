"""Measures how embeddings move when the backbone changes, so that what a device was taught can follow."""

from collections.abc import Iterator

import numpy as np

from edgecil.core.domain import FeatureMap
from edgecil.core.embedding import Embedder
from edgecil.core.units import Floats
from edgecil.training.batches import Batches

# Several for each number in a row of the map.
VIEWS_PER_FEATURE = 4
_BATCH = 64


def fit_maps(old: Embedder, new: Embedder, batches: Batches) -> tuple[FeatureMap, FeatureMap]:
    """From the old space to the new, and back."""
    size = old.learned_size
    pairs = np.array(
        [[x.embed_crop(view)[:size] for x in (old, new)] for view in _views(batches, VIEWS_PER_FEATURE * size)]
    )
    return FeatureMap.fit(pairs[:, 0], pairs[:, 1]), FeatureMap.fit(pairs[:, 1], pairs[:, 0])


def _views(batches: Batches, count: int) -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    for _ in range(0, count, _BATCH):
        yield from batches.mels(_BATCH, rng)[0]
