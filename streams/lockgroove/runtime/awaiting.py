"""Lets one method serve plain and async handlers, with or without `await`."""

import asyncio
import dis
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from types import CodeType, FrameType


def is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def discards_result(caller: FrameType) -> bool:
    """Whether the call that the frame is making is a statement, which nothing can await.

    Finding out afterwards would be too late: by then the handler has spent the money.
    """
    return _is_discarded(caller.f_code, caller.f_lasti)


@lru_cache(maxsize=256)  # Disassembling is slow, and it happens on the event loop.
def _is_discarded(code: CodeType, offset: int) -> bool:
    following = (one for one in dis.get_instructions(code) if one.offset > offset)
    return next(following).opname == "POP_TOP"


async def on_its_own_thread(work: Callable[[], None]) -> None:
    """In a shared pool, requests that wait could keep out the calls that they wait for."""
    thread = ThreadPoolExecutor(1)
    try:
        await asyncio.get_running_loop().run_in_executor(thread, work)
    finally:
        thread.shutdown(wait=False)
