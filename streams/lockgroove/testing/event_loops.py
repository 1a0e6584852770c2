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
from functools import cache, partial, wraps
from threading import Thread
from typing import Any, ParamSpec, TypeVar

from lockgroove.runtime.awaiting import is_on_a_loop
from lockgroove.runtime.handler import finish_on

P = ParamSpec("P")
T = TypeVar("T")


class _Cancelled(BaseException):
    """Ends the run of a test that has stopped awaiting it. It is no error of the handler's."""


class _Awaiter:
    """A test that awaits the driver, and the call that is running on its loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Future[Any] | None = None
        self._is_cancelled = False

    def finish(self, call: Awaitable[Any]) -> Any:
        try:
            return finish_on(self._loop, self._run(call))
        finally:
            if self._is_cancelled:
                raise _Cancelled

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._task:
            self._task.cancel()

    async def _run(self, call: Awaitable[Any]) -> Any:
        self._task = asyncio.ensure_future(call)
        if self._is_cancelled:
            self._task.cancel()
        return await self._task


_awaiter: ContextVar[_Awaiter | None] = ContextVar("awaiter", default=None)


def finish(call: Awaitable[Any]) -> Any:
    awaiter = _awaiter.get()
    return awaiter.finish(call) if awaiter else finish_on(_background_loop(os.getpid()), call)


def awaitable(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The same method, leaving the caller's loop free to run async handlers."""

    @wraps(method)
    async def call(*arguments: P.args, **options: P.kwargs) -> T:
        awaiter, context = _Awaiter(), copy_context()
        context.run(_awaiter.set, awaiter)
        work = partial(context.run, method, *arguments, **options)
        running = asyncio.get_running_loop().run_in_executor(None, work)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            # Left to go on unseen, the run would keep later ones from calling any handler.
            awaiter.cancel()
            await asyncio.gather(running, return_exceptions=True)
            raise

    return call


def off_the_loop(work: Callable[[], None]) -> None:
    """Do it on this thread, unless this thread runs an event loop."""
    if not is_on_a_loop():
        work()
        return
    context = copy_context()
    context.run(_awaiter.set, None)  # That loop is blocked until this returns.
    try:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(context.run, work).result()
    except RuntimeError as error:
        error.add_note("To run handlers on this test's event loop, await the `_async` methods.")
        raise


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
