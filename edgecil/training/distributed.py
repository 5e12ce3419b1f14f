"""Training on several processes or machines, as `torchrun` starts them. Each makes its share of every batch."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

from edgecil_core.errors import EdgecilError

Value = TypeVar("Value")
# The others wait while the first one makes the table.
_PATIENCE = timedelta(days=1)


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if is_wanted() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def is_wanted() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def require_alone(verb: str) -> None:
    if is_wanted():
        raise EdgecilError(f"`{verb}` runs as one process.", "Start it without torchrun.")


@contextmanager
def joined() -> Iterator[None]:
    if not is_wanted() or distributed.is_initialized():
        yield
        return
    if torch.accelerator.is_available():
        torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def share_of(batch: int) -> int:
    if batch % size() or batch < 2 * size():
        raise EdgecilError(f"A batch of {batch} cannot be shared by {size()} processes.", "Choose a larger multiple.")
    return batch // size()


def average(tensors: Iterable[Tensor]) -> None:
    """In place, as one message."""
    if size() > 1:
        tensors = list(tensors)
        distributed.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / size())


def from_first(make: Callable[[], Value]) -> Value:
    """Only the first process calls `make`, and all get its result. The machines need share no folder."""
    box = [None if rank() else make()]
    if size() > 1:
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]  # type: ignore[return-value]
