"""The methods that AFT is compared with. Each is fine-tuning with one more term."""

import torch
from torch import Tensor
from torch.nn import functional

from edgecil.core.units import Floats
from edgecil.training.methods import FineTuning

DISTILLATION_TEMPERATURE = 2.0


class Ewc(FineTuning):
    """Elastic weight consolidation: a spring on each backbone weight, as stiff as its Fisher information."""

    strength = 100.0
    measure = "fisher"

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        moved = self.network.backbone_vector() - self.old.backbone_vector()
        penalty = torch.sum(self.tensor(self.run.importance[self.measure]) * moved**2)
        return super().loss(features, targets) + self.strength * penalty


class SynapticIntelligence(Ewc):
    """The same springs, as stiff as each weight's share in lowering the earlier losses."""

    measure = "synaptic"


class Lwf(FineTuning):
    """Learning without forgetting: on new audio, the old classes' outputs should stay as they were."""

    strength = 1.0

    def loss(self, features: Tensor, targets: Tensor) -> Tensor:
        logits, known = self.network(features), len(self.run.labels)
        before = functional.softmax(self.old(features)[:, :known] / DISTILLATION_TEMPERATURE, 1)
        distillation = functional.cross_entropy(logits[:, :known] / DISTILLATION_TEMPERATURE, before)
        return functional.cross_entropy(logits, targets) + self.strength * distillation


class Ldc(Lwf):
    """Learnable drift compensation: LwF, then a linear map of how features drifted. It classifies by nearest mean."""

    def feature_map(self, features: Tensor) -> tuple[Floats, Floats]:
        with torch.no_grad():
            old, new = self.old.embed(features).cpu(), self.network.embed(features).cpu()
        # Least squares, pulled towards no drift in the directions that the new classes do not cover.
        inputs = functional.pad(old, (0, 1), value=1)
        drift = torch.linalg.solve(inputs.T @ inputs + torch.eye(inputs.shape[1]), inputs.T @ (new - old))
        return (torch.eye(old.shape[1]) + drift[:-1]).numpy(), drift[-1].numpy()
