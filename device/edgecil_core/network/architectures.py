"""The backbones by name, each with its front end."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from edgecil_core.audio.front_end import FrontEndSettings
from edgecil_core.network.graph import INPUT, Add, Conv, Graph, Operation, Patch, Pool
from edgecil_core.types import Seconds

MFCC = FrontEndSettings(
    kind="mfcc",
    sample_rate=16_000,
    frame_length=400,
    # Eight of these, the network's stride, make 0.1 s.
    frame_hop=200,
    fft_size=512,
    high_hz=8_000,
    preemphasis=0.97,
    power_floor=1e-11,
)
LOG_MEL = FrontEndSettings(
    kind="log-mel",
    sample_rate=32_000,
    frame_length=1_024,
    frame_hop=320,
    fft_size=1_024,
    high_hz=14_000,
    preemphasis=0,
    # PANNs' floor, for a power that is divided by the FFT's size.
    power_floor=1e-10 / 1_024,
)
YAMNET_MEL = FrontEndSettings(
    kind="log-mel",
    sample_rate=16_000,
    frame_length=400,
    frame_hop=160,
    fft_size=512,
    low_hz=125,
    high_hz=7_500,
    preemphasis=0,
    power_floor=0.001**2 / 512,
    magnitude=True,
    edges="none",
)
_on_mel_bands = partial(Graph, input_bands=64, input_channels=1, input_norm=True, lead=1, views=8)


def _tc_resnet(blocks_per_stage: int, width: float, window: Seconds) -> Graph:
    """Choi et al., 2019: convolutions over time, with the MFCCs as channels."""
    stem, *stages = _scaled((16, 24, 32, 48), width)
    operations: list[Operation] = [Conv("stem", INPUT, stem, kernel=3)]
    taps = ["stem"]
    for stage, channels in enumerate(stages, 1):
        for block in range(blocks_per_stage):
            name = f"stage{stage}_{block}"
            source = operations[-1].name
            stride = 1 if block else 2
            operations.append(Conv(f"{name}_first", source, channels, 9, stride))
            operations.append(Conv(f"{name}_second", f"{name}_first", channels, 9, relu=False))
            if stride > 1:
                operations.append(Conv(f"{name}_shortcut", source, channels, 1, stride))
                source = f"{name}_shortcut"
            operations.append(Add(name, f"{name}_second", source))
        taps.append(operations[-1].name)
    steps = _steps(window, MFCC, stride=8)
    return Graph(
        input_bands=1,
        input_channels=MFCC.coefficients,
        input_norm=False,
        operations=tuple(operations),
        taps=tuple(taps),
        window=steps,
        lead=8,
        views=16,
    )


def _cnn14(width: float, window: Seconds) -> Graph:
    """Kong et al., 2020: six blocks of two convolutions over time and mel bands."""
    operations: list[Operation] = []
    taps = [INPUT]
    for block, channels in enumerate(_scaled((64, 128, 256, 512, 1_024, 2_048), width), 1):
        operations.append(Conv(f"block{block}_first", taps[-1], channels, 3, band_kernel=3))
        operations.append(Conv(f"block{block}_second", operations[-1].name, channels, 3, band_kernel=3))
        if block < 6:
            operations.append(Pool(f"block{block}", operations[-1].name))
        taps.append(operations[-1].name)
    steps = _steps(window, LOG_MEL, stride=32)
    return _on_mel_bands(operations=tuple(operations), taps=tuple(taps[1:]), window=steps)


def panns_graph() -> Graph:
    """CNN14 as it was published, with padding on both sides."""
    graph = _cnn14(1, 0)
    return _on_mel_bands(
        operations=graph.operations,
        taps=graph.taps[-3:],
        window=2,
        views=4,
        patch=Patch(frames=192, hop=96, peak=True),
        pooling="means",
        learned_limit=1_024,
    )


def yamnet_graph() -> Graph:
    """MobileNet v1 (Howard et al., 2017), on patches of 0.96 s."""
    conv = partial(Conv, kernel=3, band_kernel=3, ceiling=6)
    operations = [conv("stem", INPUT, 32, stride=2, band_stride=2)]
    for block, channels in enumerate((64, 128, 128, 256, 256, *[512] * 6, 1_024, 1_024), 1):
        last, stride = operations[-1], 2 if block in (2, 4, 6, 12) else 1
        name = f"block{block}_depthwise"
        operations.append(conv(name, last.name, last.channels, stride=stride, band_stride=stride, depthwise=True))
        operations.append(Conv(f"block{block}", name, channels, 1, ceiling=6))
    return _on_mel_bands(
        input_norm=False,
        operations=tuple(operations),
        taps=("block5", "block11", "block13"),
        window=4,
        patch=Patch(frames=96, hop=48),
        # Its own 8-bit kernels stay as they are.
        weight_limit=127,
        pooling="means",
        learned_limit=1_024,
    )


def starter_graph() -> Graph:
    """CNN14, narrowed. Its first convolution strides in place of a block, and its last block looks back less."""
    operations: list[Operation] = []
    taps = [INPUT]
    for block, channels in enumerate((16, 48, 96, 144, 256), 1):
        stride = 2 if block == 1 else 1
        first, second = (3, 3) if block < 5 else (2, 1)
        operations.append(
            Conv(f"block{block}_first", taps[-1], channels, first, stride, band_kernel=3, band_stride=stride)
        )
        operations.append(Conv(f"block{block}_second", operations[-1].name, channels, second, band_kernel=3))
        if block < 5:
            operations.append(Pool(f"block{block}", operations[-1].name))
        taps.append(operations[-1].name)
    return _on_mel_bands(
        operations=tuple(operations), taps=tuple(taps[1:]), window=9, pooling="taps", learned_limit=560
    )


def _scaled(channels: tuple[int, ...], width: float) -> list[int]:
    return [max(1, round(count * width)) for count in channels]


def _steps(window: Seconds, front_end: FrontEndSettings, stride: int) -> int:
    return max(round(window * front_end.sample_rate / front_end.frame_hop / stride), 4)


class Architecture(NamedTuple):
    front_end: FrontEndSettings
    graph: Callable[[float, Seconds], Graph]  # from the width and the window
    learning_rate: float


ARCHITECTURES = {
    "tc-resnet8": Architecture(MFCC, partial(_tc_resnet, 1), 5e-3),
    "tc-resnet14": Architecture(MFCC, partial(_tc_resnet, 2), 5e-3),
    "cnn14": Architecture(LOG_MEL, _cnn14, 1e-3),
}
