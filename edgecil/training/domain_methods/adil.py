"""ADIL, from "Domain-Incremental Learning for Audio Classification", and the rivals that share its loop.

The convolutions and the base classifier stay frozen. A domain owns its batch norms and a second classifier:

    logits = G_1(h) + G_t(h)
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from edgecil.training.batches import Batches
from edgecil.training.loop import Loop, best_device, seeded
from edgecil.training.network import Network, classification_loss
from edgecil.training.readout import outputs_with, with_outputs
from edgecil_core import defaults
from edgecil_core.errors import require_range
from edgecil_core.formats.run import Run
from edgecil_core.types import Arrays

STATISTICS_BATCHES = 16
# Adam moves every weight at about its rate, and a kernel's weights are this much smaller than a batch norm's.
_CONVOLUTION_RATE = 0.1
# A pretrained backbone must go on knowing the classes that the domain has no clips of. Its statistics stay too.
_PRETRAINED_RATE = 0.02


class AdaptSettings(msgspec.Struct, frozen=True, kw_only=True):
    batches: int = defaults.ADAPT_BATCHES
    learning_rate: float = defaults.ADAPT_RATE

    def __post_init__(self) -> None:
        require_range("number of batches", self.batches, 1, 1_000_000)
        require_range("learning rate", self.learning_rate, 1e-8, 1)


class Plan(NamedTuple):
    """What a new domain changes."""

    norms: Literal["frozen", "statistics", "trained"] = "frozen"
    classifier: Literal["frozen", "trained", "new", "residual"] = "frozen"
    convolutions: bool = False


ADIL = Plan("trained", "residual")
BN_STATISTICS = Plan("statistics")


def fit_domain(
    run: Run,
    weights: Arrays,
    batches: Batches,
    labels: Sequence[str],
    plan: Plan,
    settings: AdaptSettings,
    progress: bool = False,
) -> Arrays:
    """`weights` after they have met a domain that has only `labels`. The residual is added into the classifier."""
    recipe = run.info.recipe
    device = best_device()
    outputs = outputs_with(run, labels)
    with seeded(recipe.seed):
        network = Network.of(run.info.graph, run.front_end, with_outputs(weights, len(outputs)))
        residual = nn.Linear(network.classifier.in_features, network.classifier.out_features)
        if plan.classifier == "new":
            network.classifier.reset_parameters()
    network.to(device).train(plan.norms != "frozen" and not recipe.pretrained).requires_grad_(False)
    for parameter in residual.to(device).requires_grad_(False).parameters():
        parameter.zero_()
    columns = torch.tensor([outputs.index(label) for label in labels], dtype=torch.long, device=device)

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return batches.draw(recipe.batch_size, rng, run.front_end)

    def loss(features: Tensor, targets: Tensor) -> Tensor:
        embeddings = network.embed(features)
        return classification_loss((network.classifier(embeddings) + residual(embeddings))[:, columns], targets)

    trained = [
        (network.convs, plan.convolutions, _CONVOLUTION_RATE),
        (network.norms, plan.norms == "trained", _PRETRAINED_RATE if recipe.pretrained else 1),
        (network.classifier, plan.classifier in ("trained", "new"), 1),
        (residual, plan.classifier == "residual", 1),
    ]
    rate = settings.learning_rate
    if groups := [{"params": x.requires_grad_().parameters(), "lr": rate * share} for x, on, share in trained if on]:
        optimizer = torch.optim.Adam(groups, foreach=True)
        Loop(network, optimizer, draw, loss, settings.batches, recipe.seed, integrates_path=False).run(progress)
    else:
        with seeded(recipe.seed):
            views = (draw(np.random.default_rng(index))[0] for index in range(STATISTICS_BATCHES))
            torch.optim.swa_utils.update_bn(views, network, device)
    result = network.arrays()
    return result | {
        f"classifier.{n}": result[f"classifier.{n}"] + x.cpu().numpy() for n, x in residual.state_dict().items()
    }
