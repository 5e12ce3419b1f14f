"""What the class-incremental methods share, and their settings. The simplest of them, fine-tuning, is here too."""

import copy
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from edgecil.training.network import Network
from edgecil_core.domains.feature_map import FeatureMap
from edgecil_core.errors import require_range
from edgecil_core.formats.run import Run


class MethodSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The first four default to the method's own. A weight of 0 switches its term off."""

    batches: int | None = None
    backbone_rate: float | None = None
    classifier_rate: float | None = None
    # The weight of EWC's, SI's, LwF's and LDC's penalty.
    strength: float | None = None
    # AFT: feature distillation, the transformation network, and sampling from the prototype table.
    alpha: float = 1.0
    beta: float = 5.0
    gamma: float = 20.0
    selective: bool = True
    # AFT's samples follow the table's shared covariance. Without this they are round, as published.
    shaped: bool = True

    def __post_init__(self) -> None:
        require_range("number of batches", 1 if self.batches is None else self.batches, 1, 1_000_000)
        for name in ("backbone_rate", "classifier_rate", "strength", "alpha", "beta", "gamma"):
            require_range(name.replace("_", " "), getattr(self, name) or 0, 0, 1e9)


class FineTuning:
    """Cross-entropy on the new classes, and nothing to protect the old. Other methods add to its loss."""

    batches = 60
    backbone_rate = 1e-5
    classifier_rate = 1e-4
    strength = 0.0

    def __init__(self, network: Network, run: Run, settings: MethodSettings) -> None:
        """`network` has outputs for the new classes already. `run` is the model before this step."""
        self.network, self.run, self.settings = network, run, settings
        self.old = copy.deepcopy(network).requires_grad_(False)
        for name in ("batches", "backbone_rate", "classifier_rate", "strength"):
            if getattr(settings, name) is not None:
                setattr(self, name, getattr(settings, name))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": self.network.backbone_parameters(), "lr": self.backbone_rate},
            {"params": self.network.classifier.parameters(), "lr": self.classifier_rate},
        ]

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(features), targets)

    def feature_map(self, measured: FeatureMap) -> FeatureMap:
        """What moves the old prototypes. `measured` is a least-squares map of the drift on the new clips."""
        return FeatureMap.identity(len(measured.offset))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.network.classifier.weight.device)
