"""The one description of a network. The torch module, the float runtime and the exporters are all built from it.

A tensor is [frames, bands, channels]. Our own networks are causal, so that they can run on a stream. An imported one
runs on patches, since it has learned to rely on their edges.
"""

import math
from collections.abc import Iterator
from typing import Literal, TypeAlias

import msgspec

from edgecil_core.audio.augmentation import CropShape

INPUT = "features"
BATCH_NORM_EPSILON = 1e-5
# Steps before a crop's window, which fill the convolutions' context as a live stream would have.
LEAD_STEPS = 8


class Conv(msgspec.Struct, frozen=True, tag="conv"):
    """A convolution, then batch norm. `kernel` and `stride` are in time."""

    name: str
    source: str
    channels: int
    kernel: int
    stride: int = 1
    relu: bool = True
    band_kernel: int = 1
    band_stride: int = 1
    depthwise: bool = False
    # Where the ReLU levels off.
    ceiling: float | None = None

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


class Patch(msgspec.Struct, frozen=True):
    """Each step of `hop` frames, the network sees the last `frames` afresh, padded with zeros on both sides."""

    frames: int
    hop: int
    # As in PANNs: the last tap's peak over time is put out too, and a file is tagged whole, not patch by patch.
    peak: bool = False


class Graph(msgspec.Struct, frozen=True, kw_only=True):
    """One step of `stride` frames in; each tap's mean over that step, or its patch, and over its bands out."""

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
    patch: Patch | None = None
    # Kernels have 7 bits by default: x86 without VNNI adds pairs of products in 16 bits, and these cannot saturate.
    weight_limit: int = 63
    # What an embedding holds: the taps' means; their deviations too; or statistics of the input as well.
    pooling: Literal["means", "taps", "all"] = "all"
    # The taps' part is folded down to at most this many numbers, since the head's covariance grows with the square.
    learned_limit: int = 512

    @property
    def stateful(self) -> list[Conv]:
        """The convolutions that keep a context."""
        return [conv for conv in self.convolutions if self.context(conv) > 0]

    @property
    def convolutions(self) -> list[Conv]:
        return [operation for operation in self.operations if isinstance(operation, Conv)]

    @property
    def input_size(self) -> int:
        return self.input_bands * self.input_channels

    @property
    def stride(self) -> int:
        return self.patch.hop if self.patch else self.period(self.operations[-1].name)

    @property
    def call_frames(self) -> int:
        """The frames that a backbone's file takes to give one row."""
        return self.patch.frames if self.patch else self.stride

    @property
    def has_peak(self) -> bool:
        return self.patch is not None and self.patch.peak

    @property
    def output_channels(self) -> int:
        peak = self.channels(self.taps[-1]) if self.has_peak else 0
        return sum(map(self.channels, self.taps)) + peak

    @property
    def pooled_size(self) -> int:
        return self.output_channels * (1 if self.pooling == "means" else 2)

    @property
    def learned_size(self) -> int:
        return self.pooled_size // math.ceil(self.pooled_size / self.learned_limit)

    @property
    def weight_count(self) -> int:
        return sum(math.prod(self.kernel_shape(conv)) for conv in self.convolutions)

    @property
    def step_multiplications(self) -> int:
        return sum(math.prod(self.kernel_shape(conv)) * self.cells_per_step(conv.name) for conv in self.convolutions)

    @property
    def is_large(self) -> bool:
        """Whether a second copy of the weights would matter on a device."""
        return self.weight_count > 4_000_000

    @property
    def memory(self) -> int:
        """An upper bound on the earlier steps that one output depends on."""
        if self.patch:
            return math.ceil(self.patch.frames / self.patch.hop) - 1
        return sum((conv.kernel - 1) * self.period(conv.source) for conv in self.convolutions) // self.stride + 1

    @property
    def filling_steps(self) -> int:
        """The first rows of a training crop, which only fill the contexts. Patches give none."""
        return 0 if self.patch else self.lead

    @property
    def context_size(self) -> int:
        return sum(math.prod(self.context_shape(conv)) for conv in self.stateful)

    def crop_shape(self, lead: int | None = None) -> CropShape:
        window = self.window * self.stride
        lead = min(LEAD_STEPS, self.memory) if lead is None else lead
        # A causal network needs time to answer, and patches do not.
        reach = (self.stride // 2, window) if self.patch else (2 * self.stride, window - self.stride)
        return CropShape(window + lead * self.stride, window, reach)

    def kernel_shape(self, conv: Conv) -> tuple[int, int, int, int]:
        return conv.channels, 1 if conv.depthwise else self.channels(conv.source), conv.kernel, conv.band_kernel

    def context(self, conv: Conv) -> int:
        return 0 if self.patch else conv.context

    def padding(self, conv: Conv) -> tuple[tuple[int, int], tuple[int, int]]:
        """Zeros before and after, in time and in bands. An odd one comes after, as in TensorFlow."""
        frames = conv.context if self.patch else 0
        bands = conv.band_kernel - conv.band_stride
        return (frames // 2, frames - frames // 2), (bands // 2, bands - bands // 2)

    def context_shape(self, conv: Conv) -> tuple[int, int, int]:
        return conv.context, self.bands(conv.source), self.channels(conv.source)

    def channels(self, name: str) -> int:
        return next((op.channels for op in self._lineage(name) if isinstance(op, Conv)), self.input_channels)

    def bands(self, name: str) -> int:
        strided = (op for op in self._lineage(name) if not isinstance(op, Add))
        return self.input_bands // math.prod(op.band_stride if isinstance(op, Conv) else op.stride for op in strided)

    def period(self, name: str) -> int:
        """Input frames for each frame of this tensor."""
        return math.prod(op.stride for op in self._lineage(name) if not isinstance(op, Add))

    def cells_per_step(self, name: str) -> int:
        """Frames times bands."""
        return self.call_frames // self.period(name) * self.bands(name)

    def _lineage(self, name: str) -> Iterator[Operation]:
        for operation in reversed(self.operations):
            if operation.name == name:
                name = operation.source
                yield operation
