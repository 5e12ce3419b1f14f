"""The optimizer of the starter's backbone."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

KERNEL_RATE, OTHER_RATE, WEIGHT_DECAY = 0.015, 2e-3, 0.02


class Muon(torch.optim.AdamW):
    """For the kernels: momentum, made orthogonal by Newton-Schulz steps (Jordan et al., 2024). AdamW for the rest.

    torch's own Muon takes no convolutions.
    """

    def __init__(self, kernels: Iterable[Tensor], others: Iterable[Tensor]) -> None:
        groups: list[dict[str, Any]] = [{"params": list(kernels), "lr": KERNEL_RATE}, {"params": list(others)}]
        super().__init__(groups, OTHER_RATE, (0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[0]
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel)).lerp_(kernel.grad, 0.1)
            update = kernel.grad.lerp(momentum, 0.9).flatten(1)
            update /= update.norm() + 1e-7
            for _ in range(4):
                gram = update @ update.T
                update = (
                    3.4445 * torch.eye(len(gram), device=gram.device) + 2.0315 * gram @ gram - 4.775 * gram
                ) @ update
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(update.view_as(kernel), alpha=group["lr"])
            # AdamW passes over what has no gradient.
            kernel.grad = None
        super().step()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """AdamW's own would look for its step counts among the kernels' state."""
        torch.optim.Optimizer.__setstate__(self, state)
