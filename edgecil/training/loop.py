"""The training loop that the first training and every incremental method share."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import safetensors
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from edgecil.training import distributed
from edgecil.training.network import Network
from edgecil_core.arrays import pack
from edgecil_core.audio.front_end import FrontEnd
from edgecil_core.errors import EdgecilError
from edgecil_core.formats import storage
from edgecil_core.network.graph import Graph
from edgecil_core.progress import track
from edgecil_core.types import Arrays

CHECKPOINT_NAME = "checkpoint.safetensors"
CHECKPOINT_SECONDS = 5.0
_WARM_UP_SHARE = 0.2


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def frozen_network(graph: Graph, front_end: FrontEnd, weights: Arrays) -> Network:
    """In evaluation mode."""
    with seeded(0):
        return Network.of(graph, front_end, weights).to(best_device()).eval()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Leaves the caller's own random numbers as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


@contextmanager
def _quickest_convolutions(graph: Graph) -> Iterator[None]:
    """With AVX2, oneDNN's set-up for each of TC-ResNet's tiny convolutions costs more than it saves."""
    was_enabled = torch.backends.mkldnn.enabled
    if graph.input_bands == 1 and torch.backends.cpu.get_cpu_capability() == "AVX2":
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


def warm_then_cool(step: int, steps: int) -> float:
    done = (step + 0.5) / steps
    return min(done / _WARM_UP_SHARE, math.cos(math.pi / 2 * done) ** 0.5)


@dataclass
class Loop:
    """Each step is seeded by its number, so a resumed loop ends exactly where an unbroken one would."""

    network: Network
    optimizer: torch.optim.Optimizer
    draw: Callable[[np.random.Generator], tuple[Tensor, ...]]
    loss: Callable[..., Tensor]
    steps: int
    seed: int
    integrates_path: bool = True
    # What is trained on top of the network.
    head: torch.nn.Module = field(default_factory=torch.nn.Module)
    # The share of the learning rate at one step of so many.
    schedule: Callable[[int, int], float] = warm_then_cool

    def __post_init__(self) -> None:
        self._trained = torch.nn.ModuleDict({"network": self.network, "head": self.head})
        self._next_step = 0
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        # How much of the loss's fall each backbone weight's moves account for: SI's path integral.
        self.path_integral = torch.zeros_like(self.network.backbone_vector())

    def run(self, progress: bool, checkpoint: "Checkpoint | None" = None) -> None:
        if checkpoint:
            self._restore(distributed.from_first(checkpoint.read))
        saved = time.monotonic()
        # NumPy's idle BLAS threads would spin against torch's.
        with seeded(self.seed), threadpool_limits(1, "blas"), _quickest_convolutions(self.network.graph):
            for step in track(range(self._next_step, self.steps), "training", progress):
                self._step(step)
                if (
                    checkpoint
                    and not distributed.rank()
                    and (time.monotonic() - saved > CHECKPOINT_SECONDS or step == self.steps - 1)
                ):
                    checkpoint.write(self._state(step + 1))
                    saved = time.monotonic()
        self._trained.eval()
        distributed.average(buffer for buffer in self._trained.buffers() if buffer.is_floating_point())

    def _step(self, step: int) -> None:
        rng = np.random.default_rng([self.seed, step, distributed.rank()])
        torch.manual_seed(int(rng.integers(2**62)))
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.schedule(step, self.steps)
        loss = self.loss(*(tensor.to(self.path_integral.device) for tensor in self.draw(rng)))
        if not loss.isfinite():
            raise EdgecilError("Training diverged: the loss is no longer a number.", "Lower the learning rate.")
        self.optimizer.zero_grad()
        loss.backward()
        distributed.average(parameter.grad for parameter in self._trained.parameters() if parameter.grad is not None)
        if not self.integrates_path:
            self.optimizer.step()
            return
        before = self.network.backbone_vector().detach()
        self.optimizer.step()
        self.path_integral -= self.network.backbone_gradient() * (self.network.backbone_vector().detach() - before)

    def _state(self, next_step: int) -> dict[str, Tensor]:
        state = dict(self._trained.state_dict())
        for index, moments in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        return state | {"path_integral": self.path_integral, "next_step": torch.tensor(next_step)}

    def _restore(self, state: dict[str, Tensor]) -> None:
        if not state:
            return
        self._trained.load_state_dict({name: state[name] for name in self._trained.state_dict()})
        optimizer = self.optimizer.state_dict()
        for key in filter(lambda key: key.startswith("optimizer/"), state):
            _, index, name = key.split("/")
            optimizer["state"].setdefault(int(index), {})[name] = state[key]
        self.optimizer.load_state_dict(optimizer)
        self.path_integral.copy_(state["path_integral"])
        self._next_step = int(state["next_step"])


@dataclass(frozen=True)
class Checkpoint:
    """An unfinished loop's state. It is taken up only by a job with the same `fingerprint`."""

    path: Path
    fingerprint: str

    def write(self, state: dict[str, Tensor]) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        storage.write_file(self.path, pack(arrays, {"job": self.fingerprint}))

    def read(self) -> dict[str, Tensor]:
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                same_job = file.metadata() == {"job": self.fingerprint}
                return {name: file.get_tensor(name).clone() for name in file.keys()} if same_job else {}  # noqa: SIM118
        except (FileNotFoundError, safetensors.SafetensorError):
            return {}
