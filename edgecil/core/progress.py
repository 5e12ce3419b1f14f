"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, shown: bool) -> Iterable[Item]:
    if not shown:
        return items
    from tqdm import tqdm

    # disable=None keeps the bar out of logs and pipes.
    return tqdm(items, desc=description, leave=False, disable=None)
