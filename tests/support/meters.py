"""Time and memory, measured in ways that the machine's load cannot change."""

import sys
import tracemalloc
from contextlib import contextmanager


class TooCostly(BaseException):
    """Not an Exception, or the code under test would turn it into a verdict."""


@contextmanager
def at_most(*, lines, memory):
    """Fails if the block runs more lines of Python, or holds more bytes at once.

    It stops the block at the first line too many, so it ends even if the block would not.
    """
    left, previous = lines, sys.gettrace()

    def count(frame, event, argument):
        nonlocal left
        left -= 1
        if left < 0:
            raise TooCostly(f"time: it ran more than {lines:,} lines")
        return count

    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(previous)
        peak = tracemalloc.get_traced_memory()[1] - before
        if not was_tracing:
            tracemalloc.stop()
    if peak > memory:
        raise TooCostly(f"memory: it held {peak:,} bytes, and may hold {memory:,}")
