"""AFT, from "AFT: An Exemplar-Free Class Incremental Learning Method for Environmental Sound Classification".

    loss = CE(g(f(x)), y) + alpha·‖f(x) - f_old(x)‖ + beta·‖f(x) - M(f_old(x))‖ + gamma·CE(g(M(z)), class of z)

where z is drawn around an old class's prototype.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.training.class_methods.fine_tuning import FineTuning, MethodSettings
from edgecil.training.network import Network
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.formats.run import Run
from edgecil_core.heads.prototypes import PrototypeTable
from edgecil_core.types import Floats

SAMPLES_PER_BATCH = 256


class Aft(FineTuning):
    batches = 150
    backbone_rate = 1e-4
    classifier_rate = 5e-2

    def __init__(self, network: Network, run: Run, settings: MethodSettings) -> None:
        super().__init__(network, run, settings)
        table, size = run.table, network.classifier.in_features
        rows = [row for row, label in enumerate(table.labels) if label is not None]
        self._prototypes = self.tensor((table.selected_means if settings.selective else table.means[:, :size])[rows])
        self._radii = self.tensor(table.radii[rows, None])
        self._classes = self.tensor(np.array([run.outputs.index(x) for x in table.labels if x is not None], int))
        self._shape = self.tensor(_noise_shape(table, size) if settings.shaped else np.eye(size, dtype=np.float32))
        # M starts as the identity, and stays so when beta is 0.
        self._matrix = nn.Parameter(torch.eye(size, device=self._radii.device))
        self._offset = nn.Parameter(torch.zeros(size, device=self._radii.device))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [*super().parameter_groups(), {"params": [self._matrix, self._offset], "lr": self.backbone_rate}]

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        new, old = self.network.embed(features), self.old.embed(features)
        classify = self.network.classifier
        distillation = (new - old).norm(dim=1).mean()
        transformation = (new - self._transform(old)).norm(dim=1).mean()
        feature_space = self._feature_space_loss() if len(self._classes) else 0
        alpha, beta, gamma = self.settings.alpha, self.settings.beta, self.settings.gamma
        new_classes = functional.cross_entropy(classify(new), targets)
        return new_classes + alpha * distillation + beta * transformation + gamma * feature_space

    def feature_map(self, measured: FeatureMap) -> FeatureMap:
        return FeatureMap(self._matrix.detach().cpu().numpy(), self._offset.detach().cpu().numpy())

    def _transform(self, old: Tensor) -> Tensor:
        return old @ self._matrix + self._offset

    def _feature_space_loss(self) -> Tensor:
        rows = torch.randint(len(self._classes), (SAMPLES_PER_BATCH,), device=self._radii.device)
        prototypes = self._prototypes[rows]
        samples = prototypes + self._radii[rows] * (torch.randn_like(prototypes) @ self._shape)
        # If this term could move M, it would bend it in directions that the new classes never cover.
        return functional.cross_entropy(self.network.classifier(self._transform(samples).detach()), self._classes[rows])


def _noise_shape(table: PrototypeTable, size: int) -> Floats:
    """A square root of the learned features' covariance, scaled so that a radius keeps its meaning."""
    strengths, axes = np.linalg.eigh(table.covariance()[:size, :size])
    # Few clips leave directions empty, which the stored table's rounding may turn negative.
    covariance = (axes * np.maximum(strengths, 0)) @ axes.T
    return np.linalg.cholesky(covariance / covariance.diagonal().mean() + 1e-4 * np.eye(size)).T.astype(np.float32)
