"""Looks into the error that ended a try."""

from collections.abc import Iterator
from typing import TypeVar

_MESSAGE_KEPT = 2000

Error = TypeVar("Error", bound=BaseException)


def found_in(error: BaseException | None, kind: type[Error]) -> Error | None:
    return next((one for one in chain(error, implicit=False) if isinstance(one, kind)), None)


def chain(error: BaseException | None, *, implicit: bool) -> Iterator[BaseException]:
    """The error, and those that a task group, a client or a framework has wrapped in it."""
    suspects, seen = [error], set()
    while suspects:
        one = suspects.pop()
        if one is not None and id(one) not in seen:
            seen.add(id(one))
            yield one
            suspects += [one.__cause__, one.__context__ if implicit else None]
            suspects += one.exceptions if isinstance(one, BaseExceptionGroup) else ()


def message_of(error: BaseException) -> str:
    try:
        return str(error)[:_MESSAGE_KEPT]
    except Exception:  # It is the handler's own class.
        return ""
