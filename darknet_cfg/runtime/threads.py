"""Spreading independent pieces of array work over the cores.

NumPy's own threads serve only the matrix product. With a whole piece per core, the copying
and the activations run in parallel too.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_WORKER = "dcfg-worker"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_parallel(function: Callable[[T], R], items: Sequence[T], at_once: int = 1000) -> Iterator[R]:
    """Like `map`: results come in order, and only a few are worked out ahead.

    `at_once` limits that further, where each item needs much memory.
    """
    pool, libraries = _pool(os.getpid())
    if threading.current_thread().name.startswith(_WORKER):
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    # Even for a lone item: once woken, a BLAS thread spins on a core long after its product.
    with libraries.limit(limits=1, user_api="blas"):
        if len(items) == 1:
            yield function(items[0])
            return
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) >= min(at_once, 2 * usable_cores() + 1):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


@cache
def _pool(process: int) -> tuple[ThreadPoolExecutor, ThreadpoolController]:
    """One per process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(usable_cores(), _WORKER), ThreadpoolController()
