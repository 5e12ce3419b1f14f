"""Trains the starter's backbone to detect its labels in mixtures, and to give YAMNet's embedding of what they hold."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.training import distributed
from edgecil.training.detection.head import DetectorHead, detection_loss
from edgecil.training.detection.layers import ABSENT, PRESENT, Layer
from edgecil.training.detection.mixing import Mixture
from edgecil.training.loop import Loop
from edgecil.training.network import Network
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.heads.step_detectors import spans_for
from edgecil_core.network.embedding import ROOT_OFFSET, weighted_moments
from edgecil_core.network.graph import INPUT
from edgecil_core.types import Floats
from tools.starter.material import ALERT_COLUMNS, Material, Targets
from tools.starter.mistakes import Mistakes
from tools.starter.muon import Muon
from tools.starter.sources import MUSIC, SPEECH
from tools.starter.spectrograms import ALERTS, LABELS

# Mixtures in a batch: those with a sound in front, and those of background alone.
WITH_SOUND, BACKGROUND = 38, 10
TARGET_SIZE = 512
# Beside the teacher's two losses, which have a weight of 1.
NAMING_WEIGHT = 0.07
DETECTION_WEIGHTS = dict.fromkeys(LABELS, 0.08) | dict.fromkeys(ALERTS, 0.3) | dict.fromkeys((SPEECH, MUSIC), 0.04)
WARM_UP_STEPS = 50
COOLING_SHARE = 0.55


class Readouts(nn.Module):
    """The detectors, and the read-outs that serve only to train the backbone."""

    def __init__(self, taps: int, spans: tuple[int, ...]) -> None:
        super().__init__()
        self.detectors = DetectorHead(taps, spans, len(LABELS))
        self.patch = nn.Sequential(nn.BatchNorm1d(taps, affine=False), nn.Linear(taps, TARGET_SIZE))
        self.norm = nn.BatchNorm1d(2 * taps, affine=False)
        self.window = nn.Linear(2 * taps, TARGET_SIZE)
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * taps, len(LABELS)))

    def loss(
        self, network: Network, features: Tensor, truth: Tensor, targets: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        """With each mixture's highest score for an alert that it does not hold.

        `targets` is [batch, patches, size], and `shares` is each label's share of the mixture, [batch, labels].
        """
        taps, weights = network.taps(features), network.step_weights(features)
        # A causal network answers about a third of a patch late.
        late = functional.pad(taps, (0, 0, -taps.shape[1] // 9, taps.shape[1] // 9), "replicate")
        patches = (late.unflatten(1, (targets.shape[1], -1)).mean(2) + ROOT_OFFSET).sqrt()
        by_patch = functional.mse_loss(self.patch(patches.flatten(0, 1)), targets.flatten(0, 1))
        pooled = self.norm((torch.cat(weighted_moments(weights, taps), 2)[:, 0] + ROOT_OFFSET).sqrt())
        loud_patches = weights.unflatten(2, (targets.shape[1], -1)).sum(3)
        by_window = functional.mse_loss(self.window(pooled), (loud_patches @ targets)[:, 0])
        # An unlabelled sound may be of any class, so a mixture counts only as far as it is labelled.
        by_name = -(shares * shares.sum(1, keepdim=True) * self.classifier(pooled).log_softmax(1)).sum(1).mean()
        by_step = detection_loss(logits := self.detectors(taps), truth)
        label_weights = by_step.new_tensor([DETECTION_WEIGHTS[label] for label in sorted(LABELS)])
        false_scores = (logits.detach().sigmoid() * (truth == ABSENT))[..., ALERT_COLUMNS].amax((1, 2))
        return by_patch + by_window + NAMING_WEIGHT * by_name + label_weights @ by_step, false_scores


def readouts_for(network: Network, front_end: FrontEnd) -> Readouts:
    graph = network.graph
    return Readouts(graph.output_channels, spans_for(graph.stride * front_end.settings.frame_seconds, graph.window))


def distillation(
    network: Network,
    readouts: Readouts,
    material: Material,
    targets: Targets,
    projection: Floats,
    front_end: FrontEnd,
    steps: int,
) -> Loop:
    network.band_dropout = 0
    # Its gradient would cost a tenth of each step.
    network.norms[INPUT].requires_grad_(False)
    mistakes = Mistakes()

    def example(mixture: Mixture, layers: dict[int, Layer]) -> tuple[Any, ...]:
        loudness = np.array([1, mixture.behind**0.4])[: len(layers)]
        shares = loudness / loudness.sum() @ [(layer.truth == PRESENT).any(0) for layer in layers.values()]
        return front_end.features(mixture.mel), mixture.truth, targets.together(mixture, layers), shares.astype("f")

    def draw(rng: np.random.Generator) -> tuple[Tensor, ...]:
        numbers = mistakes.draw(distributed.share_of(BACKGROUND), rng)
        examples = [example(*material.background(number, rng)) for number in numbers.tolist()]
        examples += [example(*material.draw(rng)) for _ in range(distributed.share_of(WITH_SOUND))]
        features, truth, heard, shares = map(np.array, zip(*examples, strict=True))
        wanted = (np.concatenate(heard) @ projection[:-1] + projection[-1]).reshape(*heard.shape[:2], -1)
        return tuple(map(torch.from_numpy, (numbers, features, truth, wanted, shares)))

    def loss(numbers: Tensor, *batch: Tensor) -> Tensor:
        total, false_scores = readouts.loss(network, *batch)
        mistakes.note(numbers.cpu().numpy(), false_scores[: len(numbers)].cpu().numpy())
        return total

    optimizer = Muon(network.convs.parameters(), [*network.norms.parameters(), *readouts.parameters()])
    return Loop(network, optimizer, draw, loss, steps, 0, integrates_path=False, head=readouts, schedule=_schedule)


def _schedule(step: int, steps: int) -> float:
    return min((step + 1) / WARM_UP_STEPS, 1, (1 - step / steps) / COOLING_SHARE)


def half_whitening(material: Material, targets: Targets) -> Floats:
    """A matrix, and an offset in its last row. A linear discriminant needs the teacher's weak directions too."""
    rng = np.random.default_rng(0)
    sample = np.concatenate([targets.together(*material.draw(rng)) for _ in range(3_000)])
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    variances, axes = variances[-TARGET_SIZE:], axes[:, -TARGET_SIZE:]
    matrix = axes / variances**0.25 / np.sqrt(np.mean(variances**0.5))
    return np.vstack((matrix, -sample.mean(0) @ matrix), dtype=np.float32)
