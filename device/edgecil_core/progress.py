"""Progress bars, on standard error."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, shown: bool, total: int | None = None) -> Iterable[Item]:
    return _bar(items, desc=description, total=total) if shown else items


def track_seconds(
    items: Iterable[Item], description: str, seconds_of: Callable[[Item], float], total: float | None
) -> Iterator[Item]:
    with _bar(desc=description, total=total, unit=" s of audio", unit_scale=True) as bar:
        for item in items:
            yield item
            bar.update(seconds_of(item))


def _bar(items: Any = None, **options: Any) -> Any:
    from tqdm import tqdm

    # disable=None keeps the bar out of logs and pipes.
    return tqdm(items, leave=False, disable=None, **options)
