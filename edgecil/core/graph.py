"""The one description of a network. The torch module, the float runtime and the exporter are all built from it."""

from collections.abc import Iterator

import msgspec

INPUT = "features"
BATCH_NORM_EPSILON = 1e-5
# For each backbone, how many residual blocks each of the three stages has.
BACKBONES = {"tc-resnet8": 1, "tc-resnet14": 2}


class Conv(msgspec.Struct, frozen=True, tag="conv"):
    """A causal convolution over time, then batch norm."""

    name: str
    source: str
    channels: int
    kernel: int
    stride: int = 1
    relu: bool = True

    @property
    def context(self) -> int:
        """How many earlier frames it reads. Where this is negative, it skips that many new ones."""
        return self.kernel - self.stride


class Add(msgspec.Struct, frozen=True, tag="add"):
    """A residual sum, then ReLU."""

    name: str
    source: str
    shortcut: str


class Graph(msgspec.Struct, frozen=True):
    """One step of `stride` frames in; the mean over that step of each tap's channels out."""

    input_channels: int
    operations: tuple[Conv | Add, ...]
    taps: tuple[str, ...]

    @property
    def convolutions(self) -> list[Conv]:
        return [operation for operation in self.operations if isinstance(operation, Conv)]

    @property
    def stride(self) -> int:
        return self.period(self.operations[-1].name)

    @property
    def output_channels(self) -> int:
        return sum(map(self.channels, self.taps))

    @property
    def weight_count(self) -> int:
        return sum(conv.channels * conv.kernel * self.channels(conv.source) for conv in self.convolutions)

    @property
    def memory(self) -> int:
        """An upper bound on the input frames that one output depends on."""
        return sum(conv.kernel * self.period(conv.source) for conv in self.convolutions)

    def channels(self, name: str) -> int:
        return next((conv.channels for conv in self._lineage(name)), self.input_channels)

    def period(self, name: str) -> int:
        """Input frames for each frame of this tensor."""
        period = 1
        for conv in self._lineage(name):
            period *= conv.stride
        return period

    def frames_per_step(self, name: str) -> int:
        return self.stride // self.period(name)

    def _lineage(self, name: str) -> Iterator[Conv]:
        for operation in reversed(self.operations):
            if operation.name == name:
                name = operation.source
                if isinstance(operation, Conv):
                    yield operation


def build_graph(backbone: str, width: float, input_channels: int) -> Graph:
    """TC-ResNet (Choi et al., 2019), with every convolution causal so that it can run on a stream."""
    stem, *stages = (max(1, round(channels * width)) for channels in (16, 24, 32, 48))
    operations: list[Conv | Add] = [Conv("stem", INPUT, stem, kernel=3)]
    taps = ["stem"]
    for stage, channels in enumerate(stages, 1):
        for block in range(BACKBONES[backbone]):
            name, source, stride = f"stage{stage}_{block}", operations[-1].name, 1 if block else 2
            operations.append(Conv(f"{name}_first", source, channels, 9, stride))
            operations.append(Conv(f"{name}_second", f"{name}_first", channels, 9, relu=False))
            if stride > 1:
                operations.append(Conv(f"{name}_shortcut", source, channels, 1, stride))
                source = f"{name}_shortcut"
            operations.append(Add(name, f"{name}_second", source))
        taps.append(operations[-1].name)
    return Graph(input_channels, tuple(operations), tuple(taps))
