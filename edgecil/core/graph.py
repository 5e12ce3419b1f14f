"""The one description of a network. The torch module, the float runtime and the exporters are all built from it.

A tensor is [frames, bands, channels]. Every operation is causal, so that a network can run on a stream.
"""

import math
from collections.abc import Iterator
from typing import TypeAlias

import msgspec

INPUT = "features"
BATCH_NORM_EPSILON = 1e-5


class Conv(msgspec.Struct, frozen=True, tag="conv"):
    """A convolution, then batch norm. `kernel` and `stride` are in time; the bands are padded to keep their number."""

    name: str
    source: str
    channels: int
    kernel: int
    stride: int = 1
    relu: bool = True
    band_kernel: int = 1

    @property
    def context(self) -> int:
        """How many earlier frames it reads. Where this is negative, it skips that many new ones."""
        return self.kernel - self.stride


class Add(msgspec.Struct, frozen=True, tag="add"):
    """A residual sum, then ReLU."""

    name: str
    source: str
    shortcut: str


class Pool(msgspec.Struct, frozen=True, tag="pool"):
    """The mean of each square of `stride` frames and bands."""

    name: str
    source: str
    stride: int = 2


Operation: TypeAlias = Conv | Add | Pool


class Graph(msgspec.Struct, frozen=True):
    """One step of `stride` frames in; each tap's mean over that step and over its bands out."""

    input_bands: int
    input_channels: int
    # Whether the input passes a batch norm of its own, named INPUT.
    input_norm: bool
    operations: tuple[Operation, ...]
    taps: tuple[str, ...]
    # Steps that one decision pools, and steps before them in a training crop, which fill the contexts.
    window: int
    lead: int
    # How many views of a recording make one example.
    views: int

    @property
    def convolutions(self) -> list[Conv]:
        return [operation for operation in self.operations if isinstance(operation, Conv)]

    @property
    def input_size(self) -> int:
        return self.input_bands * self.input_channels

    @property
    def stride(self) -> int:
        return self.period(self.operations[-1].name)

    @property
    def output_channels(self) -> int:
        return sum(map(self.channels, self.taps))

    @property
    def weight_count(self) -> int:
        return sum(math.prod(self.kernel_shape(conv)) for conv in self.convolutions)

    @property
    def is_large(self) -> bool:
        """Whether a second copy of the weights would matter on a device."""
        return self.weight_count > 2_000_000

    @property
    def memory(self) -> int:
        """An upper bound on the steps that one output depends on."""
        return sum((conv.kernel - 1) * self.period(conv.source) for conv in self.convolutions) // self.stride + 1

    @property
    def context_size(self) -> int:
        return sum(math.prod(self.context_shape(conv)) for conv in self.convolutions if conv.context > 0)

    def kernel_shape(self, conv: Conv) -> tuple[int, int, int, int]:
        return conv.channels, self.channels(conv.source), conv.kernel, conv.band_kernel

    def context_shape(self, conv: Conv) -> tuple[int, int, int]:
        return conv.context, self.bands(conv.source), self.channels(conv.source)

    def channels(self, name: str) -> int:
        return next((op.channels for op in self._lineage(name) if isinstance(op, Conv)), self.input_channels)

    def bands(self, name: str) -> int:
        return self.input_bands // math.prod(op.stride for op in self._lineage(name) if isinstance(op, Pool))

    def period(self, name: str) -> int:
        """Input frames for each frame of this tensor."""
        return math.prod(op.stride for op in self._lineage(name) if not isinstance(op, Add))

    def cells_per_step(self, name: str) -> int:
        """Frames times bands."""
        return self.stride // self.period(name) * self.bands(name)

    def _lineage(self, name: str) -> Iterator[Operation]:
        for operation in reversed(self.operations):
            if operation.name == name:
                name = operation.source
                yield operation
