"""What a reader finds in a published file."""

from typing import NamedTuple

import numpy as np

from edgecil.core.frontend import FrontEnd, FrontEndSettings
from edgecil.core.graph import Graph
from edgecil.core.tagger import Tagger
from edgecil.core.units import Arrays, Floats


class Published(NamedTuple):
    backbone: str
    front_end: FrontEnd
    graph: Graph
    weights: Arrays
    tagger: Tagger


def published_front_end(settings: FrontEndSettings, filter_bank: Floats, per_neper: float) -> FrontEnd:
    """Its bands are `per_neper` times the logarithm of the plain FFT's power, as the network was trained on."""
    mean, deviation = np.zeros(settings.columns, np.float32), np.ones(settings.columns, np.float32)
    mean[: settings.bands], deviation[: settings.bands] = -np.log(settings.fft_size), 1 / per_neper
    return FrontEnd(settings, np.ascontiguousarray(filter_bank, np.float32), mean, deviation)
