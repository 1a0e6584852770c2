"""The run log: one line for every run."""

import json
import re
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple, Self

from lockgroove.core.model.durations import as_datetime
from lockgroove.text.times import parse_time

_NOTE_KEPT = 500
_ADDRESS = re.compile(
    r"""(?:"[^"]{1,64}"|[^\s@<>(),;:"]+)\s?(?:@|%40|\uff20)\s?[\w.\[\]-]*[\w\]]"""
)
_DATE_OR_PHONE = re.compile(
    r"(?P<date>(?<![\d+-])\d{4}-[01]\d-[0-3]\d(?![\d-])(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)"
    r"|\+?\(?\d(?:[\s()./\u2010-\u2015-]{0,3}\d){6,}"
)
_LINE = re.compile(r"\s*(.+?)\s+checked=(\d+)\s+acted=(\d+)(?:.*?\snote=\"?(.*?)\"?)?\s*")


class Ending(StrEnum):
    """The first words of a note."""

    OK = "ok"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    BUSY = "busy"
    FIRST_RUN = "first run"
    DRY_RUN = "dry run"
    BACKFILL = "backfill"


class LogLine(NamedTuple):
    time: int
    checked: int
    acted: int
    note: str

    def __str__(self) -> str:
        note = json.dumps(masked(self.note), ensure_ascii=False)
        note = "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in note)
        when = f"{as_datetime(self.time):%Y-%m-%dT%H:%MZ}"
        return f"{when}  checked={self.checked}  acted={self.acted}  note={note}"

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if match := _LINE.fullmatch(text[:4000]):
            with suppress(ValueError):
                return cls(parse_time(match[1]), int(match[2]), int(match[3]), match[4] or "")
        return None

    def ended(self, *endings: Ending) -> bool:
        return re.split("[:;]", self.note)[0] in endings


def masked(note: str) -> str:
    """A note without its email addresses and phone numbers."""
    note = _ADDRESS.sub("[address]", note[: 4 * _NOTE_KEPT])
    return _DATE_OR_PHONE.sub(lambda found: found["date"] or "[phone]", note)[:_NOTE_KEPT]
