"""A job in forked processes."""

import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from threadpoolctl import threadpool_limits

from edgecil_core.errors import EdgecilError

_job: Callable[[Any], Any]


def map_in_forks(
    make_job: Callable[[], Callable[[Any], Any]], items: Sequence[Any], workers: int, size: int
) -> Iterator[Any]:
    """Results in order. A process takes `size` items at a time."""
    # Such a process may have no children.
    if multiprocessing.current_process().daemon:
        yield from map(make_job(), items)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (make_job, os.getpid()))
    pending: deque[Future[list[Any]]] = deque()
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
