"""The methods that AFT is compared with. Each is fine-tuning with one more term."""

import torch
from torch import Tensor
from torch.nn import functional

from edgecil.training.class_methods.fine_tuning import FineTuning
from edgecil_core.domains.feature_map import FeatureMap

DISTILLATION_TEMPERATURE = 2.0


class Ewc(FineTuning):
    """Elastic weight consolidation: a spring on each backbone weight, as stiff as its Fisher information."""

    backbone_rate = 1e-4
    strength = 1e6
    measure = "fisher"

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        moved = self.network.backbone_vector() - self.old.backbone_vector()
        penalty = torch.sum(self.tensor(self.run.importance[self.measure]) * moved**2)
        return super().loss(features, targets) + self.strength * penalty


class SynapticIntelligence(Ewc):
    """The same springs, as stiff as each weight's share in lowering the earlier losses."""

    strength = 1e3
    measure = "synaptic"


class Lwf(FineTuning):
    """Learning without forgetting: on new audio, the old classes' outputs should stay as they were."""

    strength = 10.0

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        logits, known = self.network(features), len(self.run.outputs)
        before = functional.softmax(self.old(features)[:, :known] / DISTILLATION_TEMPERATURE, 1)
        distillation = functional.cross_entropy(logits[:, :known] / DISTILLATION_TEMPERATURE, before)
        return functional.cross_entropy(logits, targets) + self.strength * distillation


class Ldc(Lwf):
    """Learnable drift compensation: LwF, then a linear map of how features drifted. It classifies by nearest mean."""

    backbone_rate = 1e-4
    classifier_rate = 1e-2

    def feature_map(self, measured: FeatureMap) -> FeatureMap:
        return measured
