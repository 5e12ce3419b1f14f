"""The detectors as a torch module, and their loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.training.detection.layers import ABSENT, PRESENT
from edgecil_core.heads.step_detectors import span_means
from edgecil_core.network.embedding import ROOT_OFFSET
from edgecil_core.types import Floats

DROPOUT = 0.15
# A label starts out as rare.
FIRST_BIAS = -4.0
# One good step finds a sound. This much weight goes to all its steps, so that it is found early and held.
EVERY_STEP_WEIGHT = 0.3


class DetectorHead(nn.Module):
    def __init__(self, channels: int, spans: tuple[int, ...], labels: int) -> None:
        super().__init__()
        self.spans = spans
        self.norm = nn.BatchNorm1d(channels * len(spans), affine=False)
        self.linear = nn.Linear(channels * len(spans), labels)
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, FIRST_BIAS)

    def forward(self, taps: Tensor) -> Tensor:
        """[batch, steps, channels] to logits, [batch, steps, labels]."""
        features = pool_spans(taps, self.spans)
        standard = functional.dropout(self.norm(features.flatten(0, 1)), DROPOUT, self.training)
        return self.linear(standard).unflatten(0, features.shape[:2])

    @torch.no_grad()
    def folded(self) -> tuple[Floats, Floats]:
        """The weights [labels, features] and the bias, for features that are not standardized."""
        assert self.norm.running_var is not None and self.norm.running_mean is not None
        weight = self.linear.weight / (self.norm.running_var + self.norm.eps).sqrt()
        return weight.cpu().numpy(), (self.linear.bias - weight @ self.norm.running_mean).cpu().numpy()


def pool_spans(taps: Tensor, spans: tuple[int, ...]) -> Tensor:
    """[batch, steps, channels] to [batch, steps, spans * channels]."""
    means = torch.from_numpy(span_means(spans, taps.shape[1], taps.shape[1])).to(taps.device)
    return (means @ taps + ROOT_OFFSET).sqrt().reshape(*taps.shape[:2], -1)


def detection_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """For each label, [labels]. `truth` is [batch, steps, labels], and its last steps are those of `logits`."""
    truth = truth[:, -logits.shape[1] :]
    present, absent = truth == PRESENT, truth == ABSENT
    missed = functional.softplus(-_highest(logits, present)) * present.any(1)
    raised = functional.softplus(_highest(logits, absent)) * absent.any(1)
    wavering = (functional.softplus(-logits) * present).sum(1) / present.sum(1).clamp(min=1)
    return (missed + raised + EVERY_STEP_WEIGHT * wavering).mean(0)


def _highest(logits: Tensor, among: Tensor) -> Tensor:
    """Softly, over the steps."""
    return (logits * logits.detach().masked_fill(~among, -1e4).softmax(1)).sum(1)
