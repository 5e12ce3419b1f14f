"""What people would use instead of edgecil. Each peer takes a whole window of samples, and gives its scores."""

import importlib.util
import multiprocessing
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edgecil_core.network.architectures import MFCC
from edgecil_core.types import Floats

Peer = Callable[[Floats], Any]


def in_onnx_runtime(path: Path) -> Peer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda samples: session.run(None, {"x": samples[None]})


def write_float_onnx(module: Any, shape: tuple[int, ...], path: Path) -> Path:
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), (torch.zeros(1, *shape),), path, input_names=["x"], dynamo=False)
    return path


def mfcc_and_tc_resnet(folder: Path, seconds: int = 3) -> Peer:
    """python_speech_features under our settings, then the published TC-ResNet-8 in float ONNX Runtime."""
    from torch import nn

    def unit(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm1d(outputs)
        )

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.main = nn.Sequential(unit(inputs, outputs, 9, 2), nn.ReLU(), unit(outputs, outputs, 9, 1))
            self.shortcut = unit(inputs, outputs, 1, 2)

        def forward(self, x: Any) -> Any:
            return (self.main(x) + self.shortcut(x).relu()).relu()

    blocks = [unit(40, 16, 3, 1), nn.ReLU(), Block(16, 24), Block(24, 32), Block(32, 48)]
    module = nn.Sequential(*blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(48, 10), nn.Softmax(1))
    shape = mfcc(np.ones(seconds * MFCC.sample_rate, np.float32)).shape
    return with_mfcc(write_float_onnx(module, shape, folder / "tc-resnet8.onnx"))


def with_mfcc(path: Path) -> Peer:
    network = in_onnx_runtime(path)
    return lambda samples: network(mfcc(samples))


def mfcc(samples: Floats) -> Floats:
    import python_speech_features

    rate = MFCC.sample_rate
    found = python_speech_features.mfcc(
        samples, rate, MFCC.frame_length / rate, MFCC.frame_seconds, MFCC.coefficients, MFCC.bands, MFCC.fft_size
    )
    return found.T.astype(np.float32)


def panns_cnn14(rate: int = 32_000) -> Any:
    """panns-inference's module, with random weights. Importing its package would start a download."""
    spec = importlib.util.find_spec("panns_inference")
    if spec is None:
        raise SystemExit("This benchmark needs `pip install panns-inference`.")
    sys.modules.setdefault("panns_inference", importlib.util.module_from_spec(spec))
    front_end = (1_024, 320, 64, 50, 14_000) if rate == 32_000 else (512, 160, 64, 50, 8_000)
    return importlib.import_module("panns_inference.models").Cnn14(rate, *front_end, 527).eval()


def stock_yamnet(data: Path) -> Peer:
    """Google's own file in LiteRT. It takes 15,600 samples."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(data / "yamnet/yamnet.tflite"), num_threads=1)
    interpreter.allocate_tensors()
    waveform, scores = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def decide(samples: Floats) -> Floats:
        interpreter.set_tensor(waveform, samples)
        interpreter.invoke()
        return interpreter.get_tensor(scores)[0]

    return decide


def in_torch(module: Any) -> Peer:
    import torch

    torch.set_num_threads(1)
    return torch.inference_mode()(lambda samples: module(torch.from_numpy(samples[None])))


def windows_of(path: str, length: int, hop: int) -> Floats:
    """A file at 16 kHz, by the quickest reader that we know of for it."""
    import soundfile
    import soxr

    samples, rate = soundfile.read(path, dtype="int16", always_2d=True)
    mono = soxr.resample(samples.dot(np.full(samples.shape[1], 2**-15 / samples.shape[1], np.float32)), rate, 16_000)
    return np.lib.stride_tricks.sliding_window_view(np.pad(mono, (0, max(length - len(mono), hop - 1))), length)[::hop]


def classify_files(kind: str, place: str, paths: list[str]) -> list[int]:
    """Windows overlap by half. `place` is the data's folder for "yamnet", and else a float ONNX file."""
    peer, length, hop = (
        (stock_yamnet(Path(place)), 15_600, 7_680) if kind == "yamnet" else (with_mfcc(Path(place)), 48_000, 24_000)
    )
    return [int(np.mean([peer(window) for window in windows_of(path, length, hop)], 0).argmax()) for path in paths]


def scan_files(data: str, paths: list[str], processes: int) -> list[list[tuple[int, int]]]:
    """The stock file every 0.48 s, as Google's own code does: each window and class over a threshold."""
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        return list(pool.map(partial(_scan_file, data), paths))


def _scan_file(data: str, path: str) -> list[tuple[int, int]]:
    peer, windows = stock_yamnet(Path(data)), windows_of(path, 15_600, 7_680)
    return [(number, int(x)) for number, window in enumerate(windows) for x in np.flatnonzero(peer(window) > 0.4)]


def teach_files(data: str, paths: list[str]) -> None:
    """The usual way to add a class: the stock file's scores, and a logistic regression against stored ones."""
    from sklearn.linear_model import LogisticRegression

    peer, stored = (
        stock_yamnet(Path(data)),
        np.eye(10, 521)[np.arange(400) % 10] + 0.01 * np.random.default_rng(0).random((400, 521)),
    )
    new = [np.mean([peer(window) for window in windows_of(path, 15_600, 7_680)], 0) for path in paths]
    LogisticRegression().fit(np.vstack((stored, new)), [*np.arange(400) % 10, *[10] * len(new)])
