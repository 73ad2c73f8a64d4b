"""A parallel map for NumPy and Arrow functions, which release the GIL."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_MAX_THREADS = 4  # Each allocates temporary arrays.
_MMAP_THRESHOLD_BYTES = 30 * 2**20
_MIN_ROWS = 20_000  # With fewer rows per call, GIL contention dominates.


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, row_count: int
) -> list[Result]:
    """Apply `function` to `items`, preserving order. `row_count` is the size of one call's input.

    >>> map_in_threads(abs, [-1, 2], row_count=1_000_000)
    [1, 2]
    """
    items = list(items)
    is_nested = threading.current_thread().name.startswith(__name__)
    if row_count < _MIN_ROWS or len(items) < 2 or is_nested:
        return [function(item) for item in items]
    # Freeing a block this large raises glibc's mmap threshold, so smaller blocks are reused.
    # Otherwise each temporary array is unmapped, and its page faults cost more than the arithmetic.
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1), __name__) as pool:
        return list(pool.map(function, items))
