"""A few that stand for many, and the seeds that random ones are drawn with."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

from edgecil_core.types import Floats

_SEED_FRAMES = 8
Items = TypeVar("Items", bound=Sequence[Any] | NDArray[Any])


def evenly(items: Items, most: int) -> Items:
    """At most that many, at equal steps from the first."""
    return cast(Items, items[:: max(math.ceil(len(items) / most), 1)])


def seed_of(powers: Floats) -> int:
    """From where the spectrum rises in a few of [frames, bands]. A checksum would follow each processor's rounding."""
    frames = evenly(powers[::-1], _SEED_FRAMES)
    # In bands that are nearly empty, and between equal ones, rounding would decide.
    frames = frames + 1e-4 * frames.max(1, keepdims=True) + 1e-10
    return zlib.crc32((frames[:, 1:] > 1.1 * frames[:, :-1]).tobytes())
