"""A few that stand for many."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

Items = TypeVar("Items", bound=Sequence[Any] | NDArray[Any])


def evenly(items: Items, most: int) -> Items:
    """At most that many, at equal steps from the first."""
    return cast(Items, items[:: max(math.ceil(len(items) / most), 1)])
