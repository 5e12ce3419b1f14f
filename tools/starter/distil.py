"""Trains the starter's backbone to give YAMNet's embedding, and ESC-50's labels where a mixture has them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edgecil.training.network import Network
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.network.embedding import ROOT_OFFSET, weighted_moments
from edgecil_core.network.graph import INPUT
from edgecil_core.progress import track
from edgecil_core.types import Floats
from tools.starter.mixer import Mixer

BATCH = 48
PATCH = 96
TARGET_SIZE = 512
KERNEL_RATE, OTHER_RATE, WEIGHT_DECAY = 0.02, 3e-3, 0.02
LABEL_WEIGHT = 0.07
WARM_UP_STEPS = 50
# Mel power of one patch to YAMNet's embedding.
Teacher = Callable[[Floats], Floats]


class Student(nn.Module):
    """The backbone, with read-outs that serve only to train it."""

    def __init__(self, network: Network, labels: list[str]) -> None:
        super().__init__()
        self.network, taps = network, network.graph.output_channels
        network.band_dropout = 0
        # Its gradient would cost a tenth of each step.
        network.norms[INPUT].requires_grad_(False)
        self.patch = nn.Sequential(nn.BatchNorm1d(taps, affine=False), nn.Linear(taps, TARGET_SIZE))
        self.norm = nn.BatchNorm1d(2 * taps, affine=False)
        self.window = nn.Linear(2 * taps, TARGET_SIZE)
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(2 * taps, len(labels)))

    def loss(self, features: Tensor, targets: Tensor, shares: Tensor) -> Tensor:
        """`targets` is [batch, patches, size], and `shares` is [batch, labels]."""
        network = self.network
        with torch.autocast(features.device.type, torch.bfloat16):
            taps = network.taps(features[..., : network.graph.input_size])
        taps, weights = taps.float(), network.step_weights(features)
        # A causal network answers about a third of a patch late.
        late = functional.pad(taps, (0, 0, -taps.shape[1] // 9, taps.shape[1] // 9), "replicate")
        patches = (late.unflatten(1, (targets.shape[1], -1)).mean(2) + ROOT_OFFSET).sqrt()
        by_patch = functional.mse_loss(self.patch(patches.flatten(0, 1)), targets.flatten(0, 1))
        pooled = self.norm((torch.cat(weighted_moments(weights, taps), 2)[:, 0] + ROOT_OFFSET).sqrt())
        loud_patches = weights.unflatten(2, (targets.shape[1], -1)).sum(3)
        by_window = functional.mse_loss(self.window(pooled), (loud_patches @ targets)[:, 0])
        # An unlabelled sound may be of any class, so a mixture counts only as far as it is labelled.
        by_label = -(shares * shares.sum(1, keepdim=True) * self.classifier(pooled).log_softmax(1)).sum(1).mean()
        return by_patch + by_window + LABEL_WEIGHT * by_label


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal by Newton-Schulz steps (Jordan et al., 2024). torch's own takes no convolutions."""

    def __init__(self, kernels: Iterable[Tensor]) -> None:
        super().__init__(kernels, {"lr": KERNEL_RATE})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel)).lerp_(kernel.grad, 0.1)
            update = kernel.grad.lerp(momentum, 0.9).flatten(1).bfloat16()
            update /= update.norm() + 1e-7
            for _ in range(4):
                gram = update @ update.T
                update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.view_as(kernel), alpha=group["lr"])


class Distillation:
    def __init__(self, mixer: Mixer, teacher: Teacher, front_end: FrontEnd) -> None:
        self._mixer, self._teacher, self._front_end = mixer, teacher, front_end
        self._projection = self._half_whitening()

    def train(self, student: Student, steps: int) -> None:
        kernels = list(student.network.convs.parameters())
        others = [x for x in student.parameters() if all(x is not kernel for kernel in kernels)]
        optimizers = Muon(kernels), torch.optim.AdamW(others, OTHER_RATE, (0.9, 0.98), weight_decay=0.02, fused=True)
        rng = np.random.default_rng(0)
        student.train()
        for step in track(range(steps), "distilling", True):
            heard, mels, shares = map(np.array, zip(*(self._mixer.draw(rng) for _ in range(BATCH)), strict=True))
            targets = self._embed(heard) @ self._projection[:-1] + self._projection[-1]
            features = np.array([self._front_end.features(mel) for mel in mels])
            student.zero_grad()
            student.loss(*map(torch.from_numpy, (features, targets, shares))).backward()
            for optimizer in optimizers:
                share = min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
                optimizer.param_groups[0]["lr"] = share * optimizer.defaults["lr"]
                optimizer.step()
        student.eval()

    def _embed(self, mels: Iterable[Floats]) -> Floats:
        """[mixtures, patches, size]."""
        return np.sqrt([[self._teacher(patch) for patch in np.split(mel, len(mel) // PATCH)] for mel in mels])

    def _half_whitening(self) -> Floats:
        """A matrix, and an offset in its last row. A linear discriminant needs the teacher's weak directions too."""
        rng = np.random.default_rng(0)
        sample = np.concatenate(self._embed(self._mixer.draw(rng)[0] for _ in range(4_000)))
        variances, axes = np.linalg.eigh(np.cov(sample.T))
        matrix = axes[:, -TARGET_SIZE:] / variances[-TARGET_SIZE:] ** 0.25
        matrix /= np.sqrt(np.mean(variances[-TARGET_SIZE:] ** 0.5))
        return np.vstack((matrix, -sample.mean(0) @ matrix), dtype=np.float32)
