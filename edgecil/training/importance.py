"""How much each backbone weight matters to the classes just learned. EWC and SI need it after the audio is gone."""

import numpy as np
import torch
from torch import Tensor

from edgecil.training.loop import Loop
from edgecil.training.network import classification_loss
from edgecil_core.types import Arrays

FISHER_BATCHES = 3
SI_DAMPING = 1e-3


def measure_importance(loop: Loop, start: Tensor, earlier: Arrays) -> Arrays:
    """Adds a finished loop's share to `earlier`. `start` is the backbone's vector before the loop."""
    moved = loop.network.backbone_vector().detach() - start
    shares = {"fisher": _fisher(loop), "synaptic": loop.path_integral.clamp(min=0) / (moved**2 + SI_DAMPING)}
    return {name: share.cpu().numpy() + earlier.get(name, 0) for name, share in shares.items()}


def _fisher(loop: Loop) -> Tensor:
    """The mean squared gradient of single views."""
    network, rng = loop.network, np.random.default_rng(loop.seed)
    squares = torch.zeros_like(loop.path_integral)
    features, targets = map(torch.cat, zip(*(loop.draw(rng)[:2] for _ in range(FISHER_BATCHES)), strict=True))
    for view, target in zip(features.to(squares.device).split(1), targets.to(squares.device).split(1), strict=True):
        network.zero_grad()
        classification_loss(network(view), target).backward()
        squares += network.backbone_gradient() ** 2
    return squares / len(targets)
