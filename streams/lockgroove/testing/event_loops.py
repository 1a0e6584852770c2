"""Where a test's handlers run. As in production, no plain handler runs on an event loop's thread.

An async handler runs on the test's own loop if the test awaits the driver. Otherwise it runs on
one loop that lasts as long as the process, so a client that it keeps stays usable between tests.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, wraps
from threading import Thread
from typing import Any, ParamSpec, TypeVar

from lockgroove.runtime.handler import finish_on

P = ParamSpec("P")
T = TypeVar("T")

_awaiting_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("loop", default=None)


def finish(call: Awaitable[Any]) -> Any:
    return finish_on(_awaiting_loop.get() or _background_loop(os.getpid()), call)


def awaitable(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The same method, leaving the caller's loop free to run async handlers."""

    @wraps(method)
    async def call(*arguments: P.args, **options: P.kwargs) -> T:
        previous = _awaiting_loop.set(asyncio.get_running_loop())
        try:
            return await asyncio.to_thread(method, *arguments, **options)
        finally:
            _awaiting_loop.reset(previous)

    return call


def off_the_loop(work: Callable[[], None]) -> None:
    """Do it on this thread, unless this thread runs an event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        context = copy_context()
        context.run(_awaiting_loop.set, None)  # That loop is blocked until this returns.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(context.run, work).result()
    return work()


@cache
def _background_loop(_process: int) -> asyncio.AbstractEventLoop:
    """A forked process has none of its parent's threads, and so gets a loop of its own."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # The test gets it from the future.
                loop.run_forever()

    Thread(target=run, name="lockgroove-driver", daemon=True).start()
    return loop
