"""Spreads work on many clips over the cores. Threads would not do: much of a clip's time is spent in Python."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from edgecil_core.errors import EdgecilError

Item = TypeVar("Item")
Result = TypeVar("Result")
# Starting processes takes as long as this many short clips.
FEWEST_ITEMS = 32
_job: Callable[[Any], Any]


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
    if workers < 2 or len(items) < fewest or not may_fork or multiprocessing.current_process().daemon:
        yield from map(make_job(), items)
        return
    size = min(max(len(items) // (16 * workers), 1), most_in_a_batch)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (make_job, os.getpid()))
    pending: deque[Future[list[Result]]] = deque()
    try:
        for start in range(0, len(items), size):
            pending.append(pool.submit(_do, items[start : start + size]))
            if len(pending) > 3 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenProcessPool as error:
        raise EdgecilError("A worker process was killed.", "Check the free memory.") from error
    finally:
        pool.shutdown(wait=not pending, cancel_futures=True)


def _start(make_job: Callable[[], Callable[[Any], Any]], parent: int) -> None:
    global _job
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(1))
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    threadpool_limits(1)
    _job = make_job()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _do(items: Sequence[Any]) -> list[Any]:
    return [_job(item) for item in items]
