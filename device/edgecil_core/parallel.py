"""Spreads work on many clips over the cores. Threads would not do: much of a clip's time is spent in Python."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# Starting processes takes as long as this many short clips.
FEWEST_ITEMS = 32


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_on_cores(
    make_job: Callable[[], Callable[[Item], Result]],
    items: Sequence[Item],
    most: int | None = None,
    fewest: int = FEWEST_ITEMS,
    most_in_a_batch: int = 32,
) -> Iterator[Result]:
    """Results in order. Each process calls `make_job` once, and only a few results wait at any time.

    It forks, so that users' scripts need no main guard. That is safe only on Linux, and from the main thread.
    """
    workers = min(cores(), most or len(items), len(items))
    may_fork = sys.platform == "linux" and threading.current_thread() is threading.main_thread()
    if workers < 2 or len(items) < fewest or not may_fork:
        yield from map(make_job(), items)
        return
    from edgecil_core.forking import map_in_forks  # Late: one clip or one microphone never needs it.

    yield from map_in_forks(make_job, items, workers, min(max(len(items) // (16 * workers), 1), most_in_a_batch))
