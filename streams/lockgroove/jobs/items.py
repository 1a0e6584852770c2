"""Reads the id, the time and the entity of a caller's item, whatever its class."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple

from lockgroove.core.fingerprint.jsonvalue import compose
from lockgroove.core.model.durations import from_datetime
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.jobs.ledger import Work
from lockgroove.text.times import parse_time

Field = str | Callable[[Any], Any]
"""The name of a key or an attribute, or a function of the item."""


class Fields(NamedTuple):
    id: Field
    time: Field
    entity: Field

    def read(self, item: Any) -> Work:
        id, entity, time = (_value(item, field) for field in (self.id, self.entity, self.time))
        if id is None or not plain_key(id):
            raise LockgrooveError("it has no id")
        if self.entity != "entity" and entity is None:  # A slip here would turn cooldowns off.
            raise LockgrooveError("it has no entity")
        try:
            moment = None if time is None else as_time(time)
        except ValueError as error:
            raise LockgrooveError(str(error)) from None
        return Work(plain_key(id), plain_key(id if entity in (None, "") else entity), moment)


def plain_key(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return compose(str(value).strip())


def as_time(value: object) -> int:
    if isinstance(value, datetime):
        return from_datetime(value)
    return parse_time(value.isoformat() if isinstance(value, date) else str(value).strip())


def _value(item: Any, field: Field) -> Any:
    if callable(field):
        return field(item)
    return item.get(field) if isinstance(item, Mapping) else getattr(item, field, None)
