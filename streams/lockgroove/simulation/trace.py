"""Reads a recorded trace."""

from dataclasses import dataclass

from lockgroove.text.jsonlines import LineError, Object, read_objects
from lockgroove.text.times import parse_time


@dataclass(frozen=True)
class TraceLine:
    number: int
    id: str
    type: str
    cause: str | None
    wiring: str | None
    source: str | None
    subject: str | None
    data: bytes | None
    """The payload's JSON, exactly as it was written."""
    time: int | None
    spent_tokens: str | None
    spent_cost: str | None
    other_causes: tuple[str, ...] = ()
    """Those after the first, where `cause` is a list."""

    @property
    def causes(self) -> tuple[str, ...]:
        return (self.cause, *self.other_causes) if self.cause else ()


def parse_trace(text: str, name: str) -> list[TraceLine]:
    lines = []
    for found in read_objects(text, name):
        try:
            lines.append(_line(found))
        except ValueError as error:
            raise LineError(name, found.line, str(error)) from None
    return lines


def _line(found: Object) -> TraceLine:
    text, data = found.text, found.source("data")

    def required(key: str) -> str:
        if value := text(key):
            return value
        raise ValueError(f"`{key}` is missing; every event needs an `id` and a `type`")

    time, causes = text("time"), found.texts("cause") or found.texts("causationid")
    return TraceLine(
        number=found.line,
        id=required("id"),
        type=required("type"),
        cause=causes[0] if causes else None,
        other_causes=tuple(causes[1:]),
        wiring=text("wiring"),
        source=text("source"),
        subject=text("subject"),
        data=None if data is None else data.encode(),
        time=parse_time(time.strip()) if time else None,
        spent_tokens=text("spenttokens"),
        spent_cost=text("spentcost"),
    )
