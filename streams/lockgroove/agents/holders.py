"""Whose reservation it is. Work that shares a budget must not share, or free, another's."""

import asyncio
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lockgroove.core.model.amounts import Amounts

_Worker = asyncio.Task[object] | threading.Thread
Holder = _Worker | str
"""A task, a thread, or the id of a model request."""
_REQUEST: ContextVar[str | None] = ContextVar("request", default=None)


@contextmanager
def holding_for(request: str) -> Iterator[None]:
    """For an adapter, whose hooks about one model request run in several tasks or threads."""
    token = _REQUEST.set(request)
    try:
        yield
    finally:
        _REQUEST.reset(token)


def current_holder() -> Holder:
    return _REQUEST.get() or _worker()


def has_ended(holder: Holder) -> bool:
    """A model request never ends by itself; it must be charged."""
    if isinstance(holder, threading.Thread):
        return not holder.is_alive()
    return isinstance(holder, asyncio.Task) and holder.done()


class Holders:
    """Names the tasks and threads of one guard."""

    def __init__(self) -> None:
        self._names: dict[_Worker, str] = {}

    def current(self) -> str:
        return _REQUEST.get() or self._names.setdefault(_worker(), secrets.token_hex(8))

    def free_current(self, holds: dict[str, Amounts]) -> None:
        if holds:
            holds.pop(_REQUEST.get() or self._names.pop(_worker(), ""), None)

    def free_finished(self, holds: dict[str, Amounts]) -> None:
        for worker in list(self._names):
            if has_ended(worker):
                holds.pop(self._names.pop(worker), None)

    def free_all(self, holds: dict[str, Amounts]) -> None:
        """Except for model requests that never ended, as they may have been billed."""
        while self._names:
            holds.pop(self._names.popitem()[1], None)


def _worker() -> _Worker:
    try:
        return asyncio.current_task() or threading.current_thread()
    except RuntimeError:  # No event loop is running.
        return threading.current_thread()
