"""Python's cycle collector, in a process that goes through millions of records."""

import gc


def tune_garbage_collector() -> None:
    """A batch's objects form no cycles and die together, so searching them often is wasted."""
    gc.freeze()
    gc.set_threshold(200_000, 10, 10)
