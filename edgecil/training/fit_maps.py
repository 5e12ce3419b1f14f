"""Measures how embeddings move when the backbone changes, so that what a device was taught can follow."""

import numpy as np
import torch

from edgecil.training.batches import Batches
from edgecil.training.loop import best_device, frozen_network
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.run import Run
from edgecil_core.types import Arrays

# Several for each number in a row of the map.
VIEWS_PER_FEATURE = 4
PRETRAINED_VIEWS = 512


@torch.no_grad()
def fit_maps(run: Run, new_weights: Arrays, batches: Batches) -> tuple[FeatureMap, FeatureMap]:
    """From the run's base space to that of `new_weights`, and back."""
    device = best_device()
    rng = np.random.default_rng(0)
    size = run.info.recipe.batch_size
    networks = [frozen_network(run.info.graph, run.front_end, x) for x in (run.weights, new_weights)]
    pairs = []
    # A pretrained backbone is moved so little that fewer will do.
    for _ in range(
        0, PRETRAINED_VIEWS if run.info.recipe.pretrained else VIEWS_PER_FEATURE * run.info.graph.learned_size, size
    ):
        features = batches.draw(size, rng, run.front_end)[0].to(device)
        pairs.append([network.embed(features).cpu().numpy() for network in networks])
    old, new = np.concatenate(pairs, 1)
    return FeatureMap.fit(old, new), FeatureMap.fit(new, old)


def earlier_embeddings_after(run: Run, onward: FeatureMap) -> dict[str, FeatureMap]:
    """For a model that follows `run`: the way from each of its spaces. `onward` is that from its base space."""
    to_base = run.earlier_embeddings | {
        domain.info.embedding_id: domain.way_to_base() for domain in run.domains.values()
    }
    return {embedding_id: step.then(onward) for embedding_id, step in to_base.items()}
