"""Shorter numbers, which fit the starter into the package."""

import numpy as np

from edgecil_core.network.architectures import starter_graph
from edgecil_core.types import Arrays, Floats
from edgecil_export.quantize import quantize_kernels


def as_integers(weights: Arrays) -> Arrays:
    """Kernels that are multiples of their integers, and batch norms that no engine needs to flip."""
    weights = dict(weights)
    for name, (integers, scales) in quantize_kernels(starter_graph(), weights).items():
        signs = np.where(weights[f"norms.{name}.weight"] < 0, -1, 1).astype(np.float32)
        weights[f"convs.{name}.weight"] = integers * (scales * signs)[:, None, None, None]
        weights |= {key: weights[key] * signs for key in (f"norms.{name}.weight", f"norms.{name}.running_mean")}
    return weights


def coarse(array: Floats) -> Floats:
    """Rounded to bfloat16's precision, which compresses to less than half."""
    return ((array.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
