"""What a reader finds in a published file."""

from typing import NamedTuple

import numpy as np

from edgecil_core.audio.front_end import FrontEnd, FrontEndSettings
from edgecil_core.network.graph import Graph
from edgecil_core.network.tagger import Tagger
from edgecil_core.types import Arrays, Floats


class Published(NamedTuple):
    backbone: str
    front_end: FrontEnd
    graph: Graph
    weights: Arrays
    tagger: Tagger


def published_front_end(settings: FrontEndSettings, filter_bank: Floats, per_neper: float) -> FrontEnd:
    """Its bands are `per_neper` times the logarithm of the plain FFT's power, as the network was trained on."""
    mean = np.zeros(settings.columns, np.float32)
    deviation = np.ones(settings.columns, np.float32)
    mean[: settings.bands] = -np.log(settings.fft_size)
    deviation[: settings.bands] = 1 / per_neper
    return FrontEnd(settings, np.ascontiguousarray(filter_bank, np.float32), mean, deviation)
