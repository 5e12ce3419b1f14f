"""Names for the kinds of value that cross module boundaries."""

import math
import os
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

# As text, since numpy.random takes 3 MB, and listening never needs it.
Rng: TypeAlias = "np.random.Generator"
Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
# [clips, labels]
Truth: TypeAlias = NDArray[np.bool_]
Arrays: TypeAlias = dict[str, NDArray[Any]]
Buffer: TypeAlias = bytes | bytearray | memoryview
Seconds: TypeAlias = float
Decibels: TypeAlias = float
PathLike: TypeAlias = str | os.PathLike[str]


class Excerpt(NamedTuple):
    path: str
    start: Seconds = 0
    end: Seconds = math.inf
    channel: int | None = None  # counted from 1


# A file, a part of one, or samples shaped [samples] or [samples, channels].
Audio: TypeAlias = PathLike | Excerpt | NDArray[Any]
