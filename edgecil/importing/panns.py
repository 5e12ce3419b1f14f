"""Reads a published checkpoint of PANNs' CNN14 (Kong et al., 2020)."""

import pickle
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from edgecil.importing.old_checkpoints import read_old_checkpoint
from edgecil.importing.published import Published, published_front_end
from edgecil_core.errors import EdgecilError
from edgecil_core.network.architectures import LOG_MEL, panns_graph
from edgecil_core.network.graph import INPUT
from edgecil_core.network.tagger import Tagger
from edgecil_core.types import Arrays

_AT_32_KHZ = msgspec.structs.replace(LOG_MEL, edges="reflect")
_AT_16_KHZ = msgspec.structs.replace(
    _AT_32_KHZ,
    sample_rate=16_000,
    frame_length=512,
    frame_hop=160,
    fft_size=512,
    high_hz=8_000,
    power_floor=1e-10 / 512,
)
_NORM_FIELDS = ("weight", "bias", "running_mean", "running_var")
_HINT = "Give a CNN14 checkpoint, such as Cnn14_mAP=0.431.pth or Cnn14_16k_mAP=0.438.pth."


def read_panns(path: Path) -> Published:
    state, graph = _tensors(path), panns_graph()
    labels = tuple(files(__package__).joinpath("audioset_labels.txt").read_text("utf-8").splitlines())

    def take(name: str, *shape: int) -> Any:
        if name not in state or state[name].shape != shape:
            raise EdgecilError(f"{path} is not PANNs' CNN14: it has no {name} shaped {list(shape)}.", _HINT)
        if not np.isfinite(state[name]).all():
            raise EdgecilError(f"{path} is damaged: {name} holds values that are not numbers.", _HINT)
        return state[name]

    def norm(ours: str, theirs: str, size: int) -> Arrays:
        fields = {x: take(f"{theirs}.{x}", size) for x in _NORM_FIELDS} | {"num_batches_tracked": np.array(0)}
        return {f"norms.{ours}.{name}": array for name, array in fields.items()}

    if any(name.startswith("att_block") for name in state):
        raise EdgecilError(f"{path} is a variant of CNN14 with attention.", _HINT)
    weights = norm(INPUT, "bn0", graph.input_bands)
    for index, conv in enumerate(graph.convolutions):
        block, number = f"conv_block{index // 2 + 1}", index % 2 + 1
        weights[f"convs.{conv.name}.weight"] = take(f"{block}.conv{number}.weight", *graph.kernel_shape(conv))
        weights |= norm(conv.name, f"{block}.bn{number}", conv.channels)
    size = graph.channels(graph.taps[-1])
    layers = {"hidden_weight": take("fc1.weight", size, size).T, "hidden_bias": take("fc1.bias", size)}
    layers |= {"weight": take("fc_audioset.weight", len(labels), size).T, "bias": take("fc_audioset.bias", len(labels))}
    settings = _AT_16_KHZ if len(state.get("logmel_extractor.melW", ())) == 257 else _AT_32_KHZ
    filters = take("logmel_extractor.melW", settings.fft_size // 2 + 1, settings.bands)
    front_end = published_front_end(settings, filters, per_neper=10 / np.log(10))
    return Published("panns-cnn14", front_end, graph, weights, Tagger(labels, layers))


def _tensors(path: Path) -> Arrays:
    """Nothing but tensors and arrays is ever built from the file. The published ones keep arrays in `sampler`."""
    constructors: Any = np.zeros(0).__reduce__()[0], np.float32(0).__reduce__()[0]
    # NumPy 1, which wrote them, kept these under another name.
    allowed: list[Any] = [*constructors, *((x, f"numpy.core.multiarray.{x.__name__}") for x in constructors)]
    allowed += [np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "?bhilqBHILQefdSU")]
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            checkpoint = torch.load(path, "cpu", weights_only=True) if is_zip else read_old_checkpoint(path)
    except OSError as error:
        raise EdgecilError(f"Cannot read {path}: {error.strerror}.", _HINT) from error
    except pickle.UnpicklingError as error:
        raise EdgecilError(f"{path} holds something other than weights, so it was not loaded.", _HINT) from error
    except Exception as error:  # torch has no one error for a damaged file.
        raise EdgecilError(f"{path} is not a whole PyTorch checkpoint.", _HINT) from error
    state = checkpoint.get("model", checkpoint) if isinstance(checkpoint, dict) else None
    items = state.items() if isinstance(state, dict) else ()
    return {str(name).removeprefix("module."): x.detach().float().numpy() for name, x in items if torch.is_tensor(x)}
