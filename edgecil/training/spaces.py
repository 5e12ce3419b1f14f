"""Measures how embeddings move when the backbone changes, so that what a device was taught can follow."""

import numpy as np
import torch

from edgecil.core.domain import FeatureMap
from edgecil.core.run import Run
from edgecil.core.units import Arrays
from edgecil.training.batches import Batches
from edgecil.training.loop import best_device, seeded
from edgecil.training.network import Network

# Several for each number in a row of the map.
VIEWS_PER_FEATURE = 4
PRETRAINED_VIEWS = 512


@torch.no_grad()
def fit_maps(run: Run, new_weights: Arrays, batches: Batches) -> tuple[FeatureMap, FeatureMap]:
    """From the run's base space to that of `new_weights`, and back."""
    device, rng, size = best_device(), np.random.default_rng(0), run.info.recipe.batch_size
    with seeded(0):
        networks = [Network.of(run.info.graph, run.front_end, x).to(device).eval() for x in (run.weights, new_weights)]
    pairs = []
    # A pretrained backbone is moved so little that fewer will do.
    for _ in range(
        0, PRETRAINED_VIEWS if run.info.recipe.pretrained else VIEWS_PER_FEATURE * run.info.graph.learned_size, size
    ):
        features = batches.draw(size, rng, run.front_end)[0].to(device)
        pairs.append([network.embed(features).cpu().numpy() for network in networks])
    old, new = np.concatenate(pairs, 1)
    return FeatureMap.fit(old, new), FeatureMap.fit(new, old)


def former_spaces_after(run: Run, onward: FeatureMap) -> dict[str, FeatureMap]:
    """For a model that follows `run`: the way from each of its spaces. `onward` is that from its base space."""
    to_base = run.former_spaces | {domain.info.space: domain.way_to_base() for domain in run.domains.values()}
    return {space: step.then(onward) for space, step in to_base.items()}
