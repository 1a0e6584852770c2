"""Runs a handler's function for no longer than its `timeout`."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import copy_context
from threading import Thread
from typing import Any

from lockgroove.core.model.durations import SECOND, format_duration

Finish = Callable[[Awaitable[Any]], Any]
"""Runs an async handler's coroutine to its end."""


class CallTimeoutError(TimeoutError):
    def __init__(self, timeout: int, *, is_still_running: bool) -> None:
        super().__init__(f"the call took longer than {format_duration(timeout)}")
        self.is_still_running = is_still_running
        """A coroutine can be cancelled, and a plain function cannot."""


def run_to_its_end(function: Callable[[], Any], finish: Finish, timeout: int | None) -> Any:
    if timeout is None:
        result = function()
        return finish(result) if inspect.isawaitable(result) else result
    deadline = time.monotonic() + timeout / SECOND
    result = (
        function() if inspect.iscoroutinefunction(function) else _on_a_thread(function, timeout)
    )
    return finish(_until(deadline, result, timeout)) if inspect.isawaitable(result) else result


def _on_a_thread(function: Callable[[], Any], timeout: int) -> Any:
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    # A pool would keep the process from exiting while the function hangs.
    thread = Thread(target=copy_context().run, args=(run,), daemon=True)
    thread.start()
    thread.join(timeout / SECOND)
    if thread.is_alive():
        raise CallTimeoutError(timeout, is_still_running=True)
    return outcome.result()


async def _until(deadline: float, call: Awaitable[Any], allowed: int) -> Any:
    try:
        async with asyncio.timeout(deadline - time.monotonic()) as limit:
            result = await call
    except Exception:
        if not limit.expired():
            raise
    if limit.expired():  # The handler may have caught its cancellation.
        raise CallTimeoutError(allowed, is_still_running=False)
    return result
